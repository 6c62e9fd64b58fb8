"""Moving or scaling the data, scaling the weights, tracing, and changing the array library."""

import functools
import importlib

import dask.array as da
import jax
import numpy as np
import pytest
from scipy.spatial.distance import pdist

import gramian as gm
from gramian.sklearn import KernelRidge, Nystroem
from tests.engine_fixtures import host, require_torch

K = gm.RBF(lengthscale=1.5)


def draw(seed):
    """Points on a grid, which can be moved exactly; targets; and weights."""
    random = np.random.default_rng(seed)
    x, y = (np.round(64 * random.standard_normal((n, 2))) / 64 for n in (12, 8))
    return x, y + 0.5, np.sin(x[:, 0]), random.random(12) + 0.1


def gram(features):
    return features @ features.T


def plain(array):
    return np.asarray(array) if isinstance(array, da.Array) else host(array)


# Each takes points x and y, targets and weights for x, and ignores what it has no use for.
TRACEABLE = {
    "mmd2": lambda x, y, t, w: gm.mmd2(K, x, y, weights=(w, None)),
    "mmd2 linear": lambda x, y, t, w: gm.mmd2(2 * gm.Linear() + K + 1, x, y),
    "mmd2 biased": lambda x, y, t, w: gm.mmd2(gm.Linear(), x, y, unbiased=False, weights=(w, None)),
    "kde_logpdf": lambda x, y, t, w: gm.kde_logpdf(y, x, weights=w),
    "median_distance": lambda x, y, t, w: gm.median_distance(x, y),
    "knn": lambda x, y, t, w: gm.knn(y, x, 3)[0],
    "solve": lambda x, y, t, w: gm.solve(K.lazy(x), t, 0.1)[0],
    "average": lambda x, y, t, w: K.lazy(y, x).average(t, w),
    "RandomFourier": lambda x, y, t, w: gram(gm.RandomFourier(K, 16)(x)),
}
UNTRACEABLE = {
    "mmd_test": lambda x, y, t, w: np.array(gm.mmd_test(gm.Linear() + K, x, y, permutations=50)),
    "Nystroem": lambda x, y, t, w: gram(gm.Nystroem(K, x, 8)(y)),
}
ESTIMATORS = {
    "KernelRidge": lambda x, y, t, w: KernelRidge(w[0], kernel=K).fit(x, t, w).predict(y),
    "sklearn.Nystroem": lambda x, y, t, w: gram(
        Nystroem(K, n_components=8, random_state=0).fit(x).transform(y)
    ),
}
CALLS = TRACEABLE | UNTRACEABLE | ESTIMATORS


@pytest.mark.parametrize("name", CALLS)
def test_moving_the_data(name):
    for seed, shift in enumerate([[1.7e9, -3e5], [0, 1e3], [-1e12, 1e12]]):
        x, y, *rest = draw(seed)
        error = 1e-15 * np.abs(shift).max() if name == "RandomFourier" else 1e-11  # of its phases
        np.testing.assert_allclose(
            CALLS[name](x + shift, y + shift, *rest), CALLS[name](x, y, *rest), 0, error * 10
        )


@pytest.mark.parametrize("name", CALLS)
def test_scaling_the_weights(name):
    for seed, scale in enumerate([1e-300, 1e-40, 1e300]):
        *rest, w = draw(seed)
        np.testing.assert_allclose(CALLS[name](*rest, w * scale), CALLS[name](*rest, w), 0, 1e-10)


@pytest.mark.parametrize("name", TRACEABLE)
def test_tracing_the_call(name):
    x, y, t, w = (array.astype(np.float32) for array in draw(0))
    traced = jax.jit(CALLS[name])(x + 1e5, y + 1e5, t, w * np.float32(1e30))
    np.testing.assert_allclose(traced, CALLS[name](*draw(0)), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("library", ["torch", "array_api_strict", "dask"])
@pytest.mark.parametrize("name", TRACEABLE | UNTRACEABLE)
def test_changing_the_library(name, library):
    if library == "dask":
        convert = functools.partial(da.from_array, chunks=8)
    else:
        convert = (
            require_torch() if library == "torch" else importlib.import_module(library)
        ).asarray
    x, y, t, w = draw(1)
    result = CALLS[name](*map(convert, (x + 1e6, y + 1e6, t, w * 1e200)))
    np.testing.assert_allclose(plain(result), CALLS[name](x, y, t, w), rtol=0, atol=1e-8)


@pytest.mark.parametrize("name", TRACEABLE | UNTRACEABLE)
def test_float32_tensors_far_from_the_origin(name):
    x, y, t, w = draw(0)
    moved = (require_torch().asarray(np.float32(array)) for array in (x + 1e5, y + 1e5, t, w))
    np.testing.assert_allclose(CALLS[name](*moved), CALLS[name](x, y, t, w), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", UNTRACEABLE)
def test_jax_arrays_far_from_the_origin(name):
    x, y, t, w = draw(0)
    moved = map(jax.numpy.asarray, (x + 1e5, y + 1e5, t, w))
    np.testing.assert_allclose(CALLS[name](*moved), CALLS[name](x, y, t, w), rtol=1e-4, atol=1e-4)


def test_tracing_a_fitted_feature_map():
    x, y, *_ = draw(0)
    features = jax.jit(gm.Nystroem(K, np.float32(x + 1e5), 8))(np.float32(y + 1e5))
    np.testing.assert_allclose(gram(features), gram(gm.Nystroem(K, x, 8)(y)), atol=1e-4)


@pytest.mark.parametrize("name", ["mmd2 linear", "kde_logpdf", "Nystroem", "RandomFourier"])
def test_integers_that_float32_would_round(name):
    x, y, t, w = draw(0)
    x, y = (np.int32(np.round(2 * side)) for side in (x, y))
    moved = [jax.numpy.asarray(array) for array in (x + 1_700_000_000, y + 1_700_000_000, t, w)]
    for call in [CALLS[name], jax.jit(CALLS[name])][: 1 + (name in TRACEABLE)]:
        np.testing.assert_allclose(call(*moved), CALLS[name](x, y, t, w), rtol=1e-4, atol=1e-4)


def test_the_gradient_of_an_mmd_between_times():
    times = np.arange(0, 40, 10)[:, None]

    def loss(width, t):
        return gm.mmd2(gm.RBF(lengthscale=width), t, t + 15)

    slope = jax.jit(jax.grad(functools.partial(loss, t=times + 1_700_000_000_000)))(10.0)
    assert slope == pytest.approx((loss(10.001, times) - loss(9.999, times)) / 0.002, rel=1e-4)


SCALES = [(np.float32, 1e25), (np.float32, 1e-25), (np.float64, 1e200), (np.float64, 1e-200)]


@pytest.mark.parametrize(("dtype", "scale"), SCALES)
def test_scaling_the_data(host_backend, dtype, scale):
    x, y, _, w = draw(2)
    large, others = (x * scale).astype(dtype), (y * scale).astype(dtype)
    beside_a_constant = np.c_[large, np.ones(12, dtype)]
    assert gm.median_distance(beside_a_constant) / scale == pytest.approx(np.median(pdist(x)), 1e-6)
    logs = gm.kde_logpdf(others, large, weights=w)
    np.testing.assert_allclose(logs, gm.kde_logpdf(y, x, weights=w) - 2 * np.log(scale), rtol=1e-6)


def test_scaling_the_data_in_other_libraries():
    x = draw(2)[0]
    traced = jax.jit(gm.median_distance)
    for scale in (1e-25, 1, 1e25):
        scaled = (x * scale).astype(np.float32)
        medians = traced(scaled), gm.median_distance(require_torch().asarray(scaled))
        assert [float(m) / scale for m in medians] == pytest.approx([np.median(pdist(x))] * 2)
