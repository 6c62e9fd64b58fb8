"""Sorting, selecting and reducing on a JAX device. Only a few numbers ever come to the host."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gramian._arrays.libraries import Array, even_step, library_of
from gramian._core.formula import Formula
from gramian._core.job import Job
from gramian._core.options import Options
from gramian._core.plan import Plan
from gramian._core.progress import progress_bar
from gramian._core.reductions import Partial, RowReduction
from gramian._engines.drivers.skipping.layout import Layout
from gramian._engines.drivers.skipping.leaves import Boxes, Leaves, feature_weights
from gramian._engines.drivers.skipping.selection import BYTES_PER_BOUND, Selector
from gramian._engines.jax import devices, fusion, local, sparse_tiles
from gramian._engines.jax.formula import DeviceFormula
from gramian._engines.jax.tiles import Problem

# What sorting and selecting cost, counted in pairs of the plain engine: per point, and per call.
_OVERHEAD_ON_CPU = 5000, 2e8
_OVERHEAD_ON_GPU = 100_000, 1e10
_MOST_FEATURES_WITHOUT_TENSOR_CORES = 8  # above this the plain engine is faster for each pair
_FUSED_LEAF_UNIT = 256
_LAUNCHES = 8
_FEWEST_GROUPS = 16
_WIDEST_STEP = 2048

Sides = tuple[Boxes, Leaves]  # the rows, and the columns


def overhead(job: Job, layout: Layout) -> float | None:
    """Of sorting and selecting, as a share of computing every tile; None unless on one device."""
    arrays = [array for array in job.arrays if library_of(array) == "jax"]
    if any(len(array.sharding.device_set) > 1 for array in arrays):
        return None
    device = devices.device_for(job)
    if 4 * layout.index_memory > (device.memory_stats() or {}).get("bytes_limit", math.inf):
        return None
    per_point, per_call = _OVERHEAD_ON_CPU if device.platform == "cpu" else _OVERHEAD_ON_GPU
    rows, columns = job.shape
    points = rows if job.symmetric else rows + columns
    return (points * per_point + per_call) / (rows * columns)


def worth_finishing(job: Job) -> float:
    """The share of tiles up to which sorted points are faster."""
    on_gpu = devices.device_for(job).platform != "cpu"
    return 0.2 if on_gpu and job.features > _MOST_FEATURES_WITHOUT_TENSOR_CORES else 0.5


def plan(job: Job, layout: Layout) -> Plan:
    device = str(devices.device_for(job))
    tile = layout.leaf, layout.leaf
    name = "xla" if _fused_options(job, layout) is None else "fused"
    return Plan(engine=name, device=device, formulation="cdist", tile=tile, memory=0)


def _fused_options(job: Job, layout: Layout) -> Options | None:
    direct = job.with_options(formulation="cdist", tile=None, progress=False)
    formula = DeviceFormula.of(job.kernel, job.dtype)
    fuses = isinstance(fusion.plan(direct, formula, job.shape, devices.device_for(job)), Plan)
    return direct.options if fuses and layout.leaf % _FUSED_LEAF_UNIT == 0 else None


class SortedJob:
    def __init__(self, job: Job, formula: Formula, layout: Layout) -> None:
        self.job, self.layout, size = job, layout, layout.leaf
        self.device, self.fused = devices.device_for(job), _fused_options(job, layout)
        weights = feature_weights(formula, job.features).astype(job.dtype)

        def sort(points: Array) -> Leaves:
            return _sorted(self._placed(points), np.int32(len(points)), size, weights)

        self.rows, self.columns = layout.sides(job, weights, self.device, sort)
        operand = None if job.operand is None else self._placed(job.operand)
        self.problem = Problem(
            jax.device_put(DeviceFormula.of(job.kernel, job.dtype), self.device),
            self.rows.points.reshape(-1, job.features),
            self.columns.points.reshape(-1, job.features),
            _sorted_operand(operand, self.columns.order, np.int32(job.shape[1])),
            local.extent_of(job.shape, None, job.skipped_diagonal),
        )

    def _placed(self, array: Array) -> Array:
        size = len(array) + -len(array) % self.layout.leaf
        return local.placed(array, size, self.job.dtype, self.device)

    def select(self) -> Array | None:
        """The mask of the leaf pairs to compute; None if the input allows no bounds."""
        job, problem, sides = self.job, self.problem, (self.rows.boxes, self.columns)
        at_once = self.layout.spare_memory // BYTES_PER_BOUND // len(self.columns.order)
        given = job.reduction, even_step(len(self.rows.order), max(1, at_once)), problem, sides
        near, sound = _nearest(*given, self.layout.nearest, job.symmetric)
        if not sound:
            return None
        magnitudes = job.row_reduction.without_cancelling(problem.operand, jnp)
        return near | _needed(*given, self._reduce(problem._replace(operand=magnitudes), near))

    def result(self, kept: Array) -> Any:
        job = self.job
        partial = self._reduce(self.problem, kept, job.options.progress)
        finished_by = job.reduction if job.finish else None
        result = _restored(
            partial, self.rows.order, job.shape[0], finished_by, self.problem.formula
        )
        if any(library_of(array) == "jax" for array in job.arrays):
            return result
        return jax.tree.map(lambda a: np.array(a, np.intp if a.dtype.kind == "i" else None), result)

    def _reduce(self, problem: Problem, kept: Array, progress: bool = False) -> Partial:
        """The partial of the sorted rows, as (leaves, size, ...)."""
        job, size, leaves = self.job, self.layout.leaf, len(kept)
        if self.fused is not None:  # one launch, so there is no progress to show
            return sparse_tiles.reduce_chosen_fused(job.reduction, self.fused, problem, kept)
        memory = job.options.max_memory and self.layout.spare_memory
        direct = job.with_options(max_memory=memory, tile=None, formulation="cdist", fusion="never")
        shape = len(problem.x), len(problem.y)
        plain, _ = local.lay_out(direct, problem.formula, shape, self.device)
        width = size * max(1, min(plain.tile[1], _WIDEST_STEP, shape[1] // 8) // size)
        group = max(1, min(math.prod(plain.tile) // (size * width), leaves // _FEWEST_GROUPS))
        layout = dataclasses.replace(plain, tile=(size, width))
        # Leaves with about as much to do share a group, so that little of it is padding.
        counts = np.asarray(kept.sum(axis=1, dtype=jnp.int32))
        by_work = np.argsort(-counts, stable=True).astype(np.int32)
        per_launch = group * math.ceil(leaves / group / _LAUNCHES)
        launches = np.pad(by_work, (0, -leaves % per_launch), "edge").reshape(-1, per_launch)
        names, parts = self.columns.order.reshape(-1), []
        with progress_bar(progress, counts[launches].sum(), "tiles") as advance:
            for launch in launches:
                groups = launch.reshape(-1, group)
                parts.append(sparse_tiles.reduce_chosen(layout, problem, names, kept, groups))
                if progress:
                    jax.block_until_ready(parts[-1])
                    advance(counts[launch].sum())
        return _joined(parts, np.argsort(by_work).astype(np.int32))


@functools.partial(jax.jit, static_argnums=2)
def _sorted(points: Array, count: Array, size: int, weights: Array) -> Leaves:
    order = sparse_tiles.leaf_order(points, count, size, weights)
    return Leaves(order, points[order], Boxes.around(points[order], jnp))


@jax.jit
def _sorted_operand(operand: Array | None, order: Array, count: Array) -> Array | None:
    if operand is None:
        return None
    real = jnp.arange(order.size) < count
    return jnp.where(real, operand[order.reshape(-1)].T, 0).T


@functools.partial(jax.jit, static_argnums=(0, 1, 4, 5))
def _nearest(
    reduction: RowReduction, batch: int, problem: Problem, sides: Sides, count: int, same: bool
) -> tuple[Array, Array]:
    """The leaves of the first pass, and whether every number is in its range."""
    (rows, columns), (formula, x, y, operand, extent, _) = sides, problem
    selector = Selector(formula, reduction, columns, extent.columns, operand, jnp)
    near = _in_batches(
        lambda own: selector.nearest(rows.select(own), own if same else None, count), rows, batch
    )
    # A mass is NaN or infinite where the operand is, or where a weight is negative.
    sound = [jnp.isfinite(x), jnp.isfinite(y), selector.masses < math.inf]
    sound += [~jnp.isnan(array) for array in jax.tree.leaves(operand)]
    return near, jnp.stack([each.all() for each in sound]).all()


@functools.partial(jax.jit, static_argnums=(0, 1))
def _needed(
    reduction: RowReduction, batch: int, problem: Problem, sides: Sides, first_pass: Partial
) -> Array:
    (rows, columns), extent = sides, problem.extent
    selector = Selector(problem.formula, reduction, columns, extent.columns, problem.operand, jnp)
    floors = selector.row_floors(_flat(first_pass))
    floors = jnp.where(jnp.arange(len(floors)) < extent.rows, floors, math.inf)
    floors = floors.reshape(len(rows.low), -1).min(axis=1)
    return _in_batches(lambda own: selector.needed(rows.select(own), floors[own]), rows, batch)


def _in_batches(masks_of: Callable[[Array], Array], rows: Boxes, batch: int) -> Array:
    leaves = len(rows.low)
    numbers = jnp.minimum(jnp.arange(leaves + -leaves % batch), leaves - 1)
    return jax.lax.map(masks_of, numbers.reshape(-1, batch)).reshape(len(numbers), -1)[:leaves]


@jax.jit
def _joined(partials: list[Partial], places: Array) -> Partial:
    return tuple(jnp.concatenate(parts)[places] for parts in zip(*partials, strict=True))


@functools.partial(jax.jit, static_argnums=(2, 3))
def _restored(
    partial: Partial, order: Array, count: int, reduction: RowReduction | None, formula: Formula
) -> Any:
    """Rows in the caller's order, and finished if a reduction is given."""
    rows = jnp.arange(count, dtype=jnp.int32)
    places = jnp.zeros_like(rows).at[order.reshape(-1)[:count]].set(rows, unique_indices=True)
    partial = tuple(part[places] for part in _flat(partial))
    return partial if reduction is None else reduction.finish(partial, formula, jnp)


def _flat(partial: Partial) -> Partial:
    return tuple(part.reshape(-1, *part.shape[2:]) for part in partial)
