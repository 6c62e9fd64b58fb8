"""What a Hopper GPU would be given to run, read from programs lowered on any machine."""

import ast
import math
import re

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


@pytest.mark.parametrize(("vectors", "passes"), [(VECTOR, 2), (POINTS, 3)])
def test_value_and_gradient_take_few_fused_passes_and_none_on_a_cpu(vectors, passes):
    function = jax.value_and_grad(lambda k, x, y, v: (v * (k.lazy(x, y) @ v)).sum(), (0, 1, 2, 3))
    traced = jax.jit(function).trace(KERNEL, POINTS, POINTS, vectors)
    assert (fused_passes(traced, "cuda"), fused_passes(traced, "cpu")) == (passes, 0)


def test_nested_batches_stay_within_the_grid():
    sums = jax.vmap(jax.vmap(lambda x: KERNEL.lazy(x).sum()))
    jaxpr = str(jax.make_jaxpr(sums)(jax.ShapeDtypeStruct((400, 300, 8, 2), np.float32)))
    grids = [ast.literal_eval(grid) for grid in re.findall(r"\bgrid=(\([\d, ]*\))", jaxpr)]
    assert grids
    assert all(1 < math.prod(grid) <= 65535 for grid in grids)


def test_a_tpu_gets_none_of_the_forms_of_a_gpu(monkeypatch):
    tpu = type("Tpu", (Hopper,), {"platform": "tpu", "compute_capability": None})()
    monkeypatch.setattr(devices, "device_for", lambda job: tpu)
    text = jax.jit(KERNEL).lower(jax.ShapeDtypeStruct((512, 200), np.float32)).as_text()
    assert "dot_general" in text
    assert "f16" not in text


@pytest.mark.parametrize(
    ("capability", "run"),
    [("7.0", 176), ("8.0", 400), ("9.0", 800), ("12.0", None), ("gfx942", None)],
)
def test_runs_of_features_suit_the_generation(monkeypatch, capability, run):
    gpu = type("Gpu", (Hopper,), {"compute_capability": capability, "device_kind": "a card"})()
    monkeypatch.setattr(devices, "device_for", lambda job: gpu)

    def matrix(x):
        assert ("is not known how" in str(KERNEL.lazy(x).plan)) == (run is None)
        return KERNEL(x)

    text = jax.jit(matrix).lower(jax.ShapeDtypeStruct((512, 800), np.float32)).as_text()
    widths = [int(width) // 3 for width in re.findall(r"dot_general.*512x(\d+)xf16", text)]
    assert (0.9 * run <= max(widths) <= run) if run else not widths


@pytest.mark.parametrize(
    ("kind", "kernel"),
    [
        (jax.sharding.AxisType.Auto, KERNEL),
        (jax.sharding.AxisType.Explicit, 2.0 * gm.Matern(nu=2.5) + gm.RationalQuadratic(alpha=1)),
    ],
)
def test_the_gradient_of_sharded_rows_fuses_too(kind, kernel):
    mesh = jax.make_mesh((2,), ("rows",), (kind,), devices=jax.devices("cpu"))
    rows = POINTS.update(sharding=jax.NamedSharding(mesh, P("rows")))
    function = jax.value_and_grad(lambda k, x: k.lazy(x).sum(skip_diagonal=True), (0, 1))
    with jax.set_mesh(mesh):
        assert fused_passes(jax.jit(function).trace(kernel, rows), "cuda") == 2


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
