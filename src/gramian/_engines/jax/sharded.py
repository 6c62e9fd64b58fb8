"""Rows spread over a mesh: each device runs the local program on its rows, against all of Y."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec

from gramian._arrays.libraries import Array, host_block, is_tracer, library_of
from gramian._core.job import Job
from gramian._core.plan import Plan
from gramian._engines.jax import devices, local, program
from gramian._engines.jax.blocks import pad_rows
from gramian._engines.jax.formula import DeviceFormula
from gramian._engines.jax.layout import Layout
from gramian._engines.jax.tiles import Problem


class Spread(NamedTuple):
    mesh: Any
    axes: tuple[str, ...]  # the rows are divided over these
    resident: bool  # X already lies that way, and the result stays so

    @property
    def parts(self) -> int:
        return math.prod(self.mesh.shape[axis] for axis in self.axes)


def spread_of(job: Job) -> Spread | None:
    """None unless an array lies on several devices, and no single device was asked for."""
    if job.options.device is not None and not isinstance(job.options.device, str):
        return None
    found = [(array, *place) for array in job.arrays if (place := _place(array)) is not None]
    if not found:
        return None
    array, mesh, axes = next((entry for entry in found if entry[2]), found[0])
    if devices.concrete(array) and job.options.device not in (None, mesh.devices.flat[0].platform):
        return None
    spread = Spread(mesh, axes, resident=False)
    return spread._replace(resident=array is job.x and job.shape[0] % spread.parts == 0)


def _place(array: Array) -> tuple[Any, tuple[str, ...]] | None:
    if library_of(array) != "jax":
        return None
    sharding = jax.typeof(array).sharding if is_tracer(array) else array.sharding
    if not isinstance(sharding, NamedSharding) or sharding.mesh.size <= 1:
        return None
    if sharding.mesh.manual_axes:  # the caller's own shard_map has divided the work
        return None
    first = sharding.spec[0] if len(sharding.spec) else None
    if first is None:
        # A tracer does not tell how it lies along automatic axes, so any division is as good.
        return sharding.mesh, sharding.mesh.auto_axes if is_tracer(array) else ()
    return sharding.mesh, first if isinstance(first, tuple) else (first,)


def _share(job: Job, spread: Spread) -> Job:
    """One device's job, with shapes alone standing for the rows."""
    rows = jax.ShapeDtypeStruct((math.ceil(job.shape[0] / spread.parts), job.features), job.dtype)
    return dataclasses.replace(job, x=rows, symmetric=False)


def plan(job: Job, spread: Spread, device: Any) -> Plan:
    share = _share(job, spread)
    note = f"rows are divided among {spread.parts} devices; tile and memory are for each"
    return local.plan(share, device, share.shape, note)


def run(job: Job, spread: Spread, device: Any) -> Any:
    formula, share = DeviceFormula.of(job.kernel, job.dtype), _share(job, spread)
    devices.require_room(share, device)
    layout, _ = local.lay_out(share, formula, share.shape, device)
    formula = jax.tree.map(functools.partial(_on_mesh, spread), formula)
    x, y, operand = (_arrived(array, job, spread) for array in (job.x, job.y, job.operand))
    extent = local.extent_of(share.shape, 0 if job.symmetric else None, job.skipped_diagonal)
    mirror = job.is_mirrored
    return _compute(layout, spread, job.finish, mirror, Problem(formula, x, y, operand, extent))


def _arrived(array: Array | None, job: Job, spread: Spread) -> Array | None:
    if array is None:
        return None
    if library_of(array) == "host":
        return host_block(array, slice(None), job.dtype)
    return _on_mesh(spread, array).astype(job.dtype)


def _on_mesh(spread: Spread, array: Array) -> Array:
    if devices.concrete(array) and array.committed and _place(array) is None:
        return jax.device_put(array, NamedSharding(spread.mesh, PartitionSpec()))
    return array


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _compute(layout: Layout, spread: Spread, finish: bool, mirror: bool, problem: Problem) -> Any:
    rows = PartitionSpec(spread.axes) if spread.resident and spread.axes else PartitionSpec()
    specs = jax.tree.map(lambda _: PartitionSpec(), problem)._replace(x=rows)
    if spread.mesh.explicit_axes:
        problem = jax.tree.map(functools.partial(_resharded, spread.mesh), problem, specs)
    body = functools.partial(_on_one_device, layout, spread, finish, mirror)
    return jax.shard_map(
        body, mesh=spread.mesh, in_specs=(specs,), out_specs=rows, check_vma=False
    )(problem)


def _resharded(mesh: Any, array: Array, spec: PartitionSpec) -> Array:
    axes = spec[0] if len(spec) else ()
    explicit = tuple(
        a for a in ((axes,) if isinstance(axes, str) else axes) if a in mesh.explicit_axes
    )
    return jax.reshard(
        array, NamedSharding(mesh, PartitionSpec(explicit) if explicit else PartitionSpec())
    )


def _on_one_device(
    layout: Layout, spread: Spread, finish: bool, mirror: bool, problem: Problem
) -> Any:
    size = len(problem.x)
    height = size if spread.resident else math.ceil(size / spread.parts)
    top = lax.axis_index(spread.axes) * height if spread.axes else jnp.int32(0)

    def own_rows(points: Array) -> Array:
        return lax.dynamic_slice_in_dim(pad_rows(points, height * spread.parts), top, height)

    if not spread.resident:
        problem = problem._replace(x=own_rows(problem.x))
    if layout.reduction.pairs_rows:
        problem = problem._replace(y=own_rows(problem.y))
    diagonal, skipped = jax.tree.map(lambda offset: offset + top, problem.extent[2:])
    extent = problem.extent._replace(diagonal=diagonal, skipped=skipped)
    result = program.compute(layout, problem._replace(extent=extent), finish)
    if not spread.resident:
        result = jax.tree.map(lambda part: _gathered(part, spread)[:size], result)
    return _mirrored(result, spread, top) if mirror else result


def _gathered(part: Array, spread: Spread) -> Array:
    return lax.all_gather(part, spread.axes, tiled=True) if spread.axes else part


def _mirrored(strip: Array, spread: Spread, top: Array) -> Array:
    """Takes the entries below the diagonal from the devices that hold their mirror images."""
    rows, columns = (jnp.arange(size, dtype=jnp.int32) for size in strip.shape)
    images = strip
    if spread.resident and spread.axes:
        images, rows = lax.all_to_all(strip, spread.axes, 1, 0, tiled=True), rows + top
    return jnp.where(rows[:, None] <= columns[None, :], strip, images.T)
