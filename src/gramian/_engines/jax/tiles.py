"""One tile of the matrix, from a block of rows and a block of columns."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from gramian._arrays.libraries import Array
from gramian._core.accuracy import allowance
from gramian._core.statistics import Coordinates, SquaredDistance, Statistic
from gramian._engines.jax import direct, expansion
from gramian._engines.jax.blocks import cut, fenced, full
from gramian._engines.jax.expansion import Expanded, Expansion, Pairs
from gramian._engines.jax.formula import DeviceFormula
from gramian._engines.jax.layout import Layout

PADDING = 2**31 - 1  # as in any partial, the largest index stands for no column


class Extent(NamedTuple):
    """Integers that are operands, so that one program serves many sizes and blocks."""

    rows: Array  # rows of x beyond this many are padding
    columns: Array
    diagonal: Array | None  # entries (i, i + this) pair a point with itself
    skipped: Array | None  # entries (i, i + this) do not count


class Reference(NamedTuple):
    """What the expansion needs of y alone, for each statistic; None where there is no need."""

    centres: tuple[Array | None, ...]
    expanded: tuple[Expanded | None, ...]


class Problem(NamedTuple):
    """The operands of a compiled program."""

    formula: DeviceFormula
    x: Array
    y: Array
    operand: Array | None
    extent: Extent
    reference: Reference | None = None

    @property
    def vectors(self) -> int:
        return 1 if self.operand is None else math.prod(self.operand.shape[1:])


class Side(NamedTuple):
    """Points ready for tiles. Every array has one row per point, so it can be cut or reordered."""

    index: Array  # each point's place in the matrix, or PADDING
    points: tuple[Array, ...]  # embedded, for each statistic
    expanded: tuple[Expanded | None, ...]

    def cut(self, size: int) -> "Side":
        points, expanded = jax.tree.map(lambda leaf: cut(leaf, size), (self.points, self.expanded))
        return Side(cut(self.index, size, PADDING), points, expanded)

    def window(self, start: Array, size: int) -> "Side":
        return jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, start, size), self)


class Tiler:
    """Prepares the sides `x` and `y` of a problem, and makes the tile for any blocks of them."""

    def __init__(self, layout: Layout, problem: Problem, differentiated: bool = False) -> None:
        self.layout, self.extent, self.differentiated = layout, problem.extent, differentiated
        self.formula = problem.formula.with_derivative_rules()
        self.ceiling, statistics = self.formula.ceiling(problem.x.dtype), self.formula.statistics
        self.expansions = [self._expansion(i, problem.x.dtype) for i in range(len(statistics))]
        x, y = (tuple(s.embed(side, jnp) for s in statistics) for side in (problem.x, problem.y))
        self.centres, expanded_y = self.reference = problem.reference or self._reference(y)
        expanded_x = self._expand(x, self.centres, left=True)
        self.x = Side(_index(problem.x, self.extent.rows), x, expanded_x)
        self.y = Side(_index(problem.y, self.extent.columns), y, expanded_y)

    def _expansion(self, index: int, dtype: Any) -> Expansion | None:
        layout, formula = self.layout, self.formula
        if layout.formulation == "cdist" or type(formula.statistics[index]) is not SquaredDistance:
            return None
        allowed = allowance(formula, index, layout.reduction, dtype) if layout.guarded else None
        return Expansion(allowed, layout.halves, self.ceiling, formula.log_slope(index) < math.inf)

    def _reference(self, y: tuple[Array, ...]) -> Reference:
        pairs = zip(self.expansions, y, strict=True)
        centres = tuple(method and expansion.centre(p, self.extent.columns) for method, p in pairs)
        return Reference(centres, self._expand(y, centres, left=False))

    def _expand(self, points: Any, centres: Any, left: bool) -> tuple[Expanded | None, ...]:
        each = zip(self.expansions, self.formula.statistics, points, centres, strict=True)
        return tuple(way.expand(p, c, s.scale, left) if way else None for way, s, p, c in each)

    def view(self, rows: Side, columns: Side) -> Array:
        """The reduction's view of a tile. Entries that `uncounted` marks hold anything."""
        if self.layout.gpu or self.layout.formulation == "expansion":
            return self._view(rows, columns)

        def view(rows: Side, transposed: Side) -> Array:
            return self._view(rows, jax.tree.map(jnp.transpose, transposed))

        shape = *self.layout.reduction.layers, len(rows.index), len(columns.index)
        like = full(shape, 0, rows.points[0])
        return fenced(view, like, rows, jax.tree.map(jnp.transpose, columns))

    def _view(self, rows: Side, columns: Side) -> Array:
        tiles = [self.statistic(index, rows, columns) for index in range(len(self.expansions))]
        unused = self.uncounted(rows, columns) | (rows.index == PADDING)[:, None]
        for index, statistic in enumerate(self.formula.statistics):
            if type(statistic) is Coordinates:  # for which padding is harmless: it repeats a point
                counted = None if self.extent.skipped is None else ~unused
                tiles[index] = tiles[index]._replace(
                    counted=counted, may_be_derived=self.differentiated
                )
            elif self.differentiated:
                # A profile that is singular at zero would turn a zero cotangent into NaN.
                tiles[index] = jnp.where(unused, 1, tiles[index])
        return self.view_of(tiles)

    def masked_view(self, rows: Side, columns: Side) -> Array:
        reduction, uncounted = self.layout.row_reduction, self.uncounted(rows, columns)
        uncounted = jnp.expand_dims(uncounted, range(len(reduction.layers)))
        return jnp.where(uncounted, reduction.masked, self.view(rows, columns))

    def uncounted(self, rows: Side, columns: Side) -> Array:
        return (columns.index == PADDING)[None, :] | _on(self.extent.skipped, rows, columns)

    def statistic(self, index: int, rows: Side, columns: Side) -> Array:
        statistic, method = self.formula.statistics[index], self.expansions[index]
        x, y = rows.points[index], columns.points[index]
        if method is None:
            return self.capped(statistic, direct.between(statistic, x, y))
        zero = (rows.index == PADDING)[:, None] | self.uncounted(rows, columns)
        zero |= _on(self.extent.diagonal, rows, columns)
        expanded: Any = rows.expanded[index], columns.expanded[index]
        pairs = Pairs(x, y, statistic.scale, self.centres[index], expanded[0], expanded[1], zero)
        return expansion.squared_distances(method, pairs)

    def paired(self, x: tuple[Array, ...], y: tuple[Array, ...]) -> Array:
        """The view between matching rows of embedded points, by direct differences."""
        tiles = [
            self.capped(statistic, statistic.paired(a, b, direct.elementwise))
            for statistic, a, b in zip(self.formula.statistics, x, y, strict=True)
        ]
        return self.view_of(tiles)

    def view_of(self, statistics: list[Array]) -> Array:
        return self.layout.reduction.view(self.formula, statistics, jnp)

    def capped(self, statistic: Statistic, tile: Array) -> Array:
        return jnp.where(tile > self.ceiling, self.ceiling, tile) if statistic.is_distance else tile


def _index(points: Array, count: Array) -> Array:
    index = jnp.arange(points.shape[0], dtype=jnp.int32)
    return jnp.where(index < count, index, PADDING)


def _on(diagonal: Array | None, rows: Side, columns: Side) -> Array | bool:
    return diagonal is not None and (rows.index + diagonal)[:, None] == columns.index[None, :]
