"""One checked request, as engines receive it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gramian._arrays.cache import Cache, shallow_copy
from gramian._arrays.inputs import leading_array
from gramian._arrays.libraries import FLOAT64, Array, Namespace, is_tracked, strip_of
from gramian._arrays.memory import allocated
from gramian._core.formula import Expression, Formula
from gramian._core.options import Options
from gramian._core.reductions import Partial, Reduction, RowReduction
from gramian._core.stack import Stack

_ON_HOST = frozenset({np.ndarray, float})


def leader(kernel: Expression, arrays: Sequence[Array]) -> Array | None:
    """The array whose library and device the result takes; None for the host."""
    leaves = kernel._leaves()
    if _ON_HOST.issuperset(map(type, (*arrays, *leaves))):  # asked many times in every call
        return None
    return leading_array([*arrays, *filter(is_tracked, leaves)])


@dataclass(frozen=True, eq=False)
class Job:
    """`x` is (n, d) and `y` is (m, d), with n, m, d ≥ 1. Only a pair formula takes two widths.

    Arrays keep the dtype and layout they came in, and host ones may be memmaps or CSR, so that
    nothing is copied whole: engines convert to `dtype` block by block.
    """

    kernel: Expression
    x: Array
    y: Array
    dtype: np.dtype
    reduction: Reduction
    options: Options
    operand: Array | None = None
    symmetric: bool = False  # y is x, and k(x, y) = k(y, x)
    skipped_diagonal: int | None = None  # entries (i, i + this) do not count
    x_cache: Cache | None = None  # kept by `Points` for whatever depends on that side alone
    y_cache: Cache | None = None
    kernel_cache: Cache | None = None  # kept by a driver for jobs that differ only in their arrays
    out: np.ndarray | None = None  # its last entry is written last
    finish: bool = True  # False returns the partial, for a driver to merge
    members: int = 1  # with more it is a `Stack`, and every array holds their rows in turn

    @property
    def shape(self) -> tuple[int, int]:
        return self.x.shape[0], self.y.shape[0] // self.members

    @property
    def stack(self) -> Stack:
        return Stack(self.members, self.x.shape[0] // self.members, self.shape[1])

    @property
    def features(self) -> int:
        return max(self.x.shape[1], self.y.shape[1])

    @property
    def sides(self) -> tuple[Array, ...]:
        """x, and y unless it is x."""
        return (self.x,) if self.symmetric else (self.x, self.y)

    @property
    def arrays(self) -> list[Array]:
        return [self.x, self.y] if self.operand is None else [self.x, self.y, self.operand]

    @property
    def lead(self) -> Array | None:
        return leader(self.kernel, self.arrays)

    @property
    def vectors(self) -> int:
        """The numbers in a row of the operand."""
        return 1 if self.operand is None else math.prod(self.operand.shape[1:])

    @property
    def row_reduction(self) -> RowReduction:
        assert isinstance(self.reduction, RowReduction)
        return self.reduction

    @property
    def reduces_rows(self) -> bool:
        return not (self.reduction.stores_matrix or self.reduction.pairs_rows)

    @property
    def meets_itself(self) -> bool:
        """Of a whole matrix: whether it matters that y is x."""
        return self.symmetric or self.skipped_diagonal is not None

    @property
    def is_mirrored(self) -> bool:
        """Whether the result is a symmetric matrix."""
        return self.symmetric and self.reduction.stores_matrix

    @property
    def partial_size(self) -> int:
        """The numbers in a row of a partial."""
        return sum(math.prod(part.shape) for part in self.reduction.parts(self.vectors))

    def empty_result(self, rows: int) -> Any:
        """A row reduction's result on the host, for so many rows that have met no columns."""
        partial = self.row_reduction.empty(rows, self.vectors, self.dtype, np.intp, np)
        kernel = self.kernel._map(
            lambda leaf: np.ones(np.shape(leaf))[()] if np.ndim(leaf) else 1.0
        )
        with np.errstate(all="ignore"):
            return self.conclude(partial, Formula(kernel), np)

    def room_for(self, part: np.ndarray) -> np.ndarray:
        """A host array for all the rows of one part of the result, given some of them."""
        shape = self.shape[0], *part.shape[1:]
        dtype = self.dtype if part.dtype.kind == "f" else part.dtype
        return allocated(shape, dtype, "Ask for fewer rows or columns at a time.")

    def conclude(self, partial: Partial, formula: Formula, xp: Namespace) -> Any:
        return self.row_reduction.finish(partial, formula, xp) if self.finish else partial

    def on(self, x: Array, y: Array, operand: Array | None) -> Self:
        """The same job on other arrays like its own."""
        return shallow_copy(self, x=x, y=y, operand=operand)

    def with_points(self, x: Array, y: Array, **changes: Any) -> Self:
        """The same job on points with other values, for which what `Points` keeps is wrong."""
        return replace(self, x=x, y=y, x_cache=None, y_cache=None, **changes)

    def with_options(self, **changes: Any) -> Self:
        return replace(self, options=replace(self.options, **changes))

    def in_float64(self) -> Self:
        return replace(self, dtype=FLOAT64, kernel_cache=None)

    def transposed(self, operand: Array | None = None) -> Self:
        skipped = None if self.skipped_diagonal is None else -self.skipped_diagonal
        sides = {"x": self.y, "y": self.x, "x_cache": self.y_cache, "y_cache": self.x_cache}
        job = replace(self, **sides, operand=operand, skipped_diagonal=skipped)
        if self.symmetric or (kernel := self.kernel._transposed()) is self.kernel:
            return job
        return replace(job, kernel=kernel, kernel_cache=None)

    def block(self, rows: slice, columns: slice) -> Self:
        """The job of a strip of rows against some columns, which returns its partial."""
        stack = self.stack
        points = stack.points(rows, columns)
        x, y = strip_of(self.x, rows), strip_of(self.y, points)
        operand = strip_of(self.operand, points)
        return self.holding(x, y, operand, stack.shift(rows, columns), stack.count(rows))

    def holding(
        self, x: Array, y: Array, operand: Array | None, shift: int | None, members: int = 1
    ) -> Self:
        """The same, for a driver that fetches a block's arrays itself.

        Entries (i, i + `shift`) lie on the whole matrix's diagonal; with None, no entry does.
        """
        skipped = self.skipped_diagonal
        return replace(
            self,
            x=x,
            y=y,
            operand=operand,
            reduction=self.reduction.limited_to(y.shape[0] // members),
            symmetric=self.symmetric and shift == 0 and x.shape[0] == y.shape[0],
            skipped_diagonal=None if skipped is None or shift is None else skipped + shift,
            x_cache=self.x_cache if x is self.x else None,
            y_cache=self.y_cache if y is self.y else None,
            out=None,
            finish=False,
            members=members,
        )
