"""The kernel matrix that is never stored: the one way in to the engines."""

import math
import operator
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from gramian._arrays import pytrees
from gramian._arrays.libraries import Array, library_of, namespace_of, total
from gramian._arrays.memory import DENSE_REMEDY, require_memory
from gramian._arrays.moving import is_in_host_memory
from gramian._arrays.placement import replicated
from gramian._arrays.reshaping import as_column, for_any_shape, only_column, transposed
from gramian._arrays.tensors import with_uncompiled_methods
from gramian._core.formula import is_symmetric, reads_columns
from gramian._core.options import Options, with_device_found
from gramian._core.plan import Plan
from gramian._core.reductions import Average, Dense, LogSumExp, Paired, Product, TopK, VectorSum
from gramian._core.stack import by_member
from gramian._engines import route
from gramian._matrix import blocks
from gramian._matrix.base import MatrixBase
from gramian._matrix.batches import Batched, Group, batch_of
from gramian._matrix.checks import check_out
from gramian._matrix.formulas import vector_length
from gramian._matrix.indexing import are_same, checked_key, drop_axes, first_rows, select_rows
from gramian._matrix.members import batch_for
from gramian._matrix.operands import checked_vectors, checked_weights, with_room_to_sum
from gramian._matrix.tails import Tails

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

_PRODUCT = Product()
_summed = for_any_shape(total)


@with_uncompiled_methods
class KernelMatrix(MatrixBase, pytrees.Pytree):
    """k(X, Y) in O(n + m) memory, made by `k.lazy(X, Y)`. Each use computes what it needs.

    `skip_diagonal=True` leaves each point's pair with itself out of a reduction.

    >>> K = gm.RBF(gamma=1).lazy([[0.0], [1.0], [100.0]])
    >>> (K @ np.ones(3)).round(3)
    array([1.368, 1.368, 1.   ])
    >>> K.logsumexp(skip_diagonal=True).round().tolist()
    [-1.0, -1.0, -9801.0]
    """

    __array_ufunc__ = None  # makes NumPy hand `U @ K` to __rmatmul__

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError("a KernelMatrix is made by k.lazy(X, Y)")

    def _kept(self) -> Self:
        """With a tolerance, on snapshots of the points, so that a tree cannot go stale."""
        if self.options.tolerance is None:
            return self
        y = None if self._other is None else self._other._kept()
        return self.on_points(self.rows._kept(), y)

    @property
    def shape(self) -> tuple[int, ...]:
        """(n, m), after any batch axes."""
        return *batch_of(self._sides()), len(self.rows), len(self.columns) // self.members

    @property
    def ndim(self) -> int:
        """2, plus the number of batch axes."""
        return super().ndim

    @property
    def dtype(self) -> Any:
        """The dtype of the entries: float32 or float64."""
        space = self.workspace()
        return getattr(space.xp, space.dtype.name) if space.library == "other" else space.dtype

    @property
    def T(self) -> Self:
        """The transpose, which is lazy too: k(Y, X), if the kernel is symmetric."""
        if not self.one_sided:
            return self.between(self.kernel._transposed(), self.columns, self.rows, self.options)
        if not reads_columns(self.kernel) or is_symmetric(self.bound()):
            return self
        return self.with_kernel(self.kernel._transposed())

    @property
    def plan(self) -> Plan:
        """How `K @ v` will run: `engine`, `device`, `formulation`, `tile`, `memory` and `notes`."""

        def planned(matrix: Self, group: Group | None = None) -> Plan:
            with matrix.job(*matrix._row_sums()) as job:
                return route.prepare(job).plan()

        with self.workspace().scope():
            return planned(self) if self.ndim == 2 else batch_for(self, planned, {}, (0, 1)).first()

    def __repr__(self) -> str:
        return f"KernelMatrix({self.kernel!r}, X={self.rows!r}, Y={self._other!r})"

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        raise TypeError(
            "a KernelMatrix is not stored; call K.to_dense() if you want the array, "
            "or write U @ K as (K.T @ U.T).T if U is a DataFrame or sparse"
        )

    def __matmul__(self, vectors: Any) -> Array:
        """`K @ V`, for V of shape (m,) or (…, m, r)."""
        return self._multiply(vectors, "V", from_left=False)

    def __rmatmul__(self, vectors: Any) -> Array:
        """`U @ K`, for U of shape (n,) or (…, r, n)."""
        return self.T._multiply(vectors, "U", from_left=True)

    def _multiply(self, vectors: Any, name: str, from_left: bool) -> Array:
        given = checked_vectors(vectors, name, len(self.columns), from_left)
        if self.is_plain and type(given) is np.ndarray and given.ndim == 1 and self.ndim == 2:
            return self.run(_PRODUCT, given[:, None])[:, 0]  # the step of a solver

        def product(matrix: Self, group: Group, operand: Array) -> Array:
            return matrix.run(Product(), operand)

        with self.workspace(given).scope():
            if given.ndim == 1:
                return only_column(self._each(product, {name: Batched(as_column(given))}))
            result = self._each(product, {name: Batched(given)}, given.shape[-1])
            return transposed(result) if from_left else result

    def matvec(self, vectors: Any) -> Array:
        """`K @ v`, under the name SciPy's solvers look for."""
        return self @ vectors

    def rmatvec(self, vectors: Any) -> Array:
        """`K.T @ v`, under the name SciPy's solvers look for."""
        return self.T @ vectors

    rmatmat = rmatvec

    def as_linear_operator(self) -> "LinearOperator":
        """A SciPy operator that multiplies a block of columns in one pass."""
        from gramian._matrix.linear_operator import KernelOperator

        self.require_unbatched("a LinearOperator")
        with self.job(Dense()) as job:
            return KernelOperator(self, job.dtype)

    def to_dense(self, out: np.ndarray | None = None) -> Array:
        """The (…, n, m) array, written into `out` if given."""
        if out is not None:
            check_out(out, [self.x, self.y], self.shape, self.workspace().dtype)
        if self.ndim > 2:
            out = self._room_for_batch(out)

        def stored(matrix: Self, group: Group) -> Array:
            return matrix.run(Dense(), out=group.out)

        return self._each(stored, {}, len(self.columns), out=out)

    def _room_for_batch(self, out: np.ndarray | None) -> np.ndarray | None:
        space = self.workspace()
        if out is None and is_in_host_memory(self.lead()):
            require_memory(self.shape, space.dtype, DENSE_REMEDY)
        if out is None and space.library == "host" and self.options.max_memory:
            return np.empty(self.shape, space.dtype)  # a member alone may exceed it
        if out is not None and out.size:
            out[(-1,) * out.ndim] = math.nan
        return out

    def diagonal(self) -> Array:
        """k(xᵢ, yᵢ) for each i below min(n, m)."""
        size = min(self.shape[-2:])
        if self.ndim > 2:
            with self.workspace().scope():
                x, y = (first_rows(s, self.shape[:-2], size) for s in (self.rows, self.columns))
            square = self.on_points(x, y)
            return square._each(lambda k, _: k.on_points(k.rows, k.columns).diagonal())
        with self.job(Paired()) as job:
            if (in_blocks := blocks.diagonal(job)) is not None:
                return in_blocks
            x, y = (s if s.shape[0] == size else replicated(s)[:size, :] for s in (job.x, job.y))
            return route.run(job.with_points(x, y))

    def __getitem__(self, key: Any) -> Array:
        """The dense block of the chosen rows by the chosen columns; an integer drops its axis."""
        self.require_unbatched("indexing")
        keys = key if isinstance(key, tuple) else (key, slice(None))
        if len(keys) != 2:
            raise IndexError(f"a KernelMatrix has 2 axes, but got {len(keys)} indices")
        with self.job(Dense()) as job:
            rows, single_row = checked_key(keys[0], self.shape[0], "row")
            columns, single_column = checked_key(keys[1], self.shape[1], "column")
            same = self._other is None and are_same(rows, columns)
            if (block := blocks.entries(job, rows, columns, same and job.symmetric)) is None:
                y = None if same else select_rows(self.columns, columns)
                block = self.on_points(select_rows(self.rows, rows), y).to_dense()
            return drop_axes(block, single_row, single_column)

    def sum(self, axis: int | None = None, skip_diagonal: bool = False) -> Array:
        """Sum over each row (axis −1), over each column (axis −2), or over both.

        If a `Pairwise` gives vectors, each row or column has their sum.
        """
        if (length := vector_length(self.bound())) and axis is not None:
            return self._reducing(axis)._each(
                lambda matrix, _: matrix.run(VectorSum(length), None, skip_diagonal), width=length
            )

        def sums(matrix: Self, group: Group) -> Array:
            ones, is_total = matrix._ones(), axis is None and group.members == 1
            with matrix.job(Product(), skip_diagonal, ones) as job:
                if is_total and (in_blocks := blocks.total(job)) is not None:
                    return in_blocks
                rows = only_column(matrix.run(Product(), ones, skip_diagonal))
                if is_total:
                    return _summed(rows)
                xp = namespace_of(rows)
                return xp.sum(by_member(rows, group.members, xp), axis=1) if axis is None else rows

        return self._each(sums, width=None) if axis is None else self._reducing(axis)._each(sums)

    def logsumexp(
        self,
        axis: int = -1,
        weights: Any = None,
        skip_diagonal: bool = False,
        *,
        log_weights: Any = None,
    ) -> Array:
        """log Σⱼ wⱼ k(xᵢ, yⱼ), finite also where every k underflows.

        Give `weights` or their logs, not both. A log weight of −inf drops its column.
        """
        self._require_positive("logsumexp", "sum")
        reduced = self._reducing(axis)
        given, logs = checked_weights(
            weights, log_weights, len(reduced.columns), self._may_use_jax()
        )

        def of_rows(matrix: Self, group: Group, operand: Array | None) -> Array:
            return matrix.run(LogSumExp(logs), operand, skip_diagonal)

        result = reduced._each(of_rows, {"weights": Batched(given, 1)})
        is_checked = isinstance(result, np.ndarray) and not reads_columns(self.kernel)
        if is_checked and np.isnan(result.min(initial=0)):
            *batch, row = map(int, np.unravel_index(np.isnan(result).argmax(), result.shape))
            raise ValueError(
                f"logsumexp needs a positive kernel, and {self.kernel!r} is negative or NaN "
                f"in row {row}{f' of batch {batch}' * bool(batch)}; use sum"
            )
        if tails := Tails(self.kernel, result):
            tails.check_sums(result, len(reduced.columns), given, logs)
        return result

    def average(
        self, V: Any, weights: Any = None, log_weights: Any = None, skip_diagonal: bool = False
    ) -> Array:
        """Σⱼ wⱼ Kᵢⱼ Vⱼ / Σⱼ wⱼ Kᵢⱼ, right also where every entry of a row underflows.

        V has shape (m,) or (…, m, r), and weights are as in `logsumexp`. A row with no weight is
        NaN.
        """
        self._require_positive("average", "K @ V")
        given = checked_vectors(V, "V", len(self.columns), from_left=False)
        first, logs = checked_weights(
            weights, log_weights, len(self.columns), self._may_use_jax(given)
        )
        reduction, space = Average(logs, weighted=first is not None), self.workspace(given, first)

        def of_rows(matrix: Self, group: Group, operand: Array, first: Array | None) -> Array:
            if first is not None:
                operand = space.side_by_side(as_column(first), operand)
            return matrix.run(reduction, operand, skip_diagonal)

        with space.scope():
            given, unit = with_room_to_sum(given, len(self.columns), space)
            vectors = as_column(given) if given.ndim == 1 else given
            operands = {"V": Batched(vectors), "weights": Batched(first, 1)}
            means = self._each(of_rows, operands, vectors.shape[-1])
            means = only_column(means) if given.ndim == 1 else means
            means = means if unit is None else means * unit
        has_nan = isinstance(means, np.ndarray) and np.isnan(means.min(initial=0))
        if has_nan or Tails(self.kernel, means):
            # Raises if the kernel is at fault. A row with no weight is none.
            self.logsumexp(-1, weights, skip_diagonal, log_weights=log_weights)
        return means

    def _may_use_jax(self, *others: Array) -> bool:
        return self.options.asks_for_jax or library_of(self.lead(*others)) == "jax"

    def _require_positive(self, name: str, remedy: str) -> None:
        if any(term._signed for term in self.kernel._terms()):
            raise ValueError(
                f"{name} needs a positive kernel, and {self.kernel!r} is not one; use {remedy}"
            )

    def topk(self, k: int, skip_diagonal: bool = False) -> tuple[Array, Array]:
        """Each row's k largest values and their columns: descending, lowest column on ties."""
        candidates = len(self.columns) - bool(skip_diagonal)
        if not 1 <= operator.index(k) <= candidates:
            raise ValueError(f"k must be from 1 to the {candidates} candidates in a row, got {k}")

        def best(matrix: Self, group: Group) -> tuple[Array, Array]:
            return matrix.run(TopK(int(k)), skip_diagonal=skip_diagonal)

        values, columns = self._each(best, {}, 2 * k)
        if tails := Tails(self.kernel, values):
            tails.check_order(values)
        return values, columns

    def _reducing(self, axis: int) -> Self:
        """The matrix whose rows are reduced."""
        if self.ndim > 2 and axis not in (-1, -2):
            raise ValueError(
                f"axis must be -1 (each row) or -2 (each column) on a batched matrix of shape "
                f"{self.shape}, got {axis!r}"
            )
        if axis not in (0, 1, -1, -2):
            raise ValueError(f"axis must be 0 or 1, got {axis!r}")
        return self if axis in (1, -1) else self.T

    def _row_sums(self) -> tuple[Any, ...]:
        """The arguments of their job."""
        length = vector_length(self.bound())
        return (VectorSum(length),) if length else (Product(), False, self._ones())

    def _ones(self) -> np.ndarray:
        return np.broadcast_to(np.float32(1), (len(self.columns), 1))  # never widens the result

    def _sides(self) -> dict[str, Batched]:
        other = None if self._other is None else self._other._array
        return {"X": Batched(self.x), "Y": Batched(other)}

    def _each(
        self,
        method: Callable[..., Any],
        operands: Mapping[str, Batched] | None = None,
        width: int | None = 1,
        out: np.ndarray | None = None,
    ) -> Any:
        """`method(matrix, group, *operands)`, for all batches. Its matrix is plain, or a stack.

        It gives `width` numbers for each row; or for None, one for each member.
        """
        operands = operands or {}
        arrays = [operand.array for operand in operands.values()]
        if self.ndim == 2 and not any(operand.batch for operand in operands.values()):
            return method(self, Group(1, self.options, out), *arrays)
        rows = len(self.rows)
        numbers = (rows, 1) if width is None else (0, rows * width)
        with self.workspace(*arrays).scope():
            batch = batch_for(self, method, operands, numbers)
            return batch.results(None if width is None else rows, out)

    def __getstate__(self) -> dict[str, Any]:
        # Plain data and public classes only, so that private modules are free to move.
        changed = self.options.__getstate__()
        state = {"kernel": self.kernel, "x": self.rows, "y": self._other, "options": changed}
        if self.kernel._is_transposed:
            state |= {"kernel": self.kernel._transposed(), "transposed": True}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        options = Options(**with_device_found(state["options"]))
        kernel = state["kernel"]._transposed() if state.get("transposed") else state["kernel"]
        self._hold(kernel, state["x"], state["y"], options)

    def _flatten(self) -> tuple[dict[str, Any], Any]:
        return {"_kernel": self.kernel, "_x": self.rows, "_other": self._other}, self.options

    @classmethod
    def _unflatten(cls, children: dict[str, Any], static: Any) -> Self:
        return cls.between(children["_kernel"], children["_x"], children["_other"], static)
