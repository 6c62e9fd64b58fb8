import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from gramian._engines.blas import symmetric_update
from gramian._methods.solver import cholesky


@pytest.fixture(autouse=True, params=[20, 100], ids=["in panels", "at once"])
def limit(request, monkeypatch):
    monkeypatch.setattr(cholesky, "MOST_AT_ONCE", request.param)
    monkeypatch.setattr(cholesky, "PANEL", 16)


@pytest.mark.parametrize(("dtype", "atol"), [(np.float64, 1e-12), (np.float32, 1e-4)])
@pytest.mark.parametrize("size", [48, 49, 55])
def test_the_factor_replaces_only_the_lower_triangle(size, dtype, atol):
    matrix = np.cov(np.random.default_rng(0).standard_normal((size, 200))).astype(dtype)
    both = np.array(matrix, order="F")
    assert cholesky.factorise(both)
    assert_allclose(np.tril(both), np.linalg.cholesky(matrix), atol=atol)
    assert_array_equal(np.triu(both, 1), np.triu(matrix, 1))
    inverse = cholesky.Cholesky(both, matrix.diagonal()).inverted()
    assert_allclose(np.triu(inverse), np.triu(np.linalg.inv(matrix)), atol=atol)


def test_the_factor_on_jax():
    on_jax = pytest.importorskip("gramian._methods.solver.on_jax")
    matrix = np.cov(np.random.default_rng(0).standard_normal((55, 200))).astype(np.float32)
    assert_allclose(on_jax.lower_factor(matrix), np.linalg.cholesky(matrix), atol=1e-4)


def test_an_indefinite_matrix_is_reported():
    matrix = np.eye(50, order="F")
    matrix[40, 3] = matrix[3, 40] = 2
    assert not cholesky.factorise(matrix)


@pytest.mark.parametrize(("rows", "is_serial"), [(1000, False), (11_700, True)])
def test_a_large_symmetric_update_has_one_thread(rows, is_serial):
    with threadpool_limits(2, "blas"), symmetric_update(rows):
        counts = {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}
    assert counts <= {1 if is_serial else 2}
