"""processes.pickle was written by commit 4e8d4e1, before trends, bounds and several targets."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from tests.methods.gaussian.cases import posterior
from tests.pickles.kinds import TARGETS, X, Y
from tests.pickles.test_pickles import rbf


@pytest.fixture(scope="module")
def opened():
    return pickle.loads(Path(__file__).with_name("processes.pickle").read_bytes())


@pytest.mark.parametrize(
    ("name", "noise", "mean"), [("process", 0.1, 3), ("per row", np.linspace(0.1, 0.2, 12), 0)]
)
def test_processes(opened, name, noise, mean):
    likelihood, *moments = posterior(X, TARGETS + mean, Y, noise, mean, rbf)
    value, error = opened[name].log_likelihood(return_error=True)
    assert abs(value - likelihood) < 4 * error + 1e-9
    for found, wanted in zip(opened[name].predict(Y, covariance=True), moments, strict=True):
        assert_allclose(found, wanted, atol=1e-8)


def test_estimators(opened):
    y = 5 * TARGETS + 3
    _, means, covariance = posterior(X, (y - y.mean()) / y.std(), Y, 0.1, kernel=rbf)
    wanted = y.mean() + y.std() * means, y.std() * np.sqrt(covariance.diagonal())
    for model in opened["estimator"], clone(opened["estimator"]).fit(X, y):
        assert_allclose(model.predict(Y, return_std=True), wanted)
    assert opened["unfitted"].fit(X, TARGETS).score(X, TARGETS) > 0.99
