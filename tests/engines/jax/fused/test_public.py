"""The public interface, driven through the fused kernels."""

import importlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gramian as gm
from gramian._core.options import overridden
from gramian._engines.jax import fused
from tests import datasets, oracle
from tests.engines.jax.fused import jobs

pytestmark = jobs.needs_mosaic


@pytest.fixture
def launches(monkeypatch):
    """The names of the fused entry points that get traced."""
    names = []

    def record(name, function):
        return lambda *args, **kwargs: names.append(name) or function(*args, **kwargs)

    for name in ("run", "gradient_pass"):
        monkeypatch.setattr(fused, name, record(name, getattr(fused, name)))
    with overridden(fusion=jobs.FUSION):
        yield names


def test_a_new_lengthscale_traces_nothing(launches):
    # The interpreter would import this while tracing, and the import changes JAX's cache keys.
    importlib.import_module("jax.experimental.pallas.fuser")
    x, y = map(jnp.asarray, datasets.points("offset", 37, 50, 11, np.float32))
    v, traced = jobs.normal(50), []
    for lengthscale in (0.8, 2.5):
        matrix = gm.RBF(lengthscale=lengthscale).lazy(x, y)
        oracle.assert_product(matrix @ v, oracle.rbf(x, y, lengthscale), v)
        traced.append(len(launches))
    assert traced == [1, 1]
    assert matrix.plan.engine == "fused"


def test_dense_and_logsumexp_of_host_arrays(launches):
    x, _ = datasets.points("wide", 45, 1, 2, np.float32)
    matrix = gm.Periodic(period=0.3).lazy(x, backend="jax")
    exact = oracle.periodic(x, x, 0.3)
    oracle.assert_entries(matrix.to_dense(), exact)
    np.fill_diagonal(logs := np.log(exact), -np.inf)
    oracle.assert_logsumexp(matrix.logsumexp(skip_diagonal=True), logs)
    assert launches == ["run", "run"]


def test_gradients_at_coincident_points(launches):
    y = jnp.float32([[0], [1]])

    def total(x, lengthscale):
        return gm.Matern(nu=1.5, lengthscale=lengthscale).lazy(x, y).sum()

    by_points, by_lengthscale = jax.jit(jax.grad(total, (0, 1)))(y, jnp.float32(1))
    np.testing.assert_allclose(by_points[:, 0], [0.53076362, -0.53076362], rtol=1e-5)
    np.testing.assert_allclose(by_lengthscale, 1.06152724, rtol=1e-5)
    assert "gradient_pass" in launches


@jobs.needs_register_operands
def test_the_gradient_in_everything_on_tensor_cores(launches):
    x, y = datasets.points("normal", 30, 128, 9, np.float32)
    u, v = jobs.normal(30), jobs.normal(128, seed=2)

    def form(x, y, v, factor, lengthscale):
        return u @ ((factor * gm.RBF(lengthscale=lengthscale)).lazy(x, y) @ v)

    result = jax.jit(jax.grad(form, range(5)))(x, y, v, jnp.float32(3), jnp.float32(0.5))
    values = oracle.rbf(x, y, 0.5)
    terms = 3 * u[:, None] * values * v
    pulls = terms[..., None] * (np.longdouble(x)[:, None] - y) / 0.25
    by_lengthscale = (terms * oracle.sqdist(x, y)).sum() / 0.125
    exact = -pulls.sum(1), pulls.sum(0), 3 * u @ values, terms.sum() / 3, by_lengthscale
    for got, expected in zip(result, exact, strict=True):
        oracle.assert_within(got, expected, 1e-4 * np.abs(expected).max())
    assert launches.count("gradient_pass") == 2


def test_a_matern_kernel_of_any_order_fuses_with_its_gradient(launches):
    x, y = datasets.points("duplicates", 20, 30, 2, np.float32)

    def total(lengthscale):
        return gm.Matern(nu=0.8, lengthscale=lengthscale).lazy(x, y).sum()

    value, slope = jax.jit(jax.value_and_grad(total))(jnp.float32(2))
    below, at, above = (oracle.matern(x, y, 0.8, 2 + step).sum() for step in (-1e-4, 0, 1e-4))
    np.testing.assert_allclose([value, slope], np.float64([at, (above - below) / 2e-4]), 1e-5)
    assert "gradient_pass" in launches


def test_selections_constants_and_powers_fuse(launches):
    x, y = np.split(np.random.default_rng(0).random((80, 3), np.float32), [37])
    kernel = (gm.RBF(lengthscale=0.8).on([2, 0]) * gm.Periodic(period=0.7).on([1]) + 0.5) ** 2
    space = oracle.rbf(x[:, ::2], y[:, ::2], 0.8)
    exact = (space * oracle.periodic(x[:, 1:2], y[:, 1:2], 0.7) + 0.5) ** 2
    v = jobs.normal(43)
    oracle.assert_product(kernel.lazy(jnp.asarray(x), jnp.asarray(y)) @ v, exact, v)
    assert launches == ["run"]
