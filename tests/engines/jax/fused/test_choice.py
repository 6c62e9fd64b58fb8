import subprocess
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import gramian as gm
from gramian._core.formula import Formula
from gramian._core.reductions import Dense, Product, TopK
from gramian._engines.jax import fused
from tests.engines.jax.fused import jobs

H100 = SimpleNamespace(platform="gpu", compute_capability="9.0", device_kind="NVIDIA H100")
RBF = gm.RBF(lengthscale=1.0)


class Arctangent(gm.Radial):
    def profile(self, r2, xp):
        return xp.atan(r2)


def request(kernel=RBF, n=4096, m=4096, d=3, r=1, dtype=np.float32, fusion="auto", **settings):
    x, y, v = (np.broadcast_to(dtype(0), shape) for shape in ((n, d), (m, d), (m, r)))
    return jobs.job(kernel, x, y, operand=v, fusion=fusion, **settings)


def test_other_devices_are_named():
    a100 = SimpleNamespace(platform="gpu", compute_capability="8.0", device_kind="NVIDIA A100")
    assert "this is NVIDIA A100" in fused.obstacle(request(), a100)
    assert "is a CPU" in fused.obstacle(request(), jax.devices("cpu")[0])


def test_old_versions_of_jax_are_named():
    reason = fused.obstacle(request(), H100)
    if jax.__version_info__ < (0, 11):
        assert f"JAX {jax.__version__} is too old" in reason
    else:
        assert reason is None


@jobs.needs_mosaic
@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"fusion": "never"}, "XLA engine was asked for"),
        ({"dtype": np.float64}, "this is float64"),
        ({"reduction": TopK(3)}, "only the dense matrix, products"),
        ({"kernel": RBF + Arctangent()}, "uses atan"),
        ({"d": 200}, "faster above 128 features"),
        ({"d": 784, "fusion": "always"}, "at most 256 features"),
        ({"m": 2**30 + 1}, "points a side"),
        ({"reduction": Dense(), "m": 4097}, "multiple of 4"),
        ({"max_memory": 100_000}, "more than max_memory"),
        ({"kernel": sum(gm.RBF(lengthscale=[1, 2, i]) for i in range(1, 6))}, "this kernel has 5"),
    ],
)
def test_obstacles(settings, reason):
    assert reason in fused.obstacle(request(**settings), H100)


@jobs.needs_mosaic
@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"r": 17}, "up to 16 columns"),
        ({"kernel": gm.Laplacian(gamma=1.0)}, "Euclidean"),
        ({"kernel": gm.RBF(lengthscale=np.ones(40)), "d": 40}, "41 sums"),
        ({"d": 20, "formulation": "cdist"}, "at most 16 features"),
        ({"reduction": Dense()}, "gradients of products"),
    ],
)
def test_gradient_obstacles(settings, reason):
    job = request(**settings)
    assert reason in fused.gradient_obstacle(job, H100, Formula(job.kernel), lambda tiles: tiles)


@pytest.mark.parametrize(
    ("settings", "formulation"),
    [
        ({"d": 3}, "cdist"),
        ({"d": 16}, "expansion"),
        ({"d": 16, "formulation": "cdist"}, "cdist"),
        ({"d": 3, "formulation": "expansion"}, "expansion"),
        ({"d": 64, "kernel": gm.Laplacian(gamma=1.0)}, "cdist"),
    ],
)
def test_the_plan_names_the_formulation(settings, formulation):
    plan = fused.plan(request(**settings), H100)
    assert (plan.engine, plan.formulation) == ("fused", formulation)


def test_few_rows_split_their_columns_and_many_rows_stay_small():
    (note,) = fused.plan(request(n=1, m=10**8, reduction=Product()), H100).notes
    assert int(note.split()[-2]) > 1000
    assert fused.plan(request(n=10**6, m=10**6), H100).memory < 10**8


def test_importing_the_engine_does_not_import_pallas():
    code = (
        "import sys, gramian._engines.jax.fused; sys.exit('jax.experimental.pallas' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], timeout=120).returncode == 0
