"""The loops over tiles that store or sum them."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gramian._arrays.libraries import Array, even_step, fold_pairwise, spans
from gramian._core.reductions import LogSumExp, Partial, Product, RowReduction
from gramian._engines.jax.blocks import cut, fold, full, map_rows, recomputed, unwritten
from gramian._engines.jax.direct import matmul
from gramian._engines.jax.layout import Layout
from gramian._engines.jax.tiles import Problem, Side, Tiler

_LARGEST_LOG = 60.0
_LANES = 8
_COLUMNS_A_PRODUCT = (1024, 512, 256, 128)


def dense(layout: Layout, problem: Problem) -> Array:
    tiler, shape = Tiler(layout, problem), (len(problem.x), len(problem.y))
    height, width = layout.tile
    if layout.tile == shape:
        tile = tiler.view(tiler.x, tiler.y)
        # Each GPU thread runs the same arithmetic on x − y as another does on y − x.
        elementwise = layout.gpu and layout.formulation == "cdist" and not problem.formula.has_dot
        return mirrored(tile) if layout.symmetric and not elementwise else tile

    def store(matrix: Array, corner: Array) -> tuple[Array, None]:
        top, left = corner
        tile = tiler.view(tiler.x.window(top, height), tiler.y.window(left, width))
        if layout.symmetric:
            tile = jnp.where(top == left, mirrored(tile), tile)
            matrix = lax.dynamic_update_slice(matrix, tile.T, (left, top))
        return lax.dynamic_update_slice(matrix, tile, (top, left)), None

    # The last tile of a row or column steps back to fit. The very last one lies on the diagonal,
    # so it also mends what such steps left unsymmetric there.
    tops, lefts = (
        np.minimum(np.arange(0, size, step, dtype=np.int32), size - step)
        for size, step in zip(shape, layout.tile, strict=True)
    )
    corners = np.stack(np.meshgrid(tops, lefts, indexing="ij"), axis=-1).reshape(-1, 2)
    if layout.symmetric:
        corners = corners[corners[:, 0] <= corners[:, 1]]
    return lax.scan(store, unwritten(shape, problem.x), corners)[0]


def mirrored(square: Array) -> Array:
    index = jnp.arange(len(square))
    return jnp.where(index[:, None] <= index[None, :], square, square.T)


def dense_in_strips(layout: Layout, problem: Problem) -> Array:
    """The same matrix, in a form that reverse mode handles without a copy of it for each tile."""
    tiler = Tiler(layout, problem)
    strip = recomputed(lambda rows: tiler.view(rows, tiler.y, differentiated=True))
    return map_rows(strip, tiler.x.cut(layout.tile[0]), len(problem.x))


def paired(layout: Layout, problem: Problem) -> Array:
    tiler = Tiler(layout, problem)
    return tiler.paired(tiler.x.points, tiler.y.points)


def reduce_tile(tiler: Tiler, rows: Side, columns: Side, operand: Array | None) -> Partial:
    """The partial result of a product or log-sum-exp over one tile."""
    reduction = tiler.layout.reduction
    assert isinstance(reduction, Product | LogSumExp)

    def tile(columns: Side) -> Array:
        return jnp.where(
            tiler.uncounted(rows, columns), reduction.masked, tiler.view(rows, columns)
        )

    layout, width = tiler.layout, len(columns.index)
    if isinstance(reduction, LogSumExp):
        return reduction.reduce(_apart(layout, tile(columns)), operand, 0, jnp)
    assert operand is not None
    if not (_is_kept_apart(layout) and operand.shape[1] == 1 and width % _LANES == 0):
        return (_multiply(layout, tile(columns), operand),)
    # The tile must pass through memory before it is summed, so it is first folded in registers.
    lanes = (
        tile(jax.tree.map(operator.itemgetter(lane), columns)) * operand[lane].T
        for lane in spans(width, width // _LANES)
    )
    return (jnp.sum(_apart(layout, fold_pairwise(operator.add, lanes)), axis=1, keepdims=True),)


def empty_partial(reduction: RowReduction, rows: int, operand: Any, like: Array) -> Partial:
    if isinstance(reduction, Product):
        return (full((rows, operand.shape[-1]), 0, like),)
    return full((rows,), -math.inf, like), full((rows,), 0, like)


def reduced(layout: Layout, problem: Problem) -> Partial:
    tiler, reduction = Tiler(layout, problem), layout.reduction
    assert isinstance(reduction, RowReduction)
    blocks = _column_blocks(tiler, problem.operand)
    empty = empty_partial(reduction, layout.tile[0], problem.operand, problem.x)
    merge = functools.partial(reduction.merge, xp=jnp)

    def strip(rows: Side) -> Partial:
        return fold(merge, empty, lambda block: reduce_tile(tiler, rows, *block), blocks)

    return map_rows(strip, tiler.x.cut(layout.tile[0]), len(problem.x))


def product(layout: Layout, problem: Problem) -> Array:
    """`K @ operand` in a form that keeps O(n + m) values under any order of differentiation."""
    return _summed(layout, problem, problem.operand, None, lambda tile, *_: tile)


def total_below(peak: Array, layout: Layout, problem: Problem) -> Array:
    """Σⱼ wⱼ exp(log Kᵢⱼ − peakᵢ): for a fixed peak, log-sum-exp is a plain product too."""

    def shifted(logs: Array, peak: Array, weights: Array) -> Array:
        logs = logs - jnp.where(peak == -math.inf, 0, peak)[:, None]
        # Only a term without weight can lie far above the peak.
        return jnp.exp(jnp.where((weights.T == 0) & (logs > _LARGEST_LOG), _LARGEST_LOG, logs))

    weights = jnp.ones_like(problem.y[:, 0]) if problem.operand is None else problem.operand
    return _summed(layout, problem, weights[:, None], peak, shifted)[:, 0]


def _summed(
    layout: Layout,
    problem: Problem,
    operand: Any,
    per_row: Array | None,
    entries: Callable[[Array, Array, Array], Array],
) -> Array:
    tiler, height, reduction = Tiler(layout, problem), layout.tile[0], layout.reduction
    assert isinstance(reduction, RowReduction)
    blocks, zeros = _column_blocks(tiler, operand), full((height, operand.shape[1]), 0, problem.x)

    @recomputed
    def part(rows: Side, extra: Array, block: tuple[Side, Array]) -> Array:
        columns, vectors = block
        view = tiler.view(rows, columns, differentiated=True)
        unused = tiler.uncounted(rows, columns) | (rows.index < 0)[:, None]
        tile = entries(jnp.where(unused, reduction.masked, view), extra, vectors)
        return _multiply(layout, tile, vectors)

    @recomputed
    def strip(block: tuple[Side, Array]) -> Array:
        return fold(operator.add, zeros, functools.partial(part, *block), blocks)

    extras = jax.tree.map(lambda values: cut(values, height), per_row)
    return map_rows(strip, (tiler.x.cut(height), extras), len(problem.x))


def _column_blocks(tiler: Tiler, operand: Array | None) -> tuple[Side, Array | None]:
    width = tiler.layout.tile[1]
    return tiler.y.cut(width), None if operand is None else cut(operand, width, 0)


def _apart(layout: Layout, tile: Array) -> Array:
    """XLA's GPU autotuner takes minutes over direct differences fused with a sum."""
    return lax.optimization_barrier(tile) if _is_kept_apart(layout) else tile


def _is_kept_apart(layout: Layout) -> bool:
    return layout.gpu and layout.formulation == "cdist"


def _multiply(layout: Layout, tile: Array, vectors: Any) -> Array:
    if not layout.gpu:
        return matmul(tile, vectors)
    tile = _apart(layout, tile)
    if vectors.shape[1] == 1:
        return jnp.sum(tile * vectors.T, axis=1, keepdims=True)
    # A GPU adds a product's terms one by one, so a long row goes in chunks.
    fitting = (depth for depth in _COLUMNS_A_PRODUCT if len(vectors) % depth == 0)
    depth = next(fitting, even_step(len(vectors), _COLUMNS_A_PRODUCT[0]))
    chunks = cut(vectors, depth, 0)
    tile = jnp.pad(tile, ((0, 0), (0, len(chunks) * depth - len(vectors))))
    parts = jax.vmap(matmul, (1, 0))(tile.reshape(len(tile), -1, depth), chunks)
    return jnp.sum(parts, axis=0)
