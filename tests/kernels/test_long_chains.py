"""Sums and products of hundreds of kernels."""

import copy
import functools
import math
import operator
import pickle

import jax
import numpy as np
import pytest

import gramian as gm
from gramian._engines.host.compiled import jit
from tests import oracle
from tests.engine_fixtures import host, require_torch

X = np.random.default_rng(0).random((24, 2))
R2, V = oracle.sqdist(X, X).astype(float), np.cos(np.arange(24))


def mixture(weights, lengthscales):
    return sum(w * gm.RBF(lengthscale=s) for w, s in zip(weights, lengthscales, strict=True))


def terms(lengthscales):
    return np.exp(-R2 / (2 * lengthscales[:, None, None] ** 2))


@pytest.mark.parametrize("join", [operator.add, operator.mul, lambda a, b: b + a])
def test_a_long_chain_is_a_kernel_like_any_other(join):
    lengthscales = np.linspace(30, 60, 600)
    kernel = functools.reduce(join, [gm.RBF(lengthscale=s) for s in lengthscales])
    found = list(kernel.parameters.values())
    assert found in (lengthscales.tolist(), lengthscales[::-1].tolist())
    assert repr(kernel).count("RBF") == 600
    assert kernel.replace(**{"599__lengthscale": 1}).parameters["599__lengthscale"] == 1
    assert {pickle.loads(pickle.dumps(kernel)), copy.deepcopy(kernel)} == {kernel}
    assert jax.tree.leaves(kernel) == found
    exact = functools.reduce(join, terms(lengthscales))
    np.testing.assert_allclose(kernel.lazy(X).logsumexp(), np.log(exact.sum(1)), 1e-12)


def test_a_running_mean_of_kernels():
    lengthscales, weights = np.linspace(1, 2, 600), 0.9 ** np.arange(600.0)[::-1]
    kernel = functools.reduce(lambda k, s: 0.9 * k + gm.RBF(lengthscale=s), lengthscales, 0)
    assert {pickle.loads(pickle.dumps(kernel)), copy.deepcopy(kernel)} == {kernel}
    exact = np.tensordot(weights, terms(lengthscales), 1)
    np.testing.assert_allclose(kernel.lazy(X, backend="numpy") @ V, exact @ V, 1e-11)


def test_nesting_that_cannot_be_multiplied_out_is_refused():
    with pytest.raises(ValueError, match=r"nested \d+ deep.*multiply it out"):
        functools.reduce(lambda k, _: k * gm.Linear() + 1, range(600), gm.Linear())


def test_a_short_chain_keeps_its_brackets():
    a, b, c = (gm.RBF(lengthscale=s) for s in (1, 2, 3))
    assert (a + b + c + a).left == a + b + c


WEIGHTS, LENGTHSCALES = np.linspace(1, 2, 40), np.geomspace(0.3, 3, 40)
EXACT = np.tensordot(WEIGHTS, terms(LENGTHSCALES), 1)


@pytest.mark.parametrize("backend", [None, "numpy", "jax"])
def test_a_long_sum_runs_in_parts(backend):
    kernel = (2 * gm.Linear() * mixture(WEIGHTS, LENGTHSCALES)).on([1, 0])
    matrix, exact = kernel.lazy(X, backend=backend), 2 * (X @ X.T) * EXACT
    assert "a long sum, in 5 parts" in matrix.plan.notes
    np.testing.assert_allclose(host(matrix.to_dense()), exact, 1e-12)
    np.testing.assert_allclose(host(matrix @ V), exact @ V, 1e-11)


def test_the_parts_share_their_code(monkeypatch):
    compiled, make = [], jit.Routine
    monkeypatch.setattr(jit, "Routine", lambda *given: compiled.append(1) or make(*given))
    lengthscales = np.linspace(1, 2, 200)
    product = mixture(np.ones(200), lengthscales).lazy(X, backend="compiled") @ V
    np.testing.assert_allclose(product, terms(lengthscales).sum(0) @ V, 1e-11)
    assert len(compiled) <= 3


def test_gradients_of_a_long_sum():
    torch = require_torch()
    scale, x, lengthscales = inputs = [
        torch.tensor(value, requires_grad=True) for value in (np.float64(3), X, LENGTHSCALES)
    ]
    matrix = (scale * mixture(WEIGHTS, lengthscales)).lazy(x, X)
    assert any("gradients: compiled" in note for note in matrix.plan.notes)
    found = torch.autograd.grad(matrix.sum(), inputs)
    slopes = 3 * terms(LENGTHSCALES) * (WEIGHTS / LENGTHSCALES**2)[:, None, None]
    expected = (
        math.fsum(EXACT.ravel()),
        np.einsum("ij,ijd->id", slopes.sum(0), X - X[:, None]),
        (slopes * R2).sum((1, 2)) / LENGTHSCALES,
    )
    for gradient, exact in zip(found, expected, strict=True):
        np.testing.assert_allclose(gradient, exact, 1e-11)
