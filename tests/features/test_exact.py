import math

import array_api_strict
import dask.array as da
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import gramian as gm
from tests import oracle

X = np.random.default_rng(0).standard_normal((7, 3))


@pytest.mark.parametrize("coef0", [0, 1.7])
@pytest.mark.parametrize(("d", "degree"), [(1, 1), (1, 6), (2, 2), (3, 5), (9, 3), (2, 40)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_features_give_the_kernel(d, degree, coef0, dtype):
    x, y = np.random.default_rng(d).standard_normal((2, 6, d)).astype(dtype)
    k = gm.Polynomial(degree=degree, gamma=0.3, coef0=coef0)
    a, b = k.features(x), k.features(y)
    assert a.dtype == dtype
    assert a.shape == (6, math.comb(d + degree - (coef0 == 0), degree))
    size = (0.3 * np.outer(oracle.norms(x), oracle.norms(y)) + coef0) ** degree
    exact = (0.3 * oracle.dot(x, y) + coef0) ** degree
    oracle.assert_within(oracle.dot(a, b), exact, oracle.TOLERANCE[a.dtype] * size)


def test_the_textbook_map():
    k = gm.Polynomial(degree=2, coef0=0)
    np.testing.assert_allclose(k.features([[2, 3]]), [[4, 6 * math.sqrt(2), 9]])
    assert k.feature_names(["a", "b"]) == ["a^2", "√2 a b", "b^2"]
    assert k.replace(coef0=1).feature_names(1) == ["1", "√2 x0", "x0^2"]
    assert gm.Linear().feature_names(2) == ["x0", "x1"]


def test_each_name_is_the_formula_of_its_column():
    k = gm.Polynomial(degree=3, gamma=0.5, coef0=2)
    values = dict(zip("abc", X[0], strict=True))

    def value(factor):
        name, _, exponent = factor.partition("^")
        return float(name[1:]) ** 0.5 if name[0] == "√" else values[name] ** int(exponent or 1)

    columns = [math.prod(map(value, name.split())) for name in k.feature_names(values)]
    np.testing.assert_allclose(k.features(X)[0], columns)


def test_coefficients_beyond_the_float_range_do_no_harm():
    x = np.array([[0.6, 0.8]])
    assert (gm.Polynomial(degree=1200, coef0=0).features(x) ** 2).sum() == pytest.approx(1)


def test_linear_is_a_copy_of_the_input():
    features = gm.Linear().features(X)
    np.testing.assert_array_equal(features, X)
    assert not np.shares_memory(features, X)
    assert gm.Linear().features(np.empty((0, 3))).shape == (0, 3)


@pytest.mark.parametrize(
    "hold",
    [
        pd.DataFrame,
        scipy.sparse.coo_array,
        np.asfortranarray,
        array_api_strict.asarray,
        lambda x: da.from_array(x, chunks=2),
    ],
)
def test_other_containers(hold):
    k = gm.Polynomial(degree=3)
    np.testing.assert_allclose(np.asarray(k.features(hold(X))), k.features(X), rtol=1e-14)


def test_jax_differentiates_the_parameters():
    def total(k):
        features = k.features(jnp.asarray(X, jnp.float32))
        return jnp.sum(features @ features.T)

    gradient = jax.jit(jax.grad(total))(gm.Polynomial(degree=2, gamma=0.5, coef0=2.0))
    base = 0.5 * X @ X.T + 2
    assert gradient.coef0 == pytest.approx(2 * base.sum(), rel=1e-4)
    assert gradient.gamma == pytest.approx(2 * (base * (X @ X.T)).sum(), rel=1e-4)


def test_a_map_too_large_is_refused_with_its_size():
    with pytest.raises(MemoryError, match=r"100,000 × 80,931,145 .* TB"):
        gm.Polynomial(degree=3).features(np.broadcast_to(1, (100_000, 784)))
    with pytest.raises(MemoryError, match=r"e\+\d+ columns"):
        gm.Polynomial(degree=900).features(np.ones((1, 784)))


def test_kernels_without_features_point_to_the_approximations():
    class Squashed(gm.Polynomial):
        def profile(self, dot, xp):
            return xp.tanh(dot)

    for k in (gm.RBF(gamma=1), Squashed(degree=2)):
        with pytest.raises(TypeError, match=r"RandomFourier.*Nystroem"):
            k.features(X)
    with pytest.raises(ValueError, match="coef0 ≥ 0"):
        gm.Polynomial(degree=2, coef0=-1).features(X)
