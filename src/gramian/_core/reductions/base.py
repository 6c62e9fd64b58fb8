"""The interface of a reduction.

Reductions are hashable and hold no arrays: the `operand`, with one row for each column of the
matrix, travels beside them. An engine's fast paths match exact types, so a subclass of anything
here runs by its own methods.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np

from gramian._arrays.libraries import Array, Namespace
from gramian._core.formula import Formula
from gramian._core.pieces import forget_facts

Partial: TypeAlias = tuple[Array, ...]
Multiply: TypeAlias = Callable[[Array, Array, Namespace], Array]  # a tile by vectors


@dataclass(frozen=True)
class Reduction:
    """The result has one of three forms: the matrix, its diagonal, or something for each row."""

    stores_matrix: ClassVar[bool] = False
    pairs_rows: ClassVar[bool] = False
    ranks: ClassVar[bool] = False  # the view is `Formula.scores`, and a tie must stay a tie

    def view(self, formula: Formula, statistics: Sequence[Array], xp: Namespace) -> Array:
        """The elementwise function of the statistics that this reduction works on."""
        return formula.values(statistics, xp)

    @property
    def layers(self) -> tuple[int, ...]:
        """The axes of the view before those of the tile."""
        return ()

    def allowance(self, formula: Formula) -> tuple[float, float]:
        """The error that r² may carry, in tolerances: over the log slope, and relative to r²."""
        # For mixtures of Gaussians r² |dk| ≤ k(0)/e.
        return 0.8, 0.8 * math.e

    def limited_to(self, columns: int) -> Self:
        """The reduction of a block that has only so many columns."""
        return self

    def parts(self, vectors: int) -> tuple["Part", ...]:
        """What a partial holds, if each row of the operand has so many numbers."""
        return ()


@dataclass(frozen=True)
class Dense(Reduction):
    """The (n, m) matrix."""

    stores_matrix = True


@dataclass(frozen=True)
class Paired(Reduction):
    """k(xᵢ, yᵢ) for two sides of equal length."""

    pairs_rows = True


class Part(NamedTuple):
    """One array of a partial, for one row. It holds column numbers if `empty` is None."""

    shape: tuple[int, ...]
    empty: float | None


@dataclass(frozen=True)
class RowReduction(Reduction):
    """Turns a tile into a partial result: a tuple of arrays, with a row for each of the tile's."""

    masked: ClassVar[float]  # stands in the view for an entry that must not count
    # A driver may leave out what is negligible beside `floors`. Sums may lose a tolerance of it.
    may_drop: ClassVar[bool] = False
    underflows: ClassVar[bool] = False  # entries below the normal range may be dropped too
    # With its other parts held fixed, a partial's last is the sum of each tile's `summand`. So
    # derivatives go tile by tile. Those of any other reduction go through strips of whole rows.
    is_sum: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        for method in ("reduce", "merge"):
            forget_facts(cls, RowReduction, method, ["is_sum"])

    def reduce(self, tile: Array, operand: Array | None, start: Array, xp: Namespace) -> Partial:
        """Reduce a tile of the view whose first column is column `start` of the matrix."""
        raise NotImplementedError

    def merge(self, a: Partial, b: Partial, xp: Namespace) -> Partial:
        """The partial of both sets of columns, in whichever order they come."""
        raise NotImplementedError

    def finish(self, partial: Partial, formula: Formula, xp: Namespace) -> Any:
        """An array, or a tuple of them."""
        raise NotImplementedError

    def summand(
        self, tile: Array, operand: Array | None, fixed: Partial, xp: Namespace, multiply: Multiply
    ) -> Array:
        """For `is_sum`, in a form to differentiate. No result may depend on the `fixed` parts."""
        return self.reduce(tile, operand, 0, xp)[-1]

    def check(self, operand: Array, first_row: int = 0) -> None:
        """Refuses values that rows of a host operand must not hold."""

    def floors(self, partial: Partial, formula: Formula, xp: Namespace) -> Array:
        """For `may_drop`, (rows, c): the log of each sum, or the score that a column must reach."""
        raise NotImplementedError

    def log_masses(self, operand: Array | None, xp: Namespace) -> Array | None:
        """For `may_drop`, (columns, c): the log of each entry's factor in the sums; None for 0."""
        return None

    def without_cancelling(self, operand: Array | None, xp: Namespace) -> Array | None:
        """The operand whose partial `floors` takes."""
        return operand

    def empty(self, rows: int, vectors: int, dtype: Any, index: Any, xp: Namespace) -> Partial:
        """The partial of no columns at all. The largest `index` stands for no column."""
        return tuple(
            xp.full((rows, *shape), np.iinfo(index).max, dtype=index)
            if empty is None
            else xp.full((rows, *shape), empty, dtype=dtype)
            for shape, empty in self.parts(vectors)
        )

    @property
    def names_columns(self) -> int:
        """How many column numbers a row of a partial holds."""
        return sum(math.prod(part.shape) for part in self.parts(1) if part.empty is None)

    def renumbered(self, partial: Partial, rename: Callable[[Array], Array]) -> Partial:
        """After a driver has sorted or split the columns."""
        pairs = zip(self.parts(1), partial, strict=True)
        return tuple(rename(array) if part.empty is None else array for part, array in pairs)
