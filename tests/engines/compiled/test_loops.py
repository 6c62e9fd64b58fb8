"""Every loop against the long-double oracle, at ragged shapes and in each target's registers."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import gramian as gm
from gramian._core.options import overridden
from gramian._engines.host.compiled.shortlist import Shortlist
from tests import datasets, oracle

DTYPES = pytest.mark.parametrize("dtype", [np.float32, np.float64])
COMPILED = {"backend": "compiled"}
with_fixture = settings(
    max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


@st.composite
def problems(draw, dtype):
    features = draw(st.sampled_from([1, 2, 3, 5, 9, 17, 65, 130]))
    n = draw(st.sampled_from([1, 2, 5, 6, 7, 33, 70]))
    m = draw(st.sampled_from([1, 3, 15, 16, 17, 63, 64, 65, 130, 1100 if features < 20 else 200]))
    x, y = datasets.points(draw(st.sampled_from(datasets.KINDS)), n, m, features, dtype)
    width = draw(st.sampled_from([0.2, 1.0, 3.0]))
    width = width * np.linspace(0.5, 2, features) if draw(st.booleans()) else width
    symmetric = m < 1000 and draw(st.booleans())
    with overridden(tile=draw(st.sampled_from([None, (7, 40), (64, 600)]))):
        matrix = gm.Matern(nu=0.5, lengthscale=width).lazy(
            y if symmetric else x,
            None if symmetric else y,
            formulation=draw(st.sampled_from(["auto", "auto", "cdist"])),
            **COMPILED,
        )
    return matrix, -np.sqrt(oracle.sqdist(y if symmetric else x, y, width)), symmetric


@DTYPES
@with_fixture
@given(data=st.data())
def test_every_reduction(shapes, dtype, data):
    matrix, logs, symmetric = data.draw(problems(dtype))
    (_, m), rng = logs.shape, np.random.default_rng(0)
    dense = matrix.to_dense()
    oracle.assert_entries(dense, np.exp(logs))
    if symmetric:
        assert (dense == dense.T).all()
        assert (dense.diagonal() == 1).all()
    for columns in (1, 5, 17):
        vectors = rng.standard_normal((m, columns)).astype(dtype)
        oracle.assert_product(matrix @ vectors, np.exp(logs), vectors)
    skip = symmetric and m > 2 and data.draw(st.booleans())
    logs = np.where(np.eye(m, dtype=bool), -np.inf, logs) if skip else logs
    oracle.assert_product(matrix.sum(1, skip), np.exp(logs), np.ones(m))
    weights = (np.arange(1, m + 1) % 3 * 1e-20).astype(dtype)
    oracle.assert_logsumexp(matrix.logsumexp(1, weights, skip), logs, weights)
    count = data.draw(st.integers(1, m - skip))
    values, columns = matrix.topk(count, skip)
    best = -np.sort(-logs)[:, :count]
    oracle.assert_entries(values, np.exp(best))
    found = np.take_along_axis(logs, columns, axis=1)
    oracle.assert_within(found, best, oracle.TOLERANCE[np.dtype(dtype)] * np.abs(best))
    assert (np.diff(np.sort(columns), axis=1) > 0).all()


@DTYPES
@pytest.mark.parametrize("features", [50, 300])
@pytest.mark.parametrize("kind", datasets.KINDS)
def test_the_guard_of_the_expansion(shapes, kind, features, dtype):
    x, y = datasets.points(kind, 50, 333, features, dtype)
    y[::37] = x[:9] * (1 + 1e-4)  # single close pairs are repaired one by one
    exact = oracle.sqdist(x, y)
    with overridden(tile=(50, 333)):
        assert gm.RBF(gamma=1).lazy(x, y, **COMPILED).plan.formulation == "expansion"
        distances = gm.sqdist(x, y, **COMPILED)
        oracle.assert_within(distances, exact, 10 * oracle.TOLERANCE[x.dtype] * exact)
        for width in (0.15, 1.5):
            entries = gm.RBF(lengthscale=width)(x, y, **COMPILED)
            oracle.assert_entries(entries, np.exp(-exact / width**2 / 2))
        widths = np.linspace(0.1, 1, features)
        entries = gm.RBF(lengthscale=widths)(x, y, **COMPILED)
        oracle.assert_entries(entries[:18], oracle.rbf(x[:18], y, widths))


@DTYPES
def test_the_bare_expansion_is_one(shapes, dtype):
    x, y = datasets.points("normal", 20, 70, 3, dtype)
    bare = gm.sqdist(x, y, formulation="expansion", **COMPILED)
    oracle.assert_within(bare, oracle.sqdist(x, y), 100 * np.finfo(dtype).eps)
    x, _ = datasets.points("clusters", 90, 1, 3, dtype)
    bare = gm.sqdist(x, formulation="expansion", **COMPILED)
    assert np.abs(bare - oracle.sqdist(x, x))[bare < 1e5].max() > 0.1
    assert bare.min() == 0


@DTYPES
def test_every_statistic(shapes, dtype):
    x, y = (np.abs(side) for side in datasets.points("normal", 23, 77, 150, dtype))
    x[3], y[5, ::2], widths = 0, 0, np.linspace(0.5, 2, 150)
    for kernel, exact in [
        (gm.Laplacian(gamma=widths / 9), oracle.laplacian(x, y, widths / 9)),
        (gm.Laplacian(gamma=0.1), oracle.laplacian(x, y, 0.1)),
        (gm.Chi2(gamma=0.3), np.exp(-0.3 * oracle.chi2_statistic(x, y))),
        (gm.Periodic(period=0.7, lengthscale=9), oracle.periodic(x, y, 0.7, 9)),
        (gm.Cosine() * gm.RBF(lengthscale=1), oracle.cosine(x, y) * oracle.rbf(x, y)),
        (gm.Sigmoid(gamma=0.5, coef0=-0.25), np.tanh(0.5 * oracle.dot(x, y) - 0.25)),
    ]:
        oracle.assert_entries(kernel(x, y, **COMPILED), exact, peak=3)


@DTYPES
@pytest.mark.parametrize("exponent", [-0.9, -0.4, -0.1, 0.1, 0.4, 0.9])
def test_data_and_lengthscale_of_any_size(exponent, dtype):
    size = float(np.finfo(dtype).max) ** exponent
    x, y = (side * dtype(size) for side in datasets.points("normal", 9, 70, 60, dtype))
    for tile in (None, (9, 70)):
        with overridden(tile=tile):
            matrix = gm.Matern(nu=0.5, lengthscale=size).lazy(x, y, **COMPILED)
        oracle.assert_entries(matrix.to_dense(), oracle.matern(x, y, 0.5, size))


@DTYPES
@pytest.mark.parametrize("features", [6144, 6145])
def test_very_long_points(features, dtype):
    x, y = datasets.points("duplicates", 13, 40, features, dtype)
    kernel, vectors = gm.Matern(nu=1.5, lengthscale=4), np.ones((40, 2), dtype)
    matrix, exact = kernel.lazy(x, y, **COMPILED), oracle.matern(x, y, 1.5, 4)
    oracle.assert_entries(matrix.to_dense(), exact)
    oracle.assert_product(matrix @ vectors, exact, vectors)
    oracle.assert_logsumexp(matrix.logsumexp(), np.log(exact))
    assert (matrix.topk(3)[1] == np.argsort(-exact, axis=1, stable=True)[:, :3]).all()
    with overridden(tile=(9, 17)):
        square = kernel.lazy(y, **COMPILED)
    oracle.assert_entries(square.to_dense(), oracle.matern(y, y, 1.5, 4))
    oracle.assert_product(square @ vectors, oracle.matern(y, y, 1.5, 4), vectors)
    equal = np.full((2, features), 1.1 / np.sqrt(features), dtype)
    oracle.assert_entries(gm.Linear()(equal, equal, **COMPILED), oracle.dot(equal, equal), 1.21)


@DTYPES
@pytest.mark.parametrize("count", [1, 7, 64, 65, 500, 1999])
@pytest.mark.parametrize("order", ["sorted", "reversed", "ties", "equal"])
def test_topk_in_any_order_of_columns(shapes, order, count, dtype):
    y = {
        "sorted": np.arange(2000),
        "reversed": -np.arange(2000),
        "ties": np.random.default_rng(0).integers(0, 9, 2000),
        "equal": np.zeros(2000),
    }[order].astype(dtype)[:, None]
    x = y[::333]
    columns = gm.RBF(lengthscale=3).lazy(x, y, **COMPILED).topk(count)[1]
    assert (columns == np.argsort(oracle.sqdist(x, y), axis=1, stable=True)[:, :count]).all()
    columns = gm.Linear().lazy(x - 4, y, **COMPILED).topk(count)[1]
    assert (columns == np.argsort(-oracle.dot(x - 4, y), axis=1, stable=True)[:, :count]).all()


@DTYPES
@pytest.mark.parametrize("ties", [0, 40, 400])
def test_a_shortlist_gives_the_bits_of_direct_sums(shapes, ties, dtype, monkeypatch):
    rng, listed, from_lists = np.random.default_rng(0), [], Shortlist._from_lists
    x = (rng.random((500, 100)) * (rng.random((500, 100)) < 0.03)).astype(dtype)
    x[rng.choice(500, ties, replace=False)] = x[0]  # more equal rows than a list holds
    monkeypatch.setattr(Shortlist, "_from_lists", lambda *a: listed.append(1) or from_lists(*a))
    kernel = gm.RBF(lengthscale=0.7)
    for skip in (False, True):
        values, columns = kernel.lazy(x).topk(3, skip)
        direct = kernel.lazy(x, formulation="cdist").topk(3, skip)
        assert (values == direct[0]).all()
        assert (columns == direct[1]).all()
    assert len(listed) == (2 if ties > 250 else 4)  # a trial that is full of ties ends the listing


@DTYPES
def test_the_expansion_skips_only_features_that_add_nothing(shapes, dtype):
    rng = np.random.default_rng(0)
    x, y = ((rng.random((n, 150)) * (rng.random((n, 150)) < 0.1)).astype(dtype) for n in (47, 70))
    x[6:12] = 0  # a whole tile's rows lie at the centre
    bare = gm.sqdist(x, y, formulation="expansion", **COMPILED)
    oracle.assert_within(bare, oracle.sqdist(x, y), 100 * np.finfo(dtype).eps)


def test_topk_tells_neighbouring_floats_apart():
    y = 1 + np.finfo(float).eps * np.random.default_rng(0).permutation(300)[:, None]
    columns = gm.Linear().lazy([[1.0]], y, **COMPILED).topk(200)[1]
    assert (columns[0] == np.argsort(-y[:, 0])[:200]).all()


def test_padding_and_a_skipped_diagonal_never_reach_a_singular_profile():
    class Coulomb(gm.Radial):
        def profile(self, r2, xp):
            return 1 / xp.sqrt(r2)

    x = np.arange(37.0)[:, None]
    with np.errstate(divide="ignore"):
        exact = np.where(np.eye(37), 0, 1 / np.abs(x - x.T))
    sums = Coulomb().lazy(x, **COMPILED).sum(axis=1, skip_diagonal=True)
    np.testing.assert_allclose(sums, exact.sum(axis=1), rtol=1e-14)
    assert Coulomb().lazy(x[-1:], x, **COMPILED).sum() == np.inf


@DTYPES
def test_few_rows_against_very_many_columns(dtype):
    y = np.linspace(9, 0, 1_500_000, dtype=dtype)[:, None]  # each column raises the row's peak
    matrix, logs = gm.RBF(lengthscale=1).lazy(y[-1:], y, **COMPILED), -oracle.sqdist(y[-1:], y) / 2
    oracle.assert_product(matrix.sum(axis=1), np.exp(logs), np.ones(len(y)))
    oracle.assert_logsumexp(matrix.logsumexp(), logs)
    assert matrix.topk(2)[1].tolist() == [[len(y) - 1, len(y) - 2]]
    oracle.assert_entries(matrix.T.sum(axis=1), np.exp(logs[0]))


@DTYPES
@pytest.mark.parametrize("formulation", ["auto", "cdist"])
@pytest.mark.parametrize("tile", [None, (20, 9)])
def test_sparse_points(shapes, tile, formulation, dtype):
    x = datasets.scattered((75, 4000), 0.001, dtype).toarray()
    x[5], x[9] = x[6], x[8] * 1.001
    x[:, 0] += 2000
    x[7] = 0
    widths, vectors = np.linspace(0.5, 2, 4000), np.ones((75, 1), dtype)
    used = x.any(axis=0)
    z = x[:, used]  # the other features add nothing
    for kernel, exact in [
        (gm.Matern(nu=0.5, lengthscale=3), oracle.matern(z, z, 0.5, 3)),
        (gm.Matern(nu=0.5, lengthscale=0.3), oracle.matern(z, z, 0.5, 0.3)),
        (gm.Matern(nu=0.5, lengthscale=widths), oracle.matern(z, z, 0.5, widths[used])),
        (gm.Laplacian(gamma=0.3), oracle.laplacian(z, z, 0.3)),
        (gm.Cosine(), oracle.cosine(z, z)),
    ]:
        with overridden(tile=tile):
            matrix = kernel.lazy(scipy.sparse.csr_array(x), formulation=formulation, **COMPILED)
        assert any("sparse" in note for note in matrix.plan.notes)
        dense = matrix.to_dense()
        oracle.assert_entries(dense, exact)
        assert (dense == dense.T).all()
        oracle.assert_entries(matrix @ vectors, exact @ vectors, peak=75)
        oracle.assert_entries(matrix.topk(3)[0], -np.sort(-exact)[:, :3])


def test_a_sparse_matrix_with_indices_outside_its_shape_is_refused():
    good = datasets.scattered((40, 5000), 0.01)
    bad = good.copy()
    bad.indices[-1] = 10**9
    for sides in (bad, good), (good, bad):
        with pytest.raises(ValueError, match="indices outside its shape"):
            gm.Linear()(*sides, **COMPILED)


@pytest.mark.parametrize("formulation", ["auto", "cdist", "expansion"])
def test_nan_in_another_librarys_array_spoils_only_its_own_rows(formulation):
    xp = pytest.importorskip("array_api_strict")
    x, y = datasets.points("normal", 40, 70, 64, np.float64)
    x[3, 5] = np.nan
    with overridden(tile=(40, 70)):
        matrix = gm.RBF(gamma=1).lazy(xp.asarray(x), y, formulation=formulation, **COMPILED)
    others = np.arange(40) != 3
    for result in (matrix.to_dense(), matrix.sum(axis=1), matrix.logsumexp(), matrix.topk(2)[0]):
        result = np.from_dlpack(result, device="cpu")
        assert np.isnan(result[3]).all()
        assert np.isfinite(result[others]).all()
    assert 3 not in np.from_dlpack(matrix.T.topk(39)[1], device="cpu")
