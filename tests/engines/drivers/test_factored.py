import tracemalloc

import array_api_strict
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import gramian as gm
from tests import oracle

RANDOM = np.random.default_rng(0)
X, Y, V = (RANDOM.standard_normal(shape) for shape in [(700, 3), (1100, 3), (1100, 2)])
QUADRATIC = gm.Polynomial(degree=2, gamma=0.5, coef0=2)
KERNELS = [
    (gm.Linear(), lambda dot: dot),
    (QUADRATIC, lambda dot: (dot / 2 + 2) ** 2),
    (gm.Polynomial(degree=4, coef0=0), lambda dot: dot**4),
    (2.0 * (QUADRATIC + 3.0 * gm.Linear()), lambda dot: 2 * ((dot / 2 + 2) ** 2 + 3 * dot)),
]


def assert_product(result, profile, x, y, v):
    x, y, v = (np.asarray(array) for array in (x[::20, :], y, v))
    size = profile(np.outer(oracle.norms(x), oracle.norms(y))) @ np.abs(v)
    tolerance = oracle.TOLERANCE[np.asarray(result).dtype]
    oracle.assert_within(np.asarray(result)[::20], profile(oracle.dot(x, y)) @ v, tolerance * size)


@pytest.mark.parametrize(("k", "profile"), KERNELS, ids=[repr(k) for k, _ in KERNELS])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("max_memory", [None, 100_000])
def test_products(k, profile, dtype, max_memory):
    x, y, v = (array.astype(dtype) for array in (X, Y, V))
    matrix = k.lazy(x, y, max_memory=max_memory)
    assert matrix.plan.engine == "factored"
    assert (matrix @ v).dtype == dtype
    assert_product(matrix @ v, profile, x, y, v)


@pytest.mark.parametrize("hold", [array_api_strict.asarray, scipy.sparse.csr_array, jnp.asarray])
@pytest.mark.parametrize(("k", "profile"), KERNELS[:2], ids=["linear", "quadratic"])
def test_other_libraries(hold, k, profile):
    x, y, v = (array.astype(np.float32) for array in (X, Y, V))
    matrix = k.lazy(hold(x), hold(y))
    assert matrix.plan.engine == "factored"
    assert_product(matrix @ v, profile, x, y, v)


def test_long_float32_sums_do_not_stall():
    x = np.full((2_000_000, 1), 0.3, np.float32)
    sums = gm.Linear().lazy(x).sum(axis=1)
    np.testing.assert_allclose(sums[[0, -1]], len(x) * float(x[0, 0]) ** 2, rtol=2e-5)


def test_memory_stays_within_the_budget():
    x = RANDOM.standard_normal((30_000, 6))
    matrix, v = gm.Polynomial(degree=3).lazy(x, max_memory="1MB"), np.ones(len(x))
    assert matrix.plan.engine == "factored"
    tracemalloc.start()
    matrix @ v
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - v.nbytes <= matrix.plan.memory <= 1_000_000


def test_jax_gradients_are_right_where_coef0_is_zero():
    def total(k, x):
        matrix = k.lazy(x, Y.astype(np.float32))
        assert matrix.plan.engine == "factored"
        return (matrix @ V.astype(np.float32)).sum()

    k = gm.Polynomial(degree=2, gamma=0.5, coef0=0.0)
    by_kernel, by_x = jax.jit(jax.grad(total, (0, 1)))(k, jnp.asarray(X, jnp.float32))
    dot = X @ Y.T
    slope = dot * V.sum(axis=1)
    assert by_kernel.coef0 == pytest.approx(slope.sum(), rel=1e-3)
    assert by_kernel.gamma == pytest.approx((slope * dot).sum(), rel=1e-3)
    np.testing.assert_allclose(by_x, 0.5 * slope @ Y, atol=1e-3)


def test_float64_data_under_a_float32_trace_is_left_to_the_engine():
    def check(gamma):
        assert gm.Polynomial(degree=2, gamma=gamma).lazy(X, Y).plan.engine != "factored"

    jax.eval_shape(check, 0.5)


class Squashed(gm.Linear):
    def profile(self, dot, xp):
        return xp.tanh(dot)


@pytest.mark.parametrize(
    "matrix",
    [
        gm.Polynomial(degree=2, coef0=-1).lazy(X, Y),
        gm.Polynomial(degree=5).lazy(X, Y),
        gm.Polynomial(degree=3).lazy(np.ones((700, 50))),
        (gm.Linear() * gm.Linear() + gm.Linear()).lazy(X, Y),
        (gm.Linear() * gm.Linear() / 1.5).lazy(X, Y),
        ((gm.Linear() + 1) ** 2).lazy(X, Y),
        (gm.Linear() + gm.RBF(gamma=1)).lazy(X, Y),
        Squashed().lazy(X, Y),
        gm.Linear().lazy(X[:1], Y),
        gm.Linear().lazy(X, Y, formulation="cdist"),
        gm.Linear().lazy(X, Y, backend="jax"),
    ],
)
def test_what_it_cannot_do_well_is_left_to_the_engines(matrix):
    assert matrix.plan.engine != "factored"


def test_a_skipped_diagonal_is_left_out():
    sums = gm.Linear().lazy(X).sum(axis=1, skip_diagonal=True)
    np.testing.assert_allclose(sums, X @ X.sum(axis=0) - (X * X).sum(axis=1), atol=1e-10)


@pytest.mark.parametrize("hold", [np.asarray, array_api_strict.asarray, jnp.asarray])
def test_sides_far_apart_in_size(hold):
    for scale in (1e-25, 1e30):
        x, y, v = np.float32(X * scale), np.float32(Y / scale), np.float32(V)
        matrix = QUADRATIC.lazy(hold(x), hold(y))
        assert matrix.plan.engine == "factored"
        assert_product(matrix @ v, KERNELS[1][1], x, y, v)
