import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
import scipy.stats

import gramian as gm
from tests import oracle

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
