"""A job on one device: pads it to a size that is already compiled, runs it and trims the result."""

import dataclasses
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
from gramian._engines.jax.layout import Fused, Layout, bucket, tiled
from gramian._engines.jax.tiles import Extent, Problem, Reference, Tiler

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


def lay_out(
    job: Job, formula: DeviceFormula, shape: tuple[int, int], device: Any
) -> tuple[Layout, Plan]:
    """For the job padded to `shape`: fused if it can be, or else on tensor cores if it can be."""
    gpu = device.platform == "gpu" or job.options.gpu_forms
    budget = devices.tile_budget(job, device)
    layout, memory = tiled(job, formula, shape, gpu, budget)
    if isinstance(answer := fusion.plan(job, formula, shape, device), Plan):
        # Only derivatives run these tiles, so they do without a second self-check.
        together = max(1, min(budget // answer.memory, fused.support.LARGEST_BATCH))
        return dataclasses.replace(layout, fused=Fused(job.options, device, together)), answer
    notes = [f"not fused: {answer}"]
    if layout.formulation == "expansion" and SquaredDistance in map(type, formula.statistics):
        if gpu and job.dtype == FLOAT32:
            if reason := trial.halves_obstacle(device):
                notes.append(f"no tensor cores: {reason}")
            else:
                notes.append("float16 halves on tensor cores")
                layout = dataclasses.replace(layout, halves=tensor_cores.runs_for(device))
        if layout.guarded:
            notes.append("close pairs are redone by direct differences")
    return layout, Plan(
        engine="xla",
        device=str(device),
        formulation=layout.formulation,
        tile=layout.tile,
        memory=memory,
        notes=tuple(notes),
    )


def plan(job: Job, device: Any, shape: tuple[int, int], *notes: str) -> Plan:
    own = lay_out(job, DeviceFormula.of(job.kernel, job.dtype), shape, device)[1]
    return dataclasses.replace(own, notes=(*own.notes, *notes))


def run(job: Job, device: Any, shape: tuple[int, int], diagonal: int | None) -> Any:
    """The result, still padded to `shape`. Entries (i, i + `diagonal`) pair a point with itself."""
    formula = DeviceFormula.of(job.kernel, job.dtype)
    layout, _ = lay_out(job, formula, shape, device)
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
    if device is None or (devices.concrete(array) and array.devices() == {device}):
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


_refer = jax.jit(lambda layout, problem: Tiler(layout, problem).reference, static_argnums=0)


def _reference(layout: Layout, problem: Problem, cache: Cache | None) -> Reference | None:
    numbers, kinds = jax.tree.flatten(problem.formula.statistics)
    unused = layout.formulation != "expansion" or layout.fused is not None
    if cache is None or unused or any(map(is_tracer, [problem.y, *numbers])):
        return None
    values = [np.asarray(number).tobytes() for number in numbers]
    key = kinds, values, layout.halves, problem.y.shape, problem.y.dtype, problem.y.sharding
    of_y_alone = problem._replace(x=problem.y, operand=None)
    return _on_device(cache, "jax reference", key, lambda: _refer(layout, of_y_alone))


def _on_device(cache: Cache | None, name: str, key: Any, compute: Callable[[], Any]) -> Any:
    """Only the latest value is kept, so a sweep over parameters does not fill the device."""
    return remembered(
        cache, name, key, compute, 1, lambda v: not any(map(is_tracer, jax.tree.leaves(v)))
    )
