from unittest import mock

import numpy as np
import pytest
import scipy.sparse
import scipy.stats

import gramian as gm
from tests.methods.gaussian.cases import ITERATIVE, KERNEL, NOISE, X, dense

DENSE = dense(X, X)


def exact(ridge):
    return np.linalg.slogdet(DENSE + ridge * np.eye(len(X)))[1]


@pytest.mark.parametrize("ridge", [NOISE, np.linspace(0.01, 1, len(X))], ids=["scalar", "per-row"])
def test_it_is_exact_where_the_matrix_fits_and_close_elsewhere(ridge):
    assert gm.logdet(KERNEL.lazy(X), ridge) == (pytest.approx(exact(ridge), rel=1e-11), 0)
    value, error = gm.logdet(KERNEL.lazy(X, **ITERATIVE), ridge)
    assert 0 < error <= 1e-3 * len(X)
    assert abs(value - exact(ridge)) < 4 * error


@pytest.mark.parametrize(
    ("ridge", "memory"), [(2.0, "5MB"), (0.5, "5MB")], ids=["one round", "more"]
)
def test_the_stated_error_is_the_real_scatter(ridge, memory):
    matrix = KERNEL.lazy(X, max_memory=memory)
    values, errors = np.transpose([gm.logdet(matrix, ridge, seed=seed) for seed in range(30)])
    scores = (values - exact(ridge)) / errors
    assert errors.max() <= 1e-3 * len(X)
    assert abs(scores.mean()) < 3 / np.sqrt(len(scores))
    assert 0.7 < scores.std() < 1.4
    assert gm.logdet(matrix, ridge, seed=7) == (values[7], errors[7])


def counting_products():
    multiply = gm.KernelMatrix.__matmul__
    return mock.patch.object(gm.KernelMatrix, "__matmul__", autospec=True, side_effect=multiply)


def test_few_rows_take_no_more_probes_than_the_exact_value():
    x, covariance = X[:30], DENSE[:30, :30] + 1e-4 * np.eye(30)
    wanted = scipy.stats.multivariate_normal(cov=covariance).logpdf(x[:, 0])
    with counting_products() as products:
        value, error = gm.GaussianProcess(KERNEL, x, x[:, 0], 1e-4, rank=5).log_likelihood(True)
    assert abs(value - wanted) < error < 1e-4
    assert products.call_count < 400


@pytest.mark.parametrize("nu", [0.5, 2.5], ids=["too many probes", "they stall"])
def test_no_ridge_in_little_memory_fails_soon(nu, monkeypatch):
    monkeypatch.setattr("gramian._methods.gaussian.evidence.MOST_PASSES", 1000)
    matrix = gm.Matern(nu=nu).lazy(X[:250], max_memory="400kB")
    with counting_products() as products, pytest.raises(gm.ConvergenceError, match="max_memory"):
        gm.logdet(matrix)
    assert products.call_count < 1100


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_any_scale(scale):
    value, error = gm.logdet((scale * KERNEL).lazy(X, **ITERATIVE), scale * 0.5)
    assert abs(value - len(X) * np.log(scale) - exact(0.5)) < 4 * error


def test_float32_points_lose_no_digits():
    x = X[:200].astype(np.float32)
    value, error = gm.logdet(KERNEL.lazy(x), 1e-7)
    assert value.dtype == error.dtype == np.float32
    assert value == pytest.approx(np.linalg.slogdet(dense(x, x) + 1e-7 * np.eye(200))[1], rel=2e-7)


def test_the_empty_matrix():
    assert gm.logdet(KERNEL.lazy(X[:0])) == (0, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((DENSE,), "k.lazy"),
        ((KERNEL.lazy(X, X),), "no Y"),
        ((KERNEL.lazy(np.stack([X, X])), 1), "takes no batch axes"),
        ((KERNEL.lazy(X), -1), "ridge must be finite and not negative"),
        ((KERNEL.lazy(scipy.sparse.csr_array(X)), 1), "dense arrays on one device"),
        ((KERNEL.lazy(X[[0, 1, 0]]),), "1 duplicate row.*raise ridge"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gm.logdet(*arguments)
