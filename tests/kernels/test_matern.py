"""Matérn kernels of any ν."""

import functools

import jax
import numpy as np
import pytest

import gramian as gm
from gramian.testing import check_kernel
from tests import datasets, oracle
from tests.engine_fixtures import host, optional, require_torch

pytestmark = pytest.mark.one_xla_form

SQUARES = np.float32([1e-28, 1e-12, 1e-5, *np.geomspace(2e-3, 150, 14), 3e3, 1e8, 1e30])
# Each side of every change of method, whole numbers and their neighbours, and both ends.
ORDERS = 1e-4, 0.14, 0.16, 0.8, 1, 1 + 1e-9, 1.16, 1.9, 3.5, 6.9, 7.1, 15.8, 16.2, 50.3


@functools.cache
def exact(nu):
    """log k and its slope in r², at `SQUARES`."""
    mpmath = optional("mpmath")
    with mpmath.workdps(20):
        nu, rows = mpmath.mpf(nu), []
        for s in (mpmath.sqrt(2 * nu * float(r2)) for r2 in SQUARES):
            own, lower = mpmath.besselk(nu, s), mpmath.besselk(nu - 1, s)
            log = mpmath.log(2 * (s / 2) ** nu * own / mpmath.gamma(nu))
            rows.append([log, -nu / s * lower / own])
    return np.array(rows, float).T


@pytest.mark.parametrize("nu", ORDERS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_profile_from_tiny_distances_to_the_far_tail(nu, dtype):
    kernel, r2, (logs, rates) = gm.Matern(nu=nu), SQUARES.astype(dtype), exact(nu)
    tolerance, values = oracle.TOLERANCE[r2.dtype], np.exp(logs)
    relative = tolerance * (1 - logs) * values + 1e3 * np.finfo(dtype).tiny
    oracle.assert_within(kernel.profile(r2, np), values, np.minimum(relative, tolerance / 4))
    oracle.assert_within(kernel.log_profile(r2, np), logs, tolerance * (1 - logs))
    oracle.assert_within(kernel.profile_derivative(r2, np), rates * values, -3 * rates * relative)
    assert kernel.profile(0 * r2, np).tolist() == [1] * len(r2)


def test_the_largest_nu_is_the_rbf_kernel_and_its_first_correction():
    r2 = np.float64([0.1, 1, 3])
    expected = np.exp(-r2 / 2) * (1 + (r2**2 / 8 - r2 / 2) / 1e6)
    oracle.assert_within(gm.Matern(nu=1e6).profile(r2, np), expected, 1e-11)


@pytest.mark.parametrize(("nu", "dtype"), [(0.3, np.float32), (2, np.float64), (9.5, np.float32)])
def test_every_engine(engine, nu, dtype):
    x = datasets.points("duplicates", 21, 1, 3, dtype)[0] / 4
    kernel, expected = gm.Matern(nu=nu, lengthscale=0.7), oracle.matern(x, x, nu, 0.7)
    matrix = engine.dense(kernel, x)
    oracle.assert_entries(matrix, expected)
    assert (matrix.diagonal() == 1).all()
    far = engine.lazy(kernel, x[:1], x[:1] + 1e4).logsumexp()
    s = np.sqrt(2 * nu * oracle.sqdist(x[:1], x[:1] + 1e4, 0.7))
    assert host(far) == pytest.approx(float(-s[0, 0]), rel=1e-3)


def gradients_by_jax(function, *arguments):
    with jax.enable_x64():
        return jax.jit(jax.grad(function, (0, 1)))(*arguments)


def gradients_by_torch(function, *arguments):
    torch = require_torch()
    tensors = [torch.tensor(argument, requires_grad=True) for argument in arguments]
    return torch.autograd.grad(function(*tensors), tensors)


@pytest.mark.parametrize("gradients", [gradients_by_jax, gradients_by_torch])
@pytest.mark.parametrize("nu", [0.8, 1, 16.2])
def test_gradients_in_the_points_and_the_lengthscale(gradients, nu):
    """Of a sum and of a logsumexp, from one point to others: the first of them is itself."""
    logs, rates = (np.r_[0, each[:-3]] for each in exact(nu))
    y = np.sqrt(np.r_[0, SQUARES[:-3]], dtype=float)[:, None] * 2

    def total(x, lengthscale):
        matrix = gm.Matern(nu=nu, lengthscale=lengthscale).lazy(x, y)
        return matrix.sum() + matrix.logsumexp()[0]

    slopes = np.exp(logs) * rates * (1 + 1 / np.exp(logs).sum())
    by_point, by_lengthscale = gradients(total, y[:1], np.float64(2))
    assert float(by_point[0, 0]) == pytest.approx(-slopes @ y[:, 0] / 2, rel=1e-11)
    assert float(by_lengthscale) == pytest.approx(-slopes @ y[:, 0] ** 2 / 4, rel=1e-11)


def test_the_curvature_at_coincident_points():
    def value(x):
        return gm.Matern(nu=1.8)(x[None], np.zeros((1, 1), np.float32))[0, 0]

    assert jax.jit(jax.hessian(value))(np.zeros(1, np.float32)) == pytest.approx(-1.8 / 0.8)


def test_it_keeps_the_contract_of_a_kernel():
    check_kernel(gm.Matern(nu=0.8), backends=(None,))
