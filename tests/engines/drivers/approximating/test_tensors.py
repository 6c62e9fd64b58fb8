"""Approximations of CPU tensors, and their gradients, against the exact engine."""

import numpy as np
import pytest

import gramian as gm
from tests.engine_fixtures import require_torch
from tests.engines.drivers.approximating.cases import Triweight, forced

RBF = gm.RBF(lengthscale=0.5)
MANY = np.random.default_rng(0).standard_normal((12_000, 4))
X = MANY[:6000, :2].copy()


@pytest.mark.parametrize(
    ("method", "symmetric", "make"),
    [
        ("grid", False, lambda p: gm.RBF(lengthscale=p[:2])),
        ("grid", True, lambda p: p[2] * gm.RationalQuadratic(lengthscale=2 + p[0], alpha=p[1])),
        ("tree", True, lambda p: gm.Matern(nu=0.5, lengthscale=p[0])),
        ("tree", False, lambda p: gm.Matern(nu=1.5, lengthscale=p[1]).on([1]) + p[2]),
    ],
)
def test_gradients_on_tensors_are_products_too(method, symmetric, make, monkeypatch):
    torch = require_torch()
    arrays = X, X[:5000] + 0.3, MANY[: 6000 if symmetric else 5000, 2:], np.array([0.5, 0.8, 2])
    x, y, v, parameters = inputs = [torch.tensor(a, requires_grad=True) for a in arrays]
    sides, cotangent = (x, None if symmetric else y), torch.tensor(MANY[-6000:, :2])

    def gradients(matrix):
        return torch.autograd.grad(matrix @ v, inputs, cotangent, materialize_grads=True)

    exact = gradients(make(parameters).lazy(*sides))
    monkeypatch.delattr("gramian._engines.host.compiled.gradients.Pass.run")
    found = gradients(forced(method, make(parameters), *sides, tolerance=1e-7))
    for got, expected in zip(found, exact, strict=True):
        assert (got - expected).abs().max() <= 1e-5 * expected.abs().max()


def test_nan_in_a_tensor_spoils_only_its_own_row():
    torch = require_torch()
    x = torch.tensor(X)
    x[5] = torch.nan
    sums = forced("grid", RBF, x, torch.tensor(X)).sum(1)
    assert sums.isnan().nonzero().tolist() == [[5]]


def assert_gradients(method, make, points, tolerance):
    torch = require_torch()
    inputs = x, scale = [torch.tensor(a, requires_grad=True) for a in (points, np.ones(2))]
    v, cotangent = torch.tensor(np.abs(MANY[: len(x), 2:].T))
    exact = torch.autograd.grad(make(scale).lazy(x) @ v, inputs, cotangent)
    matrix = forced(method, make(scale), x, tolerance=tolerance)
    found = torch.autograd.grad(matrix @ v, inputs, cotangent)
    for got, expected in zip(found, exact, strict=True):
        assert (got - expected).abs().max() <= 10 * tolerance * expected.abs().max()


@pytest.mark.parametrize(
    ("make", "tolerance"),
    [
        (lambda p: gm.RBF(lengthscale=p / 2) ** 40, 1e-6),
        (lambda p: Triweight(lengthscale=p / 2), 1e-3),
    ],
)
def test_gradients_of_a_kernel_that_dies_within_its_lengthscale(make, tolerance):
    """A derivative is zero on an axis, and these are zero again a lengthscale from it."""
    assert_gradients("grid", make, 2 * np.random.default_rng(0).random((4000, 2)), tolerance)


@pytest.mark.parametrize("method", ["grid", "tree"])
@pytest.mark.parametrize(("features", "far"), [(1, 3e7), (2, 3e7), (1, 1e30)])
def test_gradients_where_the_data_span_many_lengthscales(method, features, far):
    points = np.vstack([X[:3000, :features], np.full(features, far)])
    assert_gradients(method, lambda p: gm.RBF(lengthscale=p[:features]), points, 1e-6)


def test_an_infinite_value_spoils_only_its_own_column_of_an_average():
    torch = require_torch()
    v = torch.tensor(MANY[:6000, 2:]).clone()
    v[5, 0] = torch.inf
    means = forced("grid", gm.RBF(lengthscale=3.0), torch.tensor(X)).average(v)
    assert means[:, 0].isnan().all()
    assert means[:, 1].isfinite().all()
