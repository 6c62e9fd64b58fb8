"""Sorts points into leaves on the device, and reduces over chosen pairs of leaves.

Which pairs are chosen is data, so one compiled program serves any choice.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from gramian._arrays.libraries import Array
from gramian._core.job import Job
from gramian._core.options import Options
from gramian._core.reductions import Partial, RowReduction, TopK
from gramian._engines.jax import fused, loops, nearest
from gramian._engines.jax.fusion import weighing_no_padding
from gramian._engines.jax.layout import Layout
from gramian._engines.jax.tiles import PADDING, Problem, Side, Tiler

_STEPS_PER_SUM = 32  # a longer running sum would lose digits


def leaf_order(points: Array, count: Array, size: int, weights: Array) -> Array:
    """The k-d order of the first `count` points, as (leaves, size); the last one is repeated."""
    leaves, places = len(points) // size, jnp.arange(len(points), dtype=jnp.int32)
    levels, filled = (leaves - 1).bit_length(), jnp.minimum(places, count - 1)

    def halve(level: Array, order: Array) -> Array:
        node_of_leaf = jnp.arange(leaves, dtype=jnp.int32) >> jnp.int32(levels - level)
        ordered = points[order].reshape(leaves, size, -1)
        low = jax.ops.segment_min(ordered.min(axis=1), node_of_leaf, leaves)
        high = jax.ops.segment_max(ordered.max(axis=1), node_of_leaf, leaves)
        widest = jnp.argmax((high - low) * weights[None], axis=1)[node_of_leaf]
        keys = jnp.take_along_axis(ordered, widest[:, None, None], axis=2).reshape(-1)
        keys = jnp.where(places < count, jnp.nan_to_num(keys), math.inf)  # padding stays last
        return lax.sort((jnp.repeat(node_of_leaf, size), keys, order), num_keys=2)[2][filled]

    return lax.fori_loop(0, levels, halve, filled).reshape(leaves, size)


@functools.partial(jax.jit, static_argnums=0)
def reduce_chosen(
    layout: Layout, problem: Problem, names: Array, kept: Array, groups: Array
) -> Partial:
    """The partial results of the row leaves in `groups`, each over its `kept` column leaves.

    `problem` holds sorted points, and `names` the caller's number for each column. The leaves in a
    row of `groups` run side by side, in tiles of `layout.tile`: one leaf by a few.
    """
    tiler, reduction = Tiler(layout, problem), layout.row_reduction
    size, per_step = layout.tile[0], layout.tile[1] // layout.tile[0]
    by_leaf = functools.partial(jax.tree.map, lambda a: a.reshape(-1, size, *a.shape[1:]))
    row_leaves, column_leaves = by_leaf(tiler.x), by_leaf((tiler.y, problem.operand, names))
    empty = reduction.empty(size, problem.vectors, problem.x.dtype, jnp.int32, jnp)
    merge = jax.vmap(functools.partial(reduction.merge, xp=jnp))

    def reduce_step(rows: Side, leaves: Array, wanted: Array) -> Partial:
        columns, operand, named = jax.tree.map(
            lambda a: a[leaves].reshape(-1, *a.shape[2:]), column_leaves
        )
        index = jnp.where(jnp.repeat(wanted, size), columns.index, PADDING)
        block = columns._replace(index=index), operand, jnp.where(index == PADDING, index, named)
        if reduction.names_columns:
            # In the caller's order, the earlier of equal scores is the caller's lowest column.
            ranks = jnp.argsort(block[2])
            block = jax.tree.map(lambda a: a[ranks], block)
        return (_best if type(reduction) is TopK else loops.reduce_tile)(tiler, rows, *block)

    def reduce_group(group: Array) -> Partial:
        rows, masks = jax.tree.map(lambda a: a[group], (row_leaves, kept))
        chosen, counts = _listed(masks)

        def step(number: Array) -> Partial:
            places = number * per_step + jnp.arange(per_step, dtype=jnp.int32)
            leaves = jnp.take(chosen, places, axis=1, mode="clip")
            return jax.vmap(reduce_step)(rows, leaves, places[None] < counts[:, None])

        nothing = tuple(jnp.broadcast_to(part, (len(group), *part.shape)) for part in empty)
        return _fold(merge, nothing, step, -(-counts.max() // per_step))

    return tuple(part.reshape(-1, *part.shape[2:]) for part in lax.map(reduce_group, groups))


@functools.partial(jax.jit, static_argnums=(0, 1))
def reduce_chosen_fused(
    reduction: RowReduction, options: Options, problem: Problem, kept: Array
) -> Partial:
    """The same for all row leaves, in one fused kernel, and as (leaves, size, ...)."""
    formula, x, y, _, extent, _ = problem
    operand = weighing_no_padding(reduction, problem)
    skipped: Any = extent.skipped
    job = Job(formula.kernel, x, y, x.dtype, reduction, options, operand, skipped_diagonal=skipped)
    partial = fused.run(job, formula, fused.Visits(*_listed(kept), len(x) // len(kept)))
    return tuple(part.reshape(len(kept), -1, *part.shape[1:]) for part in partial)


def _listed(masks: Array) -> tuple[Array, Array]:
    """For each mask, the places that are set followed by the others, and how many are set."""
    chosen = jnp.argsort(~masks, axis=1, stable=True).astype(jnp.int32)
    return chosen, jnp.sum(masks, axis=1, dtype=jnp.int32)


def _fold(merge: Any, nothing: Partial, step: Callable[[Array], Partial], steps: Array) -> Partial:
    def add_run(run: Array, total: Partial) -> Partial:
        first = run * _STEPS_PER_SUM
        last = jnp.minimum(first + _STEPS_PER_SUM, steps)
        return merge(total, lax.fori_loop(first, last, lambda i, t: merge(t, step(i)), nothing))

    return lax.fori_loop(jnp.int32(0), -(-steps // _STEPS_PER_SUM), add_run, nothing)


def _best(tiler: Tiler, rows: Side, columns: Side, _: Any, names: Array) -> Partial:
    count = tiler.layout.row_reduction.names_columns
    uncounted = jnp.broadcast_to(tiler.uncounted(rows, columns), (len(rows.index), len(names)))
    scores = jnp.where(uncounted, -math.inf, tiler.view(rows, columns))
    best, places = nearest.top(scores, min(count, len(names)), tiler.layout.gpu)
    unused = jnp.take_along_axis(uncounted, places, axis=1)
    return best, jnp.where(unused, PADDING, names[places])
