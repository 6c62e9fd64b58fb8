"""Solves, determinants and regressions with a tolerance, against dense linear algebra."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import gramian as gm
from gramian._core.options import overridden
from gramian._methods.solver import tolerance
from gramian.sklearn import GaussianProcessRegressor, KernelRidge

RANDOM = np.random.default_rng(0)
X, NEW = RANDOM.standard_normal((1500, 2)), RANDOM.standard_normal((300, 2))
Y = np.sin(3 * X[:, 0]) + 0.1 * RANDOM.standard_normal(len(X))
KERNEL = gm.RBF(lengthscale=0.5)
ITERATING = {"tolerance": 0.05, "max_memory": "16MB"}


def dense(x, ridge=0.0):
    return np.exp(-2 * cdist(x, X, "sqeuclidean")) + ridge * np.eye(len(x), len(X))


@pytest.fixture(autouse=True)
def _approximated():
    with overridden(approximation="grid"):
        yield


@pytest.mark.parametrize(("ridge", "rtol"), [(1.0, 1e-3), (0.1, 1e-8), (1e-4, 1e-6)])
def test_solve_reports_the_residual_of_the_exact_system(ridge, rtol):
    matrix = KERNEL.lazy(X, tolerance=0.05)
    assert matrix.plan.engine == "grid"
    solution, info = gm.solve(matrix, Y, ridge, rtol=rtol, rank=200)
    true = np.linalg.norm(Y - dense(X, ridge) @ solution) / np.linalg.norm(Y)
    assert info.residual <= rtol
    assert true == pytest.approx(info.residual, abs=0.05 * rtol)


def test_where_exact_products_would_take_too_long_the_error_names_the_tolerance(monkeypatch):
    monkeypatch.setattr(tolerance, "_MOST_EXACT_ENTRIES", 1e6)
    monkeypatch.setattr("gramian._engines.drivers.approximating.summation._LEAST_TOLERANCE", 1e-3)
    with pytest.raises(gm.ConvergenceError, match=r"tolerance=0\.05, which limits") as caught:
        gm.solve(KERNEL.lazy(X, tolerance=0.05), Y, 0.1, rtol=1e-9, rank=200)
    true = np.linalg.norm(Y - dense(X, 0.1) @ caught.value.solution) / np.linalg.norm(Y)
    assert true / 2 < caught.value.info.residual < 2 * true


def test_a_loose_tolerance_does_not_spoil_a_process():
    noise = 1e-3
    system, cross = dense(X, noise), dense(NEW)
    solved, (_, logdet) = np.linalg.solve(system, np.c_[Y, cross.T]), np.linalg.slogdet(system)
    gp = gm.GaussianProcess(KERNEL, X, Y, noise, rank=250, tolerance=0.05)
    likelihood = -(Y @ solved[:, 0] + logdet + len(X) * np.log(2 * np.pi)) / 2
    assert abs(gp.log_likelihood() - likelihood) < 2e-3 * len(X)
    mean, variance = gp.predict(NEW[:20])
    np.testing.assert_allclose(variance, 1 - (cross * solved[:, 1:].T).sum(1)[:20], rtol=0.01)
    np.testing.assert_allclose(mean, cross[:20] @ solved[:, 0], atol=0.1)
    assert np.median(gp.sample(NEW[:20], 400).var(0) / variance) == pytest.approx(1, abs=0.1)


def test_logdet():
    value, error = gm.logdet(KERNEL.lazy(X, **ITERATING), ridge=0.01)
    assert error > 0
    assert abs(value - np.linalg.slogdet(dense(X, 0.01))[1]) < 4 * error + 1e-4 * len(X)


@pytest.mark.parametrize(
    "estimator",
    [
        KernelRidge(1e-6, kernel=KERNEL, tolerance=1e-3),
        GaussianProcessRegressor(KERNEL, noise=1e-6, optimize=False, tolerance=1e-3),
    ],
    ids=["ridge", "process"],
)
def test_predictions_keep_the_tolerance_where_their_terms_cancel(estimator):
    expected = dense(NEW) @ np.linalg.solve(dense(X, 1e-6), Y)
    errors = estimator.fit(X, Y).predict(NEW) - expected
    assert np.linalg.norm(errors) < 2e-3 * np.linalg.norm(expected)


def test_a_tolerance_never_makes_a_variance_too_small():
    def wide(x):
        return np.exp(-cdist(x, X, "sqeuclidean") / 18)

    cross = wide(NEW[:5])
    exact = 1 - np.sum(cross.T * np.linalg.solve(wide(X) + 0.01 * np.eye(len(X)), cross.T), axis=0)
    gp = gm.GaussianProcess(gm.RBF(lengthscale=3), X, X[:, 0], 0.01, rank=400, tolerance=0.05)
    ratios = gp.predict(NEW[:5])[1] / exact
    assert 1 <= ratios.min() <= ratios.max() <= 1.01


def test_without_a_tolerance_steps_are_approximated_and_the_residual_is_exact(monkeypatch):
    engines, multiply = [], gm.KernelMatrix.__matmul__

    def recorded(matrix, vectors):
        engines.append(matrix.plan.engine)
        return multiply(matrix, vectors)

    monkeypatch.setattr(gm.KernelMatrix, "__matmul__", recorded)
    solution, info = gm.solve(KERNEL.lazy(X), Y, 0.1, rank=100)
    assert engines.count("grid") >= info.iterations > 0
    true = np.linalg.norm(Y - dense(X, 0.1) @ solution) / np.linalg.norm(Y)
    assert info.residual == pytest.approx(true, abs=1e-12)
