"""Top-k: a search for candidates, which are then scored again by direct differences."""

import math
from typing import Any

import jax.numpy as jnp
from jax import lax

from gramian._arrays.libraries import Array
from gramian._core.reductions import Partial
from gramian._engines.jax import batches, direct
from gramian._engines.jax.blocks import fold, full, map_rows, recomputed
from gramian._engines.jax.expansion import sum_of_norms
from gramian._engines.jax.layout import Layout
from gramian._engines.jax.tiles import PADDING, Problem, Side, Tiler

_SPARE_CANDIDATES = 8
_GROUP = 32
_LEAST_SAVING = 4


def largest(layout: Layout, problem: Problem) -> Partial:
    """Only the second scoring is differentiated. Columns that do not count score −inf."""
    count = min(layout.row_reduction.names_columns, len(problem.y))

    def search(problem: Problem) -> Array:
        tiler = Tiler(layout, problem)
        blocks = tiler.x.cut(layout.tile[0])
        return map_rows(lambda rows: _search(tiler, rows, count), blocks, len(problem.x))

    columns = batches.at_most(layout.together, search, lax.stop_gradient(problem))
    tiler = Tiler(layout, problem)
    return _ranked(tiler, tiler.x.points, columns, count)


def _search(tiler: Tiler, rows: Side, count: int) -> Array:
    def exactly() -> Array:
        return _best(tiler, rows, count, lambda columns: _direct_scores(tiler, rows, columns))[1]

    method = tiler.expansions[0]
    if method is None or not tiler.formula.ranks_by_distance:
        return exactly()

    def highest_possible(columns: Side) -> Array:
        sides: Any = rows.expanded[0], columns.expanded[0]
        distances = method.distances(sides[0], sides[1], method.products(*sides))
        bounds = method.error(rows.points[0]) * sum_of_norms(*sides) - distances
        return jnp.where(jnp.isnan(bounds), math.inf, jnp.maximum(bounds, -tiler.ceiling))

    bounds, candidates = _best(tiler, rows, count + _SPARE_CANDIDATES, highest_possible)
    scores, columns = _ranked(tiler, rows.points, candidates, count)
    if not tiler.layout.guarded:
        return columns
    # No column that was left out can score above the bound of the last candidate.
    settled = (scores[:, -1] > bounds[:, -1]) | (candidates[:, -1] == PADDING)
    return lax.cond(jnp.all(settled | (rows.index == PADDING)), lambda: columns, exactly)


def _direct_scores(tiler: Tiler, rows: Side, columns: Side) -> Array:
    each = zip(tiler.formula.statistics, rows.points, columns.points, strict=True)
    return tiler.view_of([tiler.capped(s, direct.between(s, x, y)) for s, x, y in each])


def _best(tiler: Tiler, rows: Side, count: int, score: Any) -> Partial:
    """Each row's `count` best scores and their columns; PADDING where there are too few."""
    like = rows.points[0]
    lowest = jnp.finfo(like.dtype).min

    def part(columns: Side) -> Partial:
        scores = score(columns)
        # Whatever counts ranks above whatever does not, and −0 ties with 0.
        scores = jnp.where(scores > lowest, jnp.where(scores == 0, 0, scores), lowest)
        scores = jnp.where(tiler.uncounted(rows, columns), -math.inf, scores)
        best, places = top(scores, min(count, scores.shape[1]), tiler.layout.gpu)
        return best, jnp.where(best == -math.inf, PADDING, columns.index[places])

    def merge(left: Partial, right: Partial) -> Partial:
        scores, columns = (jnp.concatenate(pair, axis=1) for pair in zip(left, right, strict=True))
        best, places = lax.top_k(scores, count)  # the earlier of equal scores comes first
        return best, jnp.take_along_axis(columns, places, axis=1)

    shape = (len(like), count)
    empty = full(shape, -math.inf, like), full(shape, PADDING, like, jnp.int32)
    found = fold(merge, empty, part, tiler.y.cut(tiler.layout.tile[1]))
    return found if found[0].shape == shape else merge(found, empty)


def top(scores: Array, count: int, gpu: bool) -> tuple[Array, Array]:
    """`lax.top_k`, which on a GPU would sort whole rows to find more than 16 entries.

    The best entries lie in the `count` groups of neighbouring columns that have the highest peaks.
    """
    rows, width = scores.shape
    size = min(_GROUP, 1 << (width // count).bit_length() // 2)
    if not gpu or size < _LEAST_SAVING:
        return lax.top_k(scores, count)
    scores = jnp.pad(scores, ((0, 0), (0, -width % size)), constant_values=-math.inf)
    groups = lax.optimization_barrier(scores).reshape(rows, -1, size)
    chosen = jnp.sort(top(groups.max(axis=2), count, gpu)[1], axis=1)  # so ties keep their order
    members = jnp.take_along_axis(groups, chosen[:, :, None], axis=1).reshape(rows, -1)
    best, places = top(members, count, gpu)
    return best, jnp.take_along_axis(chosen, places // size, axis=1) * size + places % size


def _ranked(tiler: Tiler, rows: tuple[Array, ...], candidates: Array, count: int) -> Partial:
    """Equal points get equal scores here, whichever tile or search they came from."""

    @recomputed
    def score(columns: Array) -> Array:
        chosen = tuple(points.at[columns].get(mode="clip") for points in tiler.y.points)
        return jnp.where(columns == PADDING, -math.inf, tiler.paired(rows, chosen))

    scores = lax.map(score, candidates.T).T
    keys = lax.stop_gradient(jnp.where(jnp.isnan(scores), math.inf, -scores))
    order = jnp.lexsort((candidates, keys), axis=1)[:, :count]
    return tuple(jnp.take_along_axis(part, order, axis=1) for part in (scores, candidates))
