"""Tensors and JAX arrays are not checked, so a bad value must make NaN of all that it touches."""

import array_api_strict
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gramian as gm
from gramian.pairwise import euclidean_distances
from tests import oracle
from tests.engine_fixtures import host, require_compiler, require_torch

GOOD = np.float32([[0, 1], [1, 3], [2, 0], [4, 4]])
IS_SECOND = np.arange(4) == 1


class Bump(gm.Radial):
    decreasing = True

    def profile(self, r2, xp):
        return xp.where(r2 < 100, 1 - r2 / 200, xp.full_like(r2, 0.5))


def spoilt(value):
    points = GOOD.copy()
    points[1, 0] = value
    return points


@pytest.fixture(params=["jax", "jit", "torch", "array_api_strict"])
def call(request):
    """Runs a function of arrays in one library, and gives NumPy's."""
    name = request.param
    xp = jnp if name in ("jax", "jit") else require_torch() if name == "torch" else __import__(name)

    def call(function, *arrays):
        results = (jax.jit(function) if name == "jit" else function)(*map(xp.asarray, arrays))
        return [host(result) for result in results]

    return call


CASES = {
    "long tail": (
        gm.RationalQuadratic(alpha=0.01),
        np.inf,
        oracle.rational_quadratic(GOOD, GOOD, 0.01),
    ),
    "where": (Bump(), np.nan, 1 - oracle.sqdist(GOOD, GOOD) / 200),
    "counts": (gm.Chi2(), -1.000001, np.exp(-oracle.chi2_statistic(GOOD, GOOD))),
    "saturating": (gm.Sigmoid(gamma=1), -np.inf, np.tanh(oracle.dot(GOOD, GOOD) + 1)),
}


@pytest.mark.parametrize("name", CASES)
def test_a_bad_point_spoils_its_row_and_its_column(call, name):
    kernel, value, exact = CASES[name]
    (matrix,) = call(lambda x: [kernel(x)], spoilt(value))
    expected = np.where(IS_SECOND | IS_SECOND[:, None], np.nan, np.float64(exact))
    np.testing.assert_allclose(matrix, expected, atol=1e-6)


def test_reductions_are_spoilt_by_their_own_row_and_by_any_column(call):
    def reductions(x, y):
        matrix = gm.RBF(lengthscale=2).lazy(x, y)
        distances, indices = gm.knn(x, y, k=1)
        sums = matrix.sum(axis=1), matrix.logsumexp(), matrix.diagonal()
        return *sums, distances[:, 0], indices

    exact = np.float64(oracle.rbf(GOOD, GOOD, 2).sum(axis=1))
    *results, indices = call(reductions, spoilt(np.inf), GOOD)
    for result, right in zip(results, [exact, np.log(exact), 1, 0], strict=True):
        np.testing.assert_allclose(result, np.where(IS_SECOND, np.nan, right), rtol=1e-5)
    assert indices[~IS_SECOND, 0].tolist() == [0, 2, 3]
    assert 0 <= indices[1, 0] < 4
    sums, logs, diagonal, distances, _ = call(reductions, GOOD, spoilt(np.inf))
    assert np.isnan([sums, logs, distances]).all()
    assert (np.isnan(diagonal) == IS_SECOND).all()


def test_a_bad_point_spoils_only_its_own_member(call):
    def both(y):
        matrix = Bump().lazy(GOOD, y)
        return matrix.to_dense(), matrix.topk(2)[0]

    dense, best = call(both, np.stack([GOOD, spoilt(np.nan)]))
    assert (np.isnan(dense) == np.array([[[False]], [[True]]]) & IS_SECOND).all()
    assert (np.isnan(best) == np.array([[[False]], [[True]]])).all()


def test_only_the_features_of_counts_may_not_be_negative(call):
    kernel = gm.Chi2().on([1]) * gm.RBF(lengthscale=9).on([0])
    (sums,) = call(lambda x: [kernel.lazy(x, GOOD).sum(axis=1)], np.int32([[-1, 1], [1, -1]]))
    assert np.isnan(sums).tolist() == [False, True]


def test_a_bad_value_spoils_its_column_of_an_average(call):
    (means,) = call(lambda v: [gm.RBF(lengthscale=2).lazy(GOOD).average(v)], spoilt(np.inf))
    assert (np.isnan(means) == [True, False]).all()


def test_a_median_with_a_bad_row(call):
    assert np.isnan(call(lambda x: [gm.median_distance(x)], spoilt(np.nan))[0])


METHODS = {
    "mmd2": lambda x: gm.mmd2(gm.RBF(lengthscale=1), x, GOOD),
    "mmd2 of a batch": lambda x: gm.mmd2(gm.RBF(lengthscale=1), x[None], GOOD)[0],
    "kde_logpdf": lambda x: gm.kde_logpdf(x, GOOD)[1],
    "distances": lambda x: euclidean_distances(x, GOOD)[1, 0],
    "exact features": lambda x: gm.Polynomial(degree=2).features(x)[1],
    "Fourier features": lambda x: gm.RandomFourier(gm.RBF(lengthscale=1), 4)(x)[1],
    "Nystroem": lambda x: gm.Nystroem(gm.RBF(lengthscale=1), GOOD)(x)[1],
    "prediction": lambda x: gm.GaussianProcess(Bump(), GOOD, GOOD[:, 0], noise=1).predict(x)[0][1],
}


@pytest.mark.parametrize("name", METHODS)
def test_an_infinite_coordinate_in_a_method(name):
    assert METHODS[name](require_torch().asarray(spoilt(np.inf))).isnan().all()


def test_gradients_are_spoilt_too():
    torch = require_torch()
    x, width = torch.tensor(spoilt(np.inf), requires_grad=True), torch.ones((), requires_grad=True)
    gm.RBF(lengthscale=width).lazy(x, GOOD).sum().backward()
    assert width.grad.isnan()
    assert x.grad.isnan().all(dim=1).tolist() == IS_SECOND.tolist()


def test_a_tensor_that_turns_bad_after_the_matrix_was_made():
    x = require_torch().asarray(GOOD.copy())
    matrix = gm.RBF(lengthscale=1).lazy(x, GOOD)
    assert not matrix.sum(axis=1).isnan().any()
    x[1, 0] = np.inf
    assert matrix.sum(axis=1).isnan().tolist() == IS_SECOND.tolist()


BUILT_IN = [
    *(gm.Matern(nu=nu) for nu in (0.5, 0.8, 2.5, 70)),
    gm.RationalQuadratic(alpha=1e-5),
    gm.Periodic(period=3),
    gm.Laplacian(gamma=1),
    gm.Energy(),
    gm.Cosine(),
    gm.Polynomial(degree=2),
    gm.Constant(),
]


@pytest.mark.parametrize("kernel", BUILT_IN, ids=repr)
@pytest.mark.parametrize("backend", ["compiled", "numpy"])
def test_every_built_in_profile_passes_nan_on(kernel, backend):
    if backend == "compiled":
        require_compiler()
    matrix = kernel(array_api_strict.asarray(spoilt(np.inf)), GOOD, backend=backend)
    assert (np.isnan(host(matrix)) == IS_SECOND[:, None]).all()
