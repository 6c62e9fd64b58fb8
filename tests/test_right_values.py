"""Faults that users of other libraries have reported, each on every engine."""

import numpy as np
import pytest
import scipy.sparse

import gramian as gm
from tests.engine_fixtures import host


class SquaredDistance(gm.Radial):
    def profile(self, r2, xp):
        return r2


def column(*values, dtype=np.float64):
    return np.array(values, dtype)[:, None]


@pytest.mark.parametrize("formulation", ["auto", "expansion", "cdist"])
def test_rbf_has_rows_for_x_and_columns_for_y(engine, formulation):
    x = np.linspace(1, 10, 100)[:, None]
    matrix = engine.dense(gm.RBF(gamma=0.1), x[:70], x, formulation=formulation)
    assert matrix.shape == (70, 100)
    expected = [1, 9.99173895e-01, 9.96699673e-01, 3.03539138e-04]
    np.testing.assert_allclose(matrix[0, [0, 1, 2, -1]], expected, rtol=1e-8)


@pytest.mark.parametrize(("start", "dtype"), [(1e4, np.float32), (1.7e9, np.float64)])
def test_offset_data_keeps_its_differences(engine, start, dtype):
    x = column(start, start + 1, dtype=dtype)
    assert engine.dense(gm.sqdist, x).tolist() == [[0, 1], [1, 0]]
    assert engine.dense(gm.RBF(lengthscale=1), x)[0, 1] == pytest.approx(0.60653066, abs=2e-7)


@pytest.mark.parametrize("features", [1, 100])
def test_an_outlier_does_not_spoil_other_pairs(engine, features):
    x = np.pad(column(0, 1, 1e6, dtype=np.float32), [(0, 0), (0, features - 1)])
    assert engine.dense(gm.sqdist, x, x)[0, 1] == pytest.approx(1, rel=1e-6)


def test_a_copy_is_at_distance_zero(engine):
    x = np.array([[1.1, 2.2, 3.3]], np.float32)
    assert engine.dense(gm.sqdist, x, x.copy()).tolist() == [[0]]


def test_products_keep_all_of_float32(engine):
    x = np.zeros((256, 64), np.float32)
    x[:, 0] = 1 + 2**-12
    np.testing.assert_allclose(engine.dense(gm.Linear(), x), 1.00048834, rtol=2e-7)


def test_float64_is_not_narrowed(engine):
    distances = engine.dense(gm.sqdist, column(2**24, 2**24 + 1))
    assert distances.dtype == np.float64
    assert distances[0, 1] == 1


def test_unsigned_integers_do_not_wrap(engine):
    x = column(10, 30, dtype=np.uint8)
    assert engine.dense(gm.sqdist, x)[0, 1] == 400
    assert engine.dense(gm.Laplacian(gamma=1), x)[0, 1] == pytest.approx(np.exp(-20), rel=1e-13)
    assert engine.dense(gm.Linear(), x)[0, 1] == 300


def test_matern_uses_the_euclidean_distance(engine):
    value = engine.dense(gm.Matern(nu=1.5), [[0.0, 0.0]], [[3.0, 4.0]])
    assert value[0, 0] == pytest.approx(0.00167451, abs=5e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_tiny_lengthscale_gives_the_identity(engine, dtype):
    kernel = gm.Matern(nu=2.5, lengthscale=1e-20 if dtype == np.float32 else 1e-200)
    assert engine.dense(kernel, column(0, 1, dtype=dtype)).tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("unit", [1e-20, 1e20])
def test_the_unit_of_length_does_not_matter(engine, unit):
    x = column(0, unit, dtype=np.float32)
    assert engine.dense(gm.RBF(lengthscale=unit), x)[0, 1] == pytest.approx(0.60653066, abs=1e-6)


def test_read_only_input(engine):
    assert engine.dense(gm.sqdist, [[0.0, 2.0], [3.0, 0.0]])[0, 1] == 13


def test_read_only_sparse_input_is_unchanged():
    x = scipy.sparse.csr_matrix([[0.0, 2.0], [3.0, 0.0]])
    for part in (x.data, x.indices, x.indptr):
        part.flags.writeable = False
    assert gm.sqdist(x)[0, 1] == 13
    assert x.toarray().tolist() == [[0, 2], [3, 0]]


def test_ragged_tiles_add_nothing(engine):
    matrix = engine.lazy(SquaredDistance(), column(*range(7)), column(*range(5)), tile=(3, 3))
    np.testing.assert_allclose(host(matrix.sum(axis=1)), [30, 15, 10, 15, 30, 55, 90], rtol=1e-13)


def test_leaving_one_out_keeps_a_tiny_remainder(engine):
    matrix = engine.lazy(gm.RBF(lengthscale=1), column(0, 8, dtype=np.float32))
    np.testing.assert_allclose(host(matrix.sum(1, skip_diagonal=True)), np.exp(-32), rtol=1e-4)


def test_periodic_on_large_float32_times(engine):
    x = column(86400, 86400.25, dtype=np.float32)
    value = engine.dense(gm.Periodic(period=0.7), x, column(0, dtype=np.float32))
    exact = np.exp(-2 * np.sin(np.pi * x.astype(float) / 0.7) ** 2)
    np.testing.assert_allclose(value, exact, atol=1e-5)


def test_rational_quadratic_tends_to_rbf(engine):
    value = engine.dense(gm.RationalQuadratic(alpha=1e9), column(0, 1, dtype=np.float32))
    assert value[0, 1] == pytest.approx(0.60653066, abs=1e-6)
