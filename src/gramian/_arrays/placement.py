"""Dense arithmetic around the engines, in the library and dtype that the inputs call for."""

import contextlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

import array_api_compat
import numpy as np

from gramian._arrays.devices import device_with_float64, free_beside, has_float64, where_float64_is
from gramian._arrays.inputs import result_dtype
from gramian._arrays.integers import outgrows, split
from gramian._arrays.libraries import (
    FLOAT32,
    FLOAT64,
    Array,
    device_of,
    host_block,
    is_sparse,
    is_tracer,
    keeping_float64,
    library_of,
    namespace_of,
    spans,
)
from gramian._arrays.memory import require_memory
from gramian._arrays.reshaping import joined

_ENTRIES_PER_BLOCK = 1 << 17


class ReadByRows:
    """Host matrices side by side, which are joined and made dense only as their rows are read.

    That and a shape are all that engines ask of an operand.
    """

    ndim = 2

    def __init__(self, matrices: Sequence[Array], dtype: np.dtype) -> None:
        self._matrices, self.dtype = matrices, dtype
        self.shape = matrices[0].shape[0], sum(matrix.shape[1] for matrix in matrices)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> np.ndarray:
        rows, *columns = key if isinstance(key, tuple) else (key,)
        parts = [_dense_rows(matrix, rows) for matrix in self._matrices]
        joined = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1, dtype=self.dtype)
        return joined[..., columns[0]] if columns and columns[0] is not ... else joined

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


def _dense_rows(matrix: Array, rows: slice | np.ndarray) -> np.ndarray:
    if not is_sparse(matrix):
        return matrix[rows]
    if isinstance(rows, slice):
        return matrix[rows].toarray()
    return matrix[rows.ravel()].toarray().reshape(*rows.shape, -1)


class Workspace:
    """`lead` is the array whose library the result takes. Dask's blocks are worked on the host.

    So is float64, in `lead`'s library, if its device has none.
    """

    def __init__(self, lead: Array | None, dtype: np.dtype) -> None:
        self.library, self.dtype = library_of(lead), dtype
        self.on_host = self.library in ("host", "dask")
        self.xp = np if self.on_host else namespace_of(lead)
        self.device = device_with_float64(lead) if dtype == FLOAT64 else device_of(lead)
        self._lead = lead

    @classmethod
    def of(cls, lead: Array | None, arrays: Sequence[Array]) -> "Workspace":
        return cls(lead, result_dtype(arrays, library_of(lead)) if has_float64(lead) else FLOAT32)

    def holding(self, *points: Array) -> "Workspace":
        """Itself, unless it may round these integers: then another, in float64."""
        may_round = any(outgrows(array, self.dtype) for array in points)
        return Workspace(self._lead, FLOAT64) if may_round else self

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """Where arithmetic keeps `dtype`."""
        return keeping_float64(self.library, self.dtype)

    def array(self, value: Any) -> Array:
        """Dense, and in this library and dtype. It may be `value` itself: never write to it."""
        xp = self.xp
        if self.on_host or namespace_of(value) is not xp:
            value = np.asarray(value.toarray() if is_sparse(value) else value, self.dtype)
            if self.library == "other":
                return xp.asarray(value.copy(), device=self.device)
            return xp.asarray(value)
        value = self.cast(value)
        return array_api_compat.to_device(value, self.device) if self.library == "other" else value

    def cast(self, value: Array) -> Array:
        """In this dtype, but still sparse, chunked or on the host if it was."""
        if library_of(value) in ("host", "dask"):
            return value if value.dtype == self.dtype else value.astype(self.dtype)
        xp = namespace_of(value)
        dtype = getattr(xp, self.dtype.name)
        if value.dtype == dtype:
            return value
        return xp.astype(where_float64_is(value) if self.dtype == FLOAT64 else value, dtype)

    def rounded(self, result: Array) -> Array:
        """As `cast`, and back on this device if it had to leave."""
        return self.array(result) if self.library == "other" else self.cast(result)

    def offsets(self, points: Array, origin: Array) -> Array:
        """The points less a row. Integers are rounded only after the subtraction."""
        exact = self.holding(points)
        high, low = (points, None) if exact is self else split(points)
        convert = exact.cast if library_of(points) == "dask" else exact.array
        with exact.scope():
            moved = convert(high) - exact.array(origin)
            return self.rounded(moved if low is None else moved + convert(low))

    def side_by_side(self, *matrices: Array) -> Array:
        """Joined column by column, in this dtype. Host arrays are joined only as they are read."""
        if all(library_of(matrix) == "host" for matrix in matrices):
            return ReadByRows(matrices, self.dtype)
        if self.on_host:
            return np.concatenate([self.cast(matrix[:]) for matrix in matrices], axis=1)
        return joined(tuple(self.array(replicated(matrix)) for matrix in matrices))

    def parameter(self, value: Any) -> Any:
        return value if isinstance(value, float) else self.array(value)

    def take(self, array: Array, indices: np.ndarray, axis: int) -> Array:
        return self.xp.take(array, self.xp.asarray(indices, device=self.device), axis=axis)

    def map_rows(
        self, transform: Callable[[Array], Array], points: Array, width: int, remedy: str
    ) -> Array:
        """The (n, width) result of a function that treats each row of dense points alone."""
        if self.library == "dask":
            host, strips = Workspace(None, self.dtype), points.rechunk({1: -1})
            return strips.map_blocks(
                lambda block: host.map_rows(transform, block, width, remedy),
                chunks=(strips.chunks[0], (width,)),
                meta=np.empty((0, 0), self.dtype),
            )
        shape = (points.shape[0], width)
        require_memory(shape, self.dtype, remedy, free_beside(self._lead))
        if not self.on_host:
            with self.scope():
                return transform(self.array(points))
        result = np.empty(shape, self.dtype)
        for rows in spans(shape[0], max(16, _ENTRIES_PER_BLOCK // max(width, points.shape[1]))):
            result[rows] = transform(host_block(points, rows, self.dtype))
        return result


def is_sharded(array: Array) -> bool:
    """Whether a JAX array lies on several devices."""
    if library_of(array) != "jax":
        return False
    if is_tracer(array):
        return sys.modules["jax"].typeof(array).sharding.mesh.size > 1
    return len(array.sharding.device_set) > 1


def replicated(array: Array) -> Array:
    """Whole on each device of its mesh: JAX refuses to index or contract explicit shards."""
    if not is_sharded(array):
        return array
    jax = sys.modules["jax"]
    typed = jax.typeof(array).sharding
    if not any(typed.spec):
        return array
    if is_tracer(array):
        return jax.reshard(array, jax.NamedSharding(typed.mesh, jax.P()))
    return jax.device_put(array, jax.NamedSharding(array.sharding.mesh, jax.P()))
