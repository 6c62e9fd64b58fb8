"""The promise on both host engines, over shapes, tiles, threads and kinds of data."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import gramian as gm
from gramian._core.options import overridden
from tests import datasets, oracle

pytestmark = pytest.mark.usefixtures("host_backend")

KERNELS = {
    "rbf": (lambda w: gm.RBF(lengthscale=w), oracle.rbf),
    **{
        f"matern {nu}": (
            lambda w, nu=nu: gm.Matern(nu=nu, lengthscale=w),
            lambda x, y, w, nu=nu: oracle.matern(x, y, nu, w),
        )
        for nu in (0.5, 1.5, 2.5)
    },
    "rational": (
        lambda w: gm.RationalQuadratic(alpha=0.5, lengthscale=w),
        lambda x, y, w: oracle.rational_quadratic(x, y, 0.5, w),
    ),
    "laplacian": (lambda w: gm.Laplacian(gamma=w), oracle.laplacian),
    "mixture": (
        lambda w: 0.5 * gm.RBF(lengthscale=w) + 0.5 * gm.RBF(lengthscale=3) * gm.Matern(nu=1.5),
        lambda x, y, w: (oracle.rbf(x, y, w) + oracle.rbf(x, y, 3) * oracle.matern(x, y, 1.5)) / 2,
    ),
}


@st.composite
def problems(draw):
    features = draw(st.sampled_from([1, 2, 3, 7, 30, 130]))
    # The larger sizes are the ones that reach the expansion.
    n, m = (draw(st.sampled_from([1, 7, 130, 257] if features < 100 else [3, 90])) for _ in "nm")
    dtype = draw(st.sampled_from([np.float32, np.float64]))
    kind, seed = draw(st.sampled_from(datasets.KINDS)), draw(st.integers(0, 99))
    x, y = datasets.points(kind, n, m, features, dtype, seed)
    width = draw(st.sampled_from([0.1, 0.7, 4.0]))
    if draw(st.booleans()):
        width = width * np.linspace(0.5, 2, features)
    make, exact = KERNELS[draw(st.sampled_from(sorted(KERNELS)))]
    y = x if draw(st.booleans()) else y
    forced = {"tile": draw(st.sampled_from([None, (13, 29), (64, 100)]))}
    with overridden(**forced):
        matrix = make(width).lazy(
            x,
            None if y is x else draw(st.sampled_from([np.asarray, gm.Points]))(y),
            formulation=draw(st.sampled_from(["auto", "auto", "cdist"])),
            max_memory=draw(st.sampled_from([None, "200kB"])),
        )
    return matrix, exact(x, y, width), y is x


@settings(max_examples=120, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(problems())
def test_entries_products_and_sums(problem):
    matrix, exact, symmetric = problem
    dense = matrix.to_dense()
    oracle.assert_entries(dense, exact)
    assert dense.max() <= 1 + 2 * np.finfo(dense.dtype).eps
    vectors = np.random.default_rng(0).standard_normal((exact.shape[1], 3)).astype(matrix.dtype)
    oracle.assert_product(matrix @ vectors, exact, vectors)
    if symmetric:
        assert (dense == dense.T).all()
        assert (dense.diagonal() == 1).all()
        others = exact * (1 - np.eye(len(exact)))
        oracle.assert_product(matrix.sum(1, skip_diagonal=True), others, np.ones(len(exact)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("features", [1, 3, 12, 100, 784])
@pytest.mark.parametrize("kind", datasets.KINDS)
def test_the_guard_at_sizes_that_choose_the_expansion(kind, features, dtype):
    x, y = datasets.points(kind, 900 if features < 50 else 300, 700, features, dtype)
    rows = np.arange(0, len(x), 37)
    exact = oracle.sqdist(x[rows], y)
    bound = 10 * oracle.TOLERANCE[x.dtype] * exact
    oracle.assert_within(gm.sqdist(x, y)[rows], exact, bound)
    for width in (0.15, 0.5, 1.5):
        oracle.assert_entries(gm.RBF(lengthscale=width)(x, y)[rows], np.exp(-exact / width**2 / 2))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("count", "features"), [(2, 100_000), (70, 20_000)])
def test_long_sums_over_equal_features(dtype, count, features):
    x = np.zeros((count, features), dtype)
    x[1::2] = 1.1 / np.sqrt(features)
    tolerance, pair = oracle.TOLERANCE[x.dtype], x[:2]
    for formulation in ("auto", "cdist"):
        rbf = gm.RBF(lengthscale=1)(x, x, formulation=formulation)
        oracle.assert_entries(rbf[:2, :2], oracle.rbf(pair, pair))
    oracle.assert_within(gm.Linear()(x, x)[:2, :2], oracle.dot(pair, pair), tolerance * 1.21)


def test_a_long_row_sum_does_not_stall():
    y = np.ones((3_000_000, 1), np.float32)
    total = gm.RBF(lengthscale=1).lazy(np.zeros((2, 1), np.float32), y, max_memory="1MB").sum(1)
    np.testing.assert_allclose(total, 3e6 * np.exp(-0.5), rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("formulation", ["auto", "cdist"])
@pytest.mark.parametrize(("features", "density"), [(6, 0.5), (1500, 0.004)])
def test_sparse_input(features, density, formulation, dtype):
    x = datasets.scattered((45, features), density, dtype).toarray()
    x[5], x[7], x[:30, 0] = x[6], 0, 1000
    y, widths = x[::2], np.linspace(0.5, 2, features)
    used = x.any(axis=0)
    a, b = x[:, used], y[:, used]  # the other features add nothing
    cases = [
        (gm.Matern(nu=0.5, lengthscale=widths), oracle.matern(a, b, 0.5, widths[used])),
        (gm.Laplacian(gamma=widths), oracle.laplacian(a, b, widths[used])),
        (gm.Periodic(period=4), oracle.periodic(a, b, 4)),
        (gm.Chi2(), np.exp(-oracle.chi2_statistic(a, b))),
        (gm.Cosine(), oracle.cosine(a, b)),
    ]
    for kernel, exact in cases:
        for other in (scipy.sparse.csc_matrix(y), y):
            with overridden(tile=(20, 9)):
                matrix = kernel.lazy(scipy.sparse.coo_array(x), other, formulation=formulation)
            oracle.assert_entries(matrix.to_dense(), exact, peak=3)
            oracle.assert_entries(matrix.diagonal(), exact.diagonal(), peak=3)
            oracle.assert_entries(matrix.topk(2)[0], -np.sort(-exact)[:, :2], peak=3)


def test_sparse_input_too_wide_to_make_dense():
    x = scipy.sparse.csr_array(([3.0, 4.0, 1.0], ([0, 1, 1], [5, 10**11, 5])), (2, 10**12))
    assert gm.sqdist(x).tolist() == [[0, 20], [20, 0]]
    assert gm.Linear()(x).tolist() == [[9, 3], [3, 17]]
    assert gm.Linear().diag(x).tolist() == [9, 17]
    assert gm.Laplacian(gamma=1)(x)[0, 1] == pytest.approx(np.exp(-6))


def test_duplicate_sparse_entries_are_summed_in_a_copy():
    x = scipy.sparse.csr_array(([1.0, 2.0, 4.0], [0, 0, 900], [0, 2, 3]), (2, 1000))
    assert gm.sqdist(x)[0, 1] == 25
    assert x.data.tolist() == [1, 2, 4]
