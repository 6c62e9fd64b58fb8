import functools
from fractions import Fraction

import dask.array as da
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats

import gramian as gm
from tests import oracle
from tests.engine_fixtures import host, require_torch

pytestmark = pytest.mark.one_xla_form

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((32, 3)).astype(np.float32)
Y = (RANDOM.standard_normal((24, 3)) + 0.4).astype(np.float32)
K = gm.RBF(lengthscale=1.0)


def exact_mmd2(kernel, x, y, unbiased=True):
    def within(z):
        values = kernel(z, z)
        return values[~np.eye(len(z), dtype=bool)].mean() if unbiased else values.mean()

    return float(within(x) + within(y) - 2 * kernel(x, y).mean())


@pytest.mark.parametrize("unbiased", [True, False])
@pytest.mark.parametrize(
    ("k", "exact"),
    [
        (K, oracle.rbf),
        (gm.RBF(lengthscale=0.03), lambda x, y: oracle.rbf(x, y, 0.03)),
        (gm.RBF(lengthscale=3e3), lambda x, y: oracle.rbf(x, y, 3e3)),
        (gm.Matern(nu=1.5, lengthscale=3e3), lambda x, y: oracle.matern(x, y, 1.5, 3e3)),
        (gm.Polynomial(degree=3, gamma=1e-6), lambda x, y: (1e-6 * oracle.dot(x, y) + 1) ** 3),
    ],
    ids=["plain", "narrow", "wide", "wide-matern", "wide-polynomial"],
)
def test_float32_is_accurate_at_any_width(k, exact, unbiased):
    result = gm.mmd2(k, X, Y, unbiased=unbiased)
    assert result.dtype == np.float32
    assert result == pytest.approx(exact_mmd2(exact, X, Y, unbiased), rel=1e-6, abs=0)


def test_jax_value_and_gradients_for_a_wide_kernel():
    def exact(lengthscale, shift):
        return exact_mmd2(lambda x, y: oracle.rbf(x, y, lengthscale), X + np.float64(shift), Y)

    loss = jax.jit(jax.value_and_grad(lambda k, x: gm.mmd2(k, x, Y), (0, 1)))
    value, (by_kernel, by_x) = loss(gm.RBF(lengthscale=1e3), jnp.asarray(X))
    assert value.dtype == by_x.dtype == jnp.float32
    assert value == pytest.approx(exact(1e3, 0), rel=1e-5, abs=0)
    slopes = (exact(1001, 0) - exact(999, 0)) / 2, (exact(1e3, 0.01) - exact(1e3, -0.01)) / 0.02
    assert (by_kernel.lengthscale, by_x.sum()) == pytest.approx(slopes, rel=1e-3, abs=0)


def test_vmap_of_a_compiled_call_stays_accurate():
    widths = np.array([1, 1e3], np.float32)
    values = jax.vmap(jax.jit(lambda width: gm.mmd2(gm.RBF(lengthscale=width), X, X + 1)))(widths)
    exact = [exact_mmd2(functools.partial(oracle.rbf, lengthscale=w), X, X + 1) for w in widths]
    np.testing.assert_allclose(values, exact, rtol=1e-5)


def test_rows_spread_over_chunks_or_devices(spread):
    exact = exact_mmd2(oracle.rbf, X, Y)
    assert float(gm.mmd2(K, spread(X), spread(Y))) == pytest.approx(exact, rel=1e-6)
    test = gm.mmd_test(K, spread(X), spread(Y), permutations=30)
    assert test == pytest.approx(gm.mmd_test(K, X, Y, permutations=30))


def test_p_value_is_that_of_all_permutations():
    x, y = X[:6], Y[:4]
    values = oracle.rbf(np.r_[x, y], np.r_[x, y])

    def statistic(a, b):
        return exact_mmd2(lambda i, j: values[np.ix_(i, j)], a, b)

    samples = np.arange(6), np.arange(6, 10)
    exact = scipy.stats.permutation_test(samples, statistic, alternative="greater")
    result = gm.mmd_test(K, x, y, permutations=5000)
    assert result.statistic == pytest.approx(exact.statistic, rel=1e-12)
    assert result.pvalue == pytest.approx(exact.pvalue, abs=0.025)


def test_p_values_are_uniform_under_the_null_and_least_under_a_shift():
    samples = RANDOM.standard_normal((100, 2, 15, 2))
    p = [gm.mmd_test(K, *pair, permutations=99, seed=i).pvalue for i, pair in enumerate(samples)]
    assert scipy.stats.kstest(p, "uniform").pvalue > 0.01
    assert gm.mmd_test(K, X, Y + 3, permutations=99).pvalue == 0.01


def test_ties_count_as_extreme():
    same = np.full((20, 2), 0.1)
    assert gm.mmd_test(0.7 * gm.Linear(), same, same[:7]).pvalue == 1


def test_the_test_is_seeded_and_takes_sparse_input():
    sparse = gm.mmd_test(K, scipy.sparse.csr_array(X), scipy.sparse.csr_array(Y), seed=1)
    assert sparse == pytest.approx(gm.mmd_test(K, X, Y, seed=1))


def test_bad_arguments():
    with pytest.raises(ValueError, match="at least 2 row"):
        gm.mmd2(K, X[:1], Y)
    with pytest.raises(ValueError, match="features"):
        gm.mmd2(K, X, Y[:, :2])
    with pytest.raises(ValueError, match="permutations"):
        gm.mmd_test(K, X, Y, permutations=0)
    with pytest.raises(MemoryError, match="fewer permutations"):
        gm.mmd_test(K, X, Y, permutations=10**12)


A, B = np.random.default_rng(1).random(32) ** 3, np.random.default_rng(2).random(24)
A[3] = 0
CUBIC = gm.Polynomial(degree=3, gamma=0.1), lambda x, y: (0.1 * oracle.dot(x, y) + 1) ** 3


def rational_mmd2(kernel, x, y, a, b, unbiased=True):
    """The definition, with the weights and their sums as exact fractions."""
    rational = np.vectorize(lambda value: Fraction(float(value)), otypes=[object])
    a, b = (rational(w) / rational(w).sum() for w in (a, b))

    def within(z, w):
        values = rational(kernel(z, z))
        if not unbiased:
            return w @ values @ w
        return (w @ values @ w - (w * w) @ values.diagonal()) / (1 - w @ w)

    return float(within(x, a) + within(y, b) - 2 * (a @ rational(kernel(x, y)) @ b))


def dense_mmd2(xp, lengthscale, x, a, b):
    """For a library's own differentiation."""

    def values(p, q):
        return xp.exp(-((p[:, None] - q[None]) ** 2).sum(2) / (2 * lengthscale**2))

    y, a, b = xp.asarray(Y, dtype=x.dtype), a / a.sum(), b / b.sum()
    own = sum((w @ values(z, z) @ w - w @ w) / (1 - w @ w) for z, w in ((x, a), (y, b)))
    return own - 2 * a @ values(x, y) @ b


@pytest.mark.parametrize(
    ("k", "exact", "unbiased"), [(K, oracle.rbf, True), (K, oracle.rbf, False), (*CUBIC, True)]
)
def test_weights_on_every_engine(engine, k, exact, unbiased):
    x, y, a = map(engine.array, (X, Y, A))
    with engine.forcing():
        result = host(gm.mmd2(k, x, y, unbiased=unbiased, weights=(a, B), **engine.options))
    assert result.dtype == np.float32
    assert result == pytest.approx(rational_mmd2(exact, X, Y, A, B, unbiased), rel=1e-6)


@pytest.mark.parametrize(("k", "exact"), [(K, oracle.rbf), CUBIC])
@pytest.mark.parametrize(
    "a",
    [A * 1.7e308, A * 1e-310, np.r_[A[1:], 1e12], np.r_[1e300, A[1:] * 1e-300], A > 0.5],
    ids=["huge", "subnormal", "dominant", "beyond any ratio", "mask"],
)
def test_weights_of_any_size(k, exact, a):
    result = gm.mmd2(k, X.astype(float), Y, weights=(a, None))
    assert result == pytest.approx(rational_mmd2(exact, X, Y, a, np.ones(24)), rel=1e-12)


def test_equal_weights_change_nothing():
    plain = gm.mmd2(K, X.astype(float), Y)
    assert gm.mmd2(K, X.astype(float), Y, weights=(None, None)) == plain
    assert gm.mmd2(K, X.astype(float), Y, weights=[None, [7] * 24]) == pytest.approx(plain, 1e-13)


def test_weights_with_rows_spread_over_chunks_or_devices(spread):
    """test_centring has polynomials."""
    a, b = A.astype(np.float32), B.astype(np.float32)
    for x, y in ((spread(X), spread(Y)), (X, Y)):
        result = gm.mmd2(K, x, y, weights=(spread(a), b))
        assert isinstance(result, da.Array | jax.Array)
        assert float(result) == pytest.approx(rational_mmd2(oracle.rbf, X, Y, a, b), rel=1e-6)


def test_weights_with_sparse_and_labelled_input():
    x, y = scipy.sparse.csr_array(X), gm.Points(pd.DataFrame(Y))
    exact = pytest.approx(rational_mmd2(oracle.rbf, X, Y, A, B), rel=1e-6)
    assert gm.mmd2(K, x, y, weights=(pd.Series(A), list(B))) == exact


def test_traced_weights_stay_accurate_for_a_wide_kernel():
    stack = np.float32([A * 3e38, A * 1e-30, np.r_[A[1:], 1e12]])
    one = jax.jit(lambda a: gm.mmd2(gm.RBF(lengthscale=1e3), X, Y, weights=(a, B * 1e200)))
    wide = functools.partial(oracle.rbf, lengthscale=1e3)
    exact = [rational_mmd2(wide, X, Y, a, B) for a in stack]
    np.testing.assert_allclose(jax.vmap(one)(stack), exact, rtol=1e-6)


def test_jax_gradients_reach_the_weights(optimised):
    def loss(lengthscale, x, a, b, scale):
        return gm.mmd2(gm.RBF(lengthscale=lengthscale), x, Y, weights=(a * scale, b))

    lazy, dense = (
        jax.jit(jax.grad(f, range(4))) for f in (loss, functools.partial(dense_mmd2, jnp))
    )
    for scale, last in (1.0, 1), (1e-25, 1e5):
        b = np.r_[B[1:], last]
        with jax.enable_x64(True):
            expected = jax.tree.map(np.asarray, dense(1.5, X.astype(float), A, b))
        for ours, theirs in zip(lazy(1.5, X, A, b, scale), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=2e-7)


def test_torch_gradients_reach_the_weights():
    torch = require_torch()
    inputs = [torch.tensor(np.float64(value), requires_grad=True) for value in (1.5, X, A, B)]
    lengthscale, x, a, b = inputs
    ours = gm.mmd2(gm.RBF(lengthscale=lengthscale), x, Y, weights=(a * 1e-200, b))
    theirs = dense_mmd2(torch, *inputs)
    torch.testing.assert_close(*(torch.autograd.grad(value, inputs) for value in (ours, theirs)))
    alone = gm.mmd2(CUBIC[0], X, Y, weights=(a, B))
    assert alone.requires_grad
    assert alone.item() == pytest.approx(rational_mmd2(CUBIC[1], X, Y, A, B), rel=1e-6)


@pytest.mark.parametrize("a", [-A, A - 0.01, 0 * A, np.eye(32)[0]])
def test_bad_weights_that_cannot_be_read_give_nan(a):
    assert np.isnan(gm.mmd2(K, X, Y, weights=(jnp.asarray(a), None)))


@pytest.mark.parametrize(
    ("weights", "error", "message"),
    [
        (A, TypeError, "must be a pair"),
        ((B, A), ValueError, r"weights\[0\] must have shape \(32,\), got \(24,\)"),
        ((A, -B), ValueError, r"weights\[1\] must not be negative"),
        ((A, B * np.inf), ValueError, "must be finite"),
        ((0 * A, B), ValueError, "at least 2 row.*got 0"),
        ((np.eye(32)[0], B), ValueError, "got 1.*unbiased=False"),
    ],
)
def test_bad_weights(weights, error, message):
    with pytest.raises(error, match=message):
        gm.mmd2(K, X, Y, weights=weights)


def test_bad_dask_weights_raise_on_computing():
    lazy = gm.mmd2(K, X, Y, weights=(da.from_array(np.r_[A[1:], -1], 8), None))
    with pytest.raises(ValueError, match=r"weights\[0\] must not be negative, but row 31"):
        lazy.compute()
