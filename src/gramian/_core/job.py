"""One checked request, as engines receive it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from gramian._arrays.cache import Cache
from gramian._arrays.libraries import Array, Namespace
from gramian._core.formula import Expression, Formula
from gramian._core.options import Options
from gramian._core.reductions import Partial, Reduction, RowReduction

# The dense matrix of any X and Y that are laid out like one job's.
Repeat: TypeAlias = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Job:
    """`x` is (n, d) and `y` is (m, d), with n, m, d ≥ 1.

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
    symmetric: bool = False  # y is x
    skipped_diagonal: int | None = None  # entries (i, i + this) do not count
    x_cache: Cache | None = None  # kept by `Points` for whatever depends on that side alone
    y_cache: Cache | None = None
    kernel_cache: Cache | None = None  # kept by a driver for jobs that differ only in their arrays
    out: np.ndarray | None = None  # its last entry is written last
    finish: bool = True  # False returns the partial, for a driver to merge

    @property
    def shape(self) -> tuple[int, int]:
        return self.x.shape[0], self.y.shape[0]

    @property
    def features(self) -> int:
        return self.x.shape[1]

    @property
    def arrays(self) -> list[Array]:
        return [self.x, self.y] if self.operand is None else [self.x, self.y, self.operand]

    def conclude(self, partial: Partial, formula: Formula, xp: Namespace) -> Any:
        assert isinstance(self.reduction, RowReduction)
        return self.reduction.finish(partial, formula, xp) if self.finish else partial
