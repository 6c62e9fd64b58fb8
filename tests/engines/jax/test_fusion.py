"""What a Hopper GPU would be given to run, read from programs lowered on any machine."""

import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import gramian as gm
from gramian._engines.jax import devices
from gramian._engines.jax.fused.support import software_obstacle

pytestmark = pytest.mark.skipif(software_obstacle() is not None, reason=str(software_obstacle()))

KERNEL = gm.RBF(lengthscale=1)
POINTS, VECTOR = (jax.ShapeDtypeStruct(shape, np.float32) for shape in [(4096, 2), (4096,)])


class Hopper:
    platform, compute_capability = "gpu", "9.0"

    def memory_stats(self):
        return {"bytes_limit": 60 << 30, "bytes_in_use": 0}


@pytest.fixture(autouse=True)
def hopper(monkeypatch):
    monkeypatch.setattr(devices, "device_for", lambda job, device=Hopper(): device)  # noqa: B008


def fused_passes(traced, platform):
    return traced.lower(lowering_platforms=(platform,)).as_text().count("custom_call @mosaic")


def test_value_and_gradient_take_three_fused_passes_and_none_on_a_cpu():
    function = jax.value_and_grad(lambda k, x, y, v: v @ (k.lazy(x, y) @ v), (0, 1, 2, 3))
    traced = jax.jit(function).trace(KERNEL, POINTS, POINTS, VECTOR)
    assert (fused_passes(traced, "cuda"), fused_passes(traced, "cpu")) == (3, 0)


@pytest.mark.parametrize("kind", [jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit])
def test_the_gradient_of_sharded_rows_fuses_too(kind):
    mesh = jax.make_mesh((2,), ("rows",), (kind,), devices=jax.devices("cpu"))
    rows = POINTS.update(sharding=jax.NamedSharding(mesh, P("rows")))
    kernel = 2.0 * gm.Matern(nu=2.5) + gm.RationalQuadratic(alpha=1)
    function = jax.value_and_grad(lambda k, x: k.lazy(x).sum(skip_diagonal=True), (0, 1))
    with jax.set_mesh(mesh):
        assert fused_passes(jax.jit(function).trace(kernel, rows), "cuda") == 3


def test_the_plan_names_the_engine():
    def plans(x):
        assert KERNEL.lazy(x).plan.engine == "fused"
        assert "float32" in KERNEL.lazy(x, np.ones((2, 2))).plan.notes[0]

    jax.eval_shape(plans, POINTS)


@pytest.mark.parametrize("checked", [False, True])
def test_inside_a_callers_own_shard_map(checked):
    mesh = jax.make_mesh((2,), ("rows",), (jax.sharding.AxisType.Auto,), devices=jax.devices("cpu"))
    sums = jax.shard_map(
        lambda x: KERNEL.lazy(x).sum(axis=1),
        mesh=mesh,
        in_specs=P("rows"),
        out_specs=P("rows"),
        check_vma=checked,
    )
    assert fused_passes(jax.jit(sums).trace(POINTS), "cuda") == (not checked)
