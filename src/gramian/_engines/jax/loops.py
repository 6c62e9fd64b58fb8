"""The loops over tiles that store or sum them."""

import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gramian._arrays.libraries import Array, even_step, fold_pairwise, matmul, spans
from gramian._core.reductions import Average, Partial, Product
from gramian._engines.jax.blocks import (
    cut,
    fold,
    full,
    map_rows,
    recomputed,
    unwritten,
    varying,
    varying_axes,
)
from gramian._engines.jax.layout import Layout
from gramian._engines.jax.tiles import PADDING, Problem, Side, Tiler

_LANES = 8
_COLUMNS_A_PRODUCT = (1024, 512, 256, 128)


def dense(layout: Layout, problem: Problem) -> Array:
    tiler, shape = Tiler(layout, problem), (len(problem.x), len(problem.y))
    height, width = layout.tile
    if layout.tile == shape:
        tile = _apart(layout, tiler.view(tiler.x, tiler.y))  # the caller may go on to sum it
        # Each GPU thread runs the same arithmetic on x − y as another does on y − x.
        elementwise = layout.gpu and layout.formulation == "cdist" and problem.formula.is_even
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
    tiler = Tiler(layout, problem, differentiated=True)
    strip = recomputed(lambda rows: tiler.view(rows, tiler.y))
    return map_rows(strip, tiler.x.cut(layout.tile[0]), len(problem.x))


def paired(layout: Layout, problem: Problem) -> Array:
    tiler = Tiler(layout, problem)
    return tiler.paired(tiler.x.points, tiler.y.points)


def reduce_tile(
    tiler: Tiler, rows: Side, columns: Side, operand: Array | None, names: Array | None = None
) -> Partial:
    """The partial of one tile. `names` numbers its columns, if their own index does not."""
    reduction, tile = tiler.layout.row_reduction, functools.partial(tiler.masked_view, rows)
    partial = _TILE_REDUCERS.get(type(reduction), _any_tile)(tiler.layout, tile, columns, operand)
    return reduction.renumbered(partial, (columns.index if names is None else names).__getitem__)


def _any_tile(layout: Layout, tile: Any, columns: Side, operand: Any) -> Partial:
    return layout.row_reduction.reduce(_apart(layout, tile(columns)), operand, 0, jnp)


def _average_tile(layout: Layout, tile: Any, columns: Side, operand: Any) -> Partial:
    average: Any = layout.reduction
    entries = _apart(layout, tile(columns))
    return average.reduce(entries, operand, 0, jnp, lambda a, b, _: _multiply(layout, a, b))


def _product_tile(layout: Layout, tile: Any, columns: Side, operand: Any) -> Partial:
    width = len(columns.index)
    if not (_is_kept_apart(layout) and operand.shape[1] == 1 and width % _LANES == 0):
        return (_multiply(layout, tile(columns), operand),)
    # The tile must pass through memory before it is summed, so it is first folded in registers.
    lanes = (
        tile(jax.tree.map(operator.itemgetter(lane), columns)) * operand[lane].T
        for lane in spans(width, width // _LANES)
    )
    return (jnp.sum(_apart(layout, fold_pairwise(operator.add, lanes)), axis=1, keepdims=True),)


_TILE_REDUCERS = {Product: _product_tile, Average: _average_tile}


def reduced(layout: Layout, problem: Problem, differentiated: bool = False) -> Partial:
    tiler, reduction = Tiler(layout, problem, differentiated), layout.row_reduction
    empty = reduction.empty(layout.tile[0], problem.vectors, problem.x.dtype, jnp.int32, jnp)
    empty = tuple(varying(part, varying_axes(problem.x)) for part in empty)
    merge = functools.partial(reduction.merge, xp=jnp)
    return _folded(tiler, problem.operand, merge, empty, functools.partial(reduce_tile, tiler))


def summed(layout: Layout, fixed: Partial, problem: Problem) -> Array:
    """The last part of a partial that `is_sum`, to be differentiated."""
    tiler, reduction = Tiler(layout, problem, differentiated=True), layout.row_reduction
    zeros = full((layout.tile[0], *reduction.parts(problem.vectors)[-1].shape), 0, problem.x)

    def part(rows: Side, columns: Side, operand: Array | None, *fixed: Array) -> Array:
        tile = tiler.masked_view(rows, columns)
        padding = jnp.expand_dims(rows.index == PADDING, (*range(tile.ndim - 2), -1))
        tile = jnp.where(padding, reduction.masked, tile)
        return reduction.summand(tile, operand, fixed, jnp, lambda a, b, _: _multiply(layout, a, b))

    return _folded(tiler, problem.operand, operator.add, zeros, part, *fixed)


def _folded(tiler: Tiler, operand: Any, merge: Any, empty: Any, part: Any, *by_row: Array) -> Any:
    """Merges `part(rows, columns, operand, *by_row)` of the tiles along each strip of rows.

    What is differentiated keeps O(n + m) values, to any order.
    """
    (height, width), lean = tiler.layout.tile, recomputed if tiler.differentiated else lambda f: f
    blocks = tiler.y.cut(width), None if operand is None else cut(operand, width, 0)

    def strip(own: tuple[Any, ...]) -> Any:
        return fold(merge, empty, lambda block: lean(part)(own[0], *block, *own[1:]), blocks)

    strips = tiler.x.cut(height), *(cut(values, height) for values in by_row)
    return map_rows(lean(strip), strips, len(tiler.x.index))


def _apart(layout: Layout, tile: Array) -> Array:
    """XLA's GPU autotuner takes minutes over direct differences fused with a sum."""
    return lax.optimization_barrier(tile) if _is_kept_apart(layout) else tile


def _is_kept_apart(layout: Layout) -> bool:
    return layout.gpu and layout.formulation == "cdist"


def _multiply(layout: Layout, tile: Array, vectors: Any) -> Array:
    if not layout.gpu:
        return matmul(tile, vectors, jnp)
    tile = _apart(layout, tile)
    if vectors.shape[1] == 1:
        return jnp.sum(tile * vectors.T, axis=1, keepdims=True)
    # A GPU adds a product's terms one by one, so a long row goes in chunks.
    fitting = (depth for depth in _COLUMNS_A_PRODUCT if len(vectors) % depth == 0)
    depth = next(fitting, even_step(len(vectors), _COLUMNS_A_PRODUCT[0]))
    chunks = cut(vectors, depth, 0)
    tile = jnp.pad(tile, ((0, 0), (0, len(chunks) * depth - len(vectors))))
    each = jax.vmap(functools.partial(matmul, xp=jnp), (1, 0))
    return jnp.sum(each(tile.reshape(len(tile), -1, depth), chunks), axis=0)
