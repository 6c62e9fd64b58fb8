"""Lowers kernels for CUDA, which needs no GPU and checks layouts, operations and shared memory."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gramian as gm
from gramian._core.formula import Formula
from gramian._core.reductions import Dense, LogSumExp, Product
from gramian._engines.jax import fused
from tests.engines.jax.fused import jobs

pytestmark = jobs.needs_mosaic

RBF = gm.RBF(lengthscale=1.0)


class EveryOperation(gm.Radial):
    power: float

    def profile(self, r2, xp):
        smooth = xp.log1p(r2) + xp.expm1(-r2) + xp.sin(r2) + xp.cos(r2) + xp.tanh(r2)
        powers = (1 + r2) ** self.power + r2**-2 + jax.lax.rsqrt(r2) + xp.sqrt(r2)
        outside = ~((r2 >= 1) & (r2 <= 2)) | (self.power > 0)
        return xp.where(outside, xp.clip(smooth, 0, r2), xp.sign(powers) * (r2 != 1) / r2)


def assert_lowers(function, *arguments):
    shapes = [jax.ShapeDtypeStruct(a, np.float32) if type(a) is tuple else a for a in arguments]
    lowered = jax.jit(function).trace(*shapes).lower(lowering_platforms=("cuda",))
    assert "mosaic_gpu" in lowered.as_text()


@pytest.fixture(autouse=True)
def obstacles_of_a_hopper(monkeypatch):
    monkeypatch.setattr(fused.support, "device_obstacle", lambda device: None)


@pytest.mark.parametrize(
    ("kernel", "reduction", "n", "m", "d", "r"),
    [
        (RBF, Product(), 10**6, 10**6, 3, 1),
        (RBF, Product(), 1, 10**8, 16, 4),
        (RBF, Product(), 5000, 5000, 6, 2),
        (RBF, Product(), 5000, 5000, 3, 16),
        (RBF, Product(), 5000, 5000, 128, 500),
        (RBF * gm.Linear(), Product(), 5000, 5000, 32, 1),
        (RBF + gm.Laplacian(gamma=1.0), LogSumExp(), 5000, 5000, 90, None),
        (RBF, Dense(), 46341, None, 64, None),
        (RBF, Dense(), 100, 64, 1, None),
        (gm.Matern(nu=0.8) + gm.Matern(nu=1.1) + gm.Matern(nu=9), Product(), 5000, 5000, 3, 1),
        (EveryOperation(power=0.3) + gm.Chi2(), Dense(), 4096, 4096, 2, None),
    ],
)
def test_reductions(kernel, reduction, n, m, d, r):
    skipped = None if isinstance(reduction, Dense) else 0
    run = jobs.traceable(reduction, fusion="always", skipped=skipped)
    assert_lowers(run, kernel, (n, d), m and (m, d), r and (m, r))


@pytest.mark.parametrize(("d", "r"), [(3, 1), (40, 2), (100, 1)])
def test_gradients_in_x64_mode(d, r):
    def run(lengthscale, x, v):
        job = jobs.job(gm.RBF(lengthscale=lengthscale), x, operand=v, fusion="always")
        formula = Formula(job.kernel)
        slopes = jax.grad(lambda tiles: formula.values(tiles, jnp))
        return fused.gradient_pass(job, formula, v, slopes, product=True)

    with jax.enable_x64(True):
        assert_lowers(run, (), (5000, d), (5000, r))


def test_visits_under_vmap():
    def run(x, v):
        visits = fused.Visits(np.zeros((4, 3), np.int32), np.ones(4, np.int32), 256)
        return jobs.traceable(fusion="always", visits=visits)(RBF, x, None, v)

    assert_lowers(jax.vmap(run, (0, None)), (3, 1000, 8), (1000, 1))
