"""What a pair formula is told of the points, and what engines are told of it in return."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gramian._core.embeddings import Columns
from gramian._core.pairs.program import Program
from gramian._core.statistics import Statistic


class Setting(NamedTuple):
    widths: tuple[int, int]  # of X and Y
    dtype: np.dtype
    columns: tuple[Sequence[int], Sequence[int]]  # those of each that `on` has left

    @classmethod
    def of(cls, widths: tuple[int, int], dtype: np.dtype) -> "Setting":
        return cls(widths, dtype, (range(widths[0]), range(widths[1])))

    def transposed(self) -> "Setting":
        return Setting(self.widths[::-1], self.dtype, self.columns[::-1])


class Sum(NamedTuple):
    """A built-in statistic of the same columns of both points; for None, of all."""

    kind: type[Statistic]
    columns: Sequence[int] | None

    @property
    def statistic(self) -> Statistic:
        if isinstance(self.columns, range):
            return self.kind(embedding=Columns(bounds=(self.columns.start, self.columns.stop)))
        return self.kind(embedding=None if self.columns is None else Columns(tuple(self.columns)))


class Binding(NamedTuple):
    program: Program
    sums: tuple[Sum, ...]
    dtype: np.dtype
    is_symmetric: bool = False
    holds_parameters: bool = False  # some are among its constants, and so have no gradient
