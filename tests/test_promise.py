"""The accuracy promise on every engine, against the long-double oracle.

Shapes are fixed, so that JAX compiles each program once; test_host_properties varies them.
"""

import numpy as np
import pytest

import gramian as gm
from tests import datasets, oracle
from tests.engine_fixtures import ENGINES, host

N, M = 61, 59
SHAPES = [(2, np.float32), (40, np.float32), (40, np.float64)]
pytestmark = pytest.mark.usefixtures("optimised")


def cases_without(*left_out):
    cases = [(name, *shape) for name in ENGINES for shape in SHAPES]
    kept = [case for case in cases if case not in left_out]
    return pytest.mark.parametrize(("engine", "features", "dtype"), kept, indirect=["engine"])


every_case = cases_without()
# A reduction takes the same tiles, so on XLA it meets each form and each dtype only once.
reduction_cases = cases_without(("xla", 40, np.float32), ("xla-gpu", 40, np.float64))


def every_kind(features, dtype):
    for seed, kind in enumerate(datasets.KINDS):
        yield datasets.points(kind, N, M, features, dtype, seed)


@every_case
def test_entries_of_a_smooth_kernel(engine, features, dtype):
    for x, y in every_kind(features, dtype):
        oracle.assert_entries(engine.dense(gm.RBF(lengthscale=0.9), x, y), oracle.rbf(x, y, 0.9))


@every_case
def test_a_symmetric_sum_of_rough_and_anisotropic_kernels(engine, features, dtype):
    widths = np.linspace(0.7, 1.9, features)
    kernel = 2 * gm.Matern(nu=0.5) + gm.RationalQuadratic(alpha=2, lengthscale=widths)
    for x, _ in every_kind(features, dtype):
        matrix = engine.dense(kernel, x)
        exact = 2 * oracle.matern(x, x, 0.5) + oracle.rational_quadratic(x, x, 2, widths)
        oracle.assert_entries(matrix, exact, peak=3)
        assert (matrix == matrix.T).all()
        assert (matrix.diagonal() == 3).all()


@every_case
def test_squared_distances(engine, features, dtype):
    for x, y in every_kind(features, dtype):
        exact = oracle.sqdist(x, y)
        bound = 10 * oracle.TOLERANCE[x.dtype] * exact
        oracle.assert_within(engine.dense(gm.sqdist, x, y), exact, bound)


@reduction_cases
def test_products(engine, features, dtype):
    rng = np.random.default_rng(0)
    vectors = (rng.standard_normal((M, 2)) * 10.0 ** rng.integers(-6, 6, (M, 2))).astype(dtype)
    for x, y in every_kind(features, dtype):
        product = engine.lazy(gm.Matern(nu=2.5), x, y, tile=(32, 32)) @ engine.array(vectors)
        oracle.assert_product(host(product), oracle.matern(x, y, 2.5), vectors)


@reduction_cases
def test_logsumexp_where_the_kernel_underflows(engine, features, dtype):
    weights = np.arange(M, dtype=dtype) % 5
    for x, y in every_kind(features, dtype):
        matrix = engine.lazy(gm.RBF(lengthscale=0.05), x, y, tile=(32, 32))
        result = matrix.logsumexp(weights=engine.array(weights))
        oracle.assert_logsumexp(host(result), -oracle.sqdist(x, y, 0.05) / 2, weights)


@reduction_cases
def test_topk_puts_the_lowest_column_first_among_ties(engine, features, dtype):
    x = (1000 + np.random.default_rng(0).integers(0, 3, (N, features))).astype(dtype)
    matrix = engine.lazy(gm.RBF(lengthscale=0.125), x, tile=(32, 32))
    values, columns = map(host, matrix.topk(7, skip_diagonal=True))
    distances = oracle.sqdist(x, x) + np.diag(np.full(N, np.inf))
    expected = np.argsort(distances, axis=1, kind="stable")[:, :7]
    assert (columns == expected).all()
    oracle.assert_entries(values, np.take_along_axis(oracle.rbf(x, x, 0.125), expected, 1))
