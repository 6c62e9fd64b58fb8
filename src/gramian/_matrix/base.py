"""All that methods know of a kernel matrix, beyond what its users do."""

import dataclasses
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, Self, TypeAlias

import numpy as np

from gramian._arrays import pytrees
from gramian._arrays.cache import Recent
from gramian._arrays.inputs import result_dtype
from gramian._arrays.libraries import Array, Library, keeping_float64, layout_of, library_of
from gramian._arrays.placement import Workspace
from gramian._arrays.points import Points
from gramian._core.formula import Expression, is_self_contained, is_symmetric, reads_columns
from gramian._core.job import Job, leader
from gramian._core.options import Options
from gramian._core.pairs.binding import Setting
from gramian._core.reductions import Reduction
from gramian._engines import route
from gramian._matrix.formulas import require_suited

Call: TypeAlias = Callable[[Array, Array, Array | None], Any]  # of x, y and the operand
Side: TypeAlias = Points | Array  # an array is held as it is


def run_and_keep(job: Job, calls: Recent[Call], key: Hashable) -> Any:
    """For a self-contained kernel between NumPy arrays, with no `out`.

    Only what no array's values decided is kept, so a repeat gives the bits of a first call.
    """
    prepared = route.prepare(job)
    if not prepared.read_values and (job.operand is None or type(job.operand) is np.ndarray):
        run, hollow = prepared.run, job.on(None, None, None)
        calls[key] = lambda x, y, operand: run(hollow.on(x, y, operand))
    return prepared.run(job)


class MatrixBase:
    """A kernel between checked points. Nothing here checks them again, or changes a matrix."""

    kernel: Expression
    rows: Points
    columns: Points
    one_sided: bool  # made by k.lazy(X), so that its columns are its rows
    options: Options
    members: int  # more than one only for a stack, which never leaves the package

    @classmethod
    def between(
        cls, kernel: Expression, x: Side, y: Side | None, options: Options, members: int = 1
    ) -> Self:
        matrix = object.__new__(cls)
        matrix._hold(kernel, x, y, options, members)
        return matrix

    def _hold(
        self, kernel: Expression, x: Side, y: Side | None, options: Options, members: int = 1
    ) -> None:
        x = x if isinstance(x, Points) else Points._wrap(x)
        y = y if y is None or isinstance(y, Points) else Points._wrap(y)
        self.kernel, self.options, self.members = kernel, options, members
        self.rows, self.columns, self.one_sided = x, x if y is None else y, y is None
        self._is_plain: bool | None = None
        self._calls: Recent[Call] = Recent()
        self._bound: dict[np.dtype, Expression] = {}

    @property
    def x(self) -> Array:
        return self.rows._array

    @property
    def y(self) -> Array:
        return self.columns._array

    @property
    def ndim(self) -> int:
        return max(self.rows._array.ndim, self.columns._array.ndim)

    @property
    def is_plain(self) -> bool:
        """Whether it needs no other library, and what is prepared for it may be kept."""
        if self._is_plain is None:
            on_host = type(self.rows._array) is type(self.columns._array) is np.ndarray
            self._is_plain = on_host and is_self_contained(self.kernel)
        return self._is_plain

    @property
    def _other(self) -> Points | None:
        return None if self.one_sided else self.columns

    def on_points(self, x: Side, y: Side | None = None) -> Self:
        return self.between(self.kernel, x, y, self.options)

    def with_kernel(self, kernel: Expression) -> Self:
        return self.between(kernel, self.rows, self._other, self.options)

    def with_options(self, **changes: Any) -> Self:
        options = dataclasses.replace(self.options, **changes)
        return self.between(self.kernel, self.rows, self._other, options)

    def bound(self, dtype: np.dtype | None = None) -> Expression:
        """The kernel as engines take it: each pair formula is traced, once."""
        if not reads_columns(self.kernel):
            return self.kernel
        dtype = dtype or result_dtype(self._arrays(), library_of(self.lead()))
        if dtype not in self._bound:
            widths = self.x.shape[-1], self.y.shape[-1]
            self._bound[dtype] = self.kernel._bound(Setting.of(widths, dtype))
        return self._bound[dtype]

    def lead(self, *operands: Array | None) -> Array | None:
        """The array whose library and device a result takes; None for the host."""
        return leader(self.kernel, self._arrays(*operands))

    def workspace(self, *operands: Array | None) -> Workspace:
        return Workspace.of(self.lead(*operands), self._arrays(*operands))

    def _arrays(self, *operands: Array | None) -> list[Array]:
        return [a for a in (self.rows._array, self.columns._array, *operands) if a is not None]

    def require_unbatched(self, use: str) -> None:
        if self.ndim > 2:
            raise ValueError(
                f"{use} takes no batch axes, but the matrix has shape {self.shape}; "  # type: ignore[attr-defined]
                "loop over the batch, with a matrix for each member"
            )

    def run(
        self,
        reduction: Reduction,
        operand: Array | None = None,
        skip_diagonal: bool = False,
        out: np.ndarray | None = None,
    ) -> Any:
        """What is prepared for each kind of use is kept, so a repeat asks no engine."""
        x, y = self.rows._array, self.columns._array
        use = reduction, skip_diagonal, layout_of(x), layout_of(y), layout_of(operand)
        if out is None and (call := self._calls.get(use)):
            return call(x, y, operand)
        job, library = self._job(reduction, skip_diagonal, operand, out)
        if out is None and library == "host" and self.is_plain:
            return run_and_keep(job, self._calls, use)
        with keeping_float64(library, job.dtype):
            return route.run(job)

    @contextmanager
    def job(
        self,
        reduction: Reduction,
        skip_diagonal: bool = False,
        operand: Array | None = None,
        out: np.ndarray | None = None,
    ) -> Iterator[Job]:
        """The job, in a scope where arithmetic on its arrays keeps their precision."""
        job, library = self._job(reduction, skip_diagonal, operand, out)
        with keeping_float64(library, job.dtype):
            yield job

    def _job(
        self,
        reduction: Reduction,
        skip_diagonal: bool,
        operand: Array | None,
        out: np.ndarray | None,
    ) -> tuple[Job, Library]:
        self.require_unbatched("this function")
        if skip_diagonal and not self.one_sided:
            raise ValueError("skip_diagonal needs the symmetric matrix: use k.lazy(X), with no Y")
        pytrees.register_declared()
        arrays = self._arrays(operand)
        is_numpy = self.is_plain and (operand is None or type(operand) is np.ndarray)
        library = "host" if is_numpy else library_of(leader(self.kernel, arrays))
        dtype = result_dtype(arrays, library)
        kernel, symmetric = self.bound(dtype), self.one_sided
        if kernel is not self.kernel:
            require_suited(kernel, reduction)
            symmetric = symmetric and is_symmetric(kernel)
        job = Job(
            kernel,
            self.rows._array,
            self.columns._array,
            dtype,
            reduction,
            self.options,
            operand=operand,
            symmetric=symmetric,
            skipped_diagonal=0 if skip_diagonal else None,
            x_cache=self.rows._cache,
            y_cache=self.columns._cache,
            out=out,
            members=self.members,
        )
        return job, library
