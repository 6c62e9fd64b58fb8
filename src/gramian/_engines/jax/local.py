"""A job on one device: pads it to a size that is already compiled, runs it and trims the result."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gramian._arrays.cache import remembered
from gramian._arrays.libraries import FLOAT32, Array, host_block, is_tracer, library_of
from gramian._arrays.reshaping import for_any_shape
from gramian._core.job import Cache, Job
from gramian._core.plan import Plan
from gramian._core.statistics import SquaredDistance
from gramian._engines.jax import devices, fused, fusion, program, tensor_cores, trial
from gramian._engines.jax.blocks import pad_rows
from gramian._engines.jax.formula import DeviceFormula
from gramian._engines.jax.layout import Fused, Layout, bucket, lay_out, working_memory
from gramian._engines.jax.tiles import Extent, Problem, Reference, refer

_LARGEST_PADDED_RESULT = 1 << 28


def is_traced(job: Job) -> bool:
    return any(map(is_tracer, [*job.arrays, *job.kernel._leaves()]))


def padded_shape(job: Job) -> tuple[int, int]:
    """A caller's jit compiles for each shape anyway, and a large result is too dear to trim."""
    shape = bucket(job.shape[0]), bucket(job.shape[1])
    spare = (
        _LARGEST_PADDED_RESULT if job.options.max_memory is None else job.options.max_memory // 4
    )
    large = job.reduction.stores_matrix and math.prod(shape) * job.dtype.itemsize > spare
    return job.shape if large or is_traced(job) else shape


def layout_for(job: Job, formula: DeviceFormula, shape: tuple[int, int], device: Any) -> Layout:
    gpu = device.platform == "gpu" or job.options.gpu_forms
    budget = devices.tile_budget(job, device)
    layout = lay_out(job, formula, shape, gpu, budget)
    if fusion.obstacle(job, formula, shape, device) is None:
        # Only derivatives run these tiles, so they do without a second self-check.
        fitting = budget // fusion.plan(job, formula, shape, device).memory
        together = max(1, min(fitting, fused.support.LARGEST_BATCH))
        return dataclasses.replace(layout, fused=Fused(job.options, device, together))
    if _wants_halves(job, formula, layout) and trial.halves_obstacle(device) is None:
        return dataclasses.replace(layout, halves=tensor_cores.runs_for(device))
    return layout


def _expands_distances(formula: DeviceFormula, layout: Layout) -> bool:
    distances = any(type(statistic) is SquaredDistance for statistic in formula.statistics)
    return distances and layout.formulation == "expansion"


def _wants_halves(job: Job, formula: DeviceFormula, layout: Layout) -> bool:
    return layout.gpu and job.dtype == FLOAT32 and _expands_distances(formula, layout)


def plan(job: Job, device: Any, shape: tuple[int, int]) -> Plan:
    formula = DeviceFormula.of(job.kernel, job.dtype)
    obstacle = fusion.obstacle(job, formula, shape, device)
    if obstacle is None:
        return fusion.plan(job, formula, shape, device)
    layout = layout_for(job, formula, shape, device)
    notes = [f"not fused: {obstacle}"]
    if layout.halves:
        notes.append("float16 halves on tensor cores")
    elif _wants_halves(job, formula, layout):
        notes.append(f"no tensor cores: {trial.halves_obstacle(device)}")
    if layout.guarded and _expands_distances(formula, layout):
        notes.append("close pairs are redone by direct differences")
    return Plan(
        engine="xla",
        device=str(device),
        formulation=layout.formulation,
        tile=layout.tile,
        memory=working_memory(job, formula, layout, shape),
        notes=tuple(notes),
    )


def run(job: Job, device: Any, shape: tuple[int, int], diagonal: int | None) -> Any:
    """The result, still padded to `shape`. Entries (i, i + `diagonal`) pair a point with itself."""
    formula = DeviceFormula.of(job.kernel, job.dtype)
    layout = layout_for(job, formula, shape, device)
    # Where no device was asked for or implied, the result stays free to follow other arrays.
    committed = any(devices.concrete(array) and array.committed for array in job.arrays)
    target = device if committed or job.options.device is not None else None
    x = _points(job.x, job.x_cache, shape[0], job.dtype, target)
    y = x if job.symmetric else _points(job.y, job.y_cache, shape[1], job.dtype, target)
    operand = None if job.operand is None else placed(job.operand, shape[1], job.dtype, target, 0)
    formula = jax.tree.map(
        lambda leaf: _moved(leaf, target) if devices.concrete(leaf) else leaf, formula
    )
    problem = Problem(formula, x, y, operand, extent_of(job.shape, diagonal, job.skipped_diagonal))
    problem = problem._replace(reference=_reference(layout, problem, job.y_cache))
    return program.compute(layout, problem, job.finish)


def extent_of(shape: tuple[int, int], diagonal: int | None, skipped: int | None) -> Extent:
    return jax.tree.map(np.int32, Extent(*shape, diagonal, skipped))


def placed(array: Array, size: int, dtype: np.dtype, device: Any, fill: int | None = None) -> Array:
    """On `device`, or wherever JAX puts it for None, in `dtype` and padded to `size` rows."""
    if isinstance(array, np.ndarray) and array.strides[0] == 0 and len(array) == size > 1:
        # The ones behind a sum, which a caller's jit would otherwise hold as a constant.
        return jnp.broadcast_to(placed(array[:1], 1, dtype, device), array.shape)
    if library_of(array) == "host":
        block = pad_rows(host_block(array, slice(None), dtype), size, fill, np)
        return jax.device_put(block, device)
    array = _moved(array, device)
    ready = len(array) == size and array.dtype == dtype and not jax.typeof(array).weak_type
    return array if ready else _padded(array, size, dtype, fill)


def _moved(array: Array, device: Any) -> Array:
    there = device is None or (devices.concrete(array) and array.devices() == {device})
    if there:
        return array
    if devices.concrete(array) and len(array.devices()) > 1:
        # Sent to a bare device, it would keep the explicit axes of its mesh in its type.
        device = jax.sharding.make_single_device_sharding(device)
    return jax.device_put(array, device)


@for_any_shape
def _padded(array: Array, size: int, dtype: np.dtype, fill: int | None) -> Array:
    return pad_rows(jnp.asarray(array, dtype), size, fill)


@for_any_shape
def _corner(array: Array, shape: tuple[int, ...]) -> Array:
    return array[tuple(map(slice, shape))]


def trimmed(result: Any, job: Job) -> Any:
    """Without padding; works alike on JAX and NumPy arrays."""
    rows, columns = job.shape
    wide = job.reduction.stores_matrix

    def trim(part: Array) -> Array:
        shape = (rows, columns) if wide else (rows, *part.shape[1:])
        return part if part.shape == shape else _corner(part, shape)

    return jax.tree.map(trim, result)


def _points(array: Array, cache: Cache | None, size: int, dtype: np.dtype, device: Any) -> Array:
    key = size, dtype, device, jax.default_device.value
    return _on_device(cache, "jax points", key, lambda: placed(array, size, dtype, device))


_refer = jax.jit(refer, static_argnums=0)


def _reference(layout: Layout, problem: Problem, cache: Cache | None) -> Reference | None:
    numbers, kinds = jax.tree.flatten(problem.formula.statistics)
    unused = layout.formulation != "expansion" or layout.fused is not None
    if cache is None or unused or any(map(is_tracer, [problem.y, *numbers])):
        return None
    values = [np.asarray(number).tobytes() for number in numbers]
    key = kinds, values, layout.halves, problem.y.shape, problem.y.dtype, problem.y.sharding
    compute = functools.partial(_refer, layout, problem.formula, problem.y, problem.extent.columns)
    return _on_device(cache, "jax reference", key, compute)


def _on_device(cache: Cache | None, name: str, key: Any, compute: Callable[[], Any]) -> Any:
    """Only the latest value is kept, so a sweep over parameters does not fill the device."""
    return remembered(
        cache, name, key, compute, 1, lambda v: not any(map(is_tracer, jax.tree.leaves(v)))
    )
