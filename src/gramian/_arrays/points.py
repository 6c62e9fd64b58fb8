"""A side of a kernel matrix, checked once."""

from typing import Any, Self

import numpy as np

from gramian._arrays import pytrees
from gramian._arrays.cache import Cache
from gramian._arrays.inputs import as_array, require_finite
from gramian._arrays.integers import require_unrounded
from gramian._arrays.labels import column_names, entry_names, gathered, order_of
from gramian._arrays.libraries import FLOAT32, FLOAT64, Array, is_sparse, library_of, namespace_of
from gramian._arrays.tensors import uncompiled

_FLOATS = FLOAT32, FLOAT64


class Points(pytrees.Pytree):
    """A snapshot of an (n, d) array that stands wherever the array does.

    It keeps what depends on these points alone (checks, centre, norms, the copy on a device), so
    many queries against one reference set pay for that once.
    """

    __slots__ = ("_array", "_cache", "_columns")
    _array: Array
    _cache: Cache | None
    _columns: tuple[Any, ...] | None

    @uncompiled
    def __init__(self, points: Any) -> None:
        pytrees.register_declared()
        checked, _ = as_points(points, "points", vector_is_point=False)
        self._array = checked._array if checked is points else _snapshot(checked._array)
        self._columns = checked._columns
        self._cache = {}

    @classmethod
    def _wrap(cls, array: Array, columns: tuple[Any, ...] | None = None) -> Self:
        """Holds a checked array without copying it, and so without caching anything."""
        points = object.__new__(cls)
        points._array, points._columns, points._cache = array, columns, None
        return points

    def _kept(self, copy: bool = True) -> Self:
        """With a cache, unless it has one. Only what lasts for one call may do without a `copy`."""
        if self._cache is not None:
            return self
        points = self._wrap(_snapshot(self._array) if copy else self._array, self._columns)
        points._cache = {}
        return points

    @property
    def shape(self) -> tuple[int, int]:
        """(n, d)."""
        return self._array.shape[-2], self._array.shape[-1]

    def __len__(self) -> int:
        return self._array.shape[-2]

    def __repr__(self) -> str:
        shape, dtype = (getattr(self._array, name, None) for name in ("shape", "dtype"))
        return f"Points(shape={shape}, dtype={dtype})"

    def __getstate__(self) -> dict[str, Any]:
        return {"array": self._array, "columns": self._columns, "cached": self._cache is not None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        pytrees.register_declared()
        self._array, self._columns = state["array"], state["columns"]
        self._cache = {} if state["cached"] else None

    def _flatten(self) -> tuple[dict[str, Any], Any]:
        array = self._array
        if isinstance(array, np.ndarray) and not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder("="))  # `jit` may not look at the order
        return {"_array": array}, self._columns

    @classmethod
    def _unflatten(cls, children: dict[str, Any], static: Any) -> Self:
        return cls._wrap(children["_array"], static)


def as_points(
    value: Any, name: str, *, vector_is_point: bool, batches: bool = False
) -> tuple[Points, bool]:
    """The checked side, and whether it was a single point given as a vector."""
    if isinstance(value, Points):
        return value, False
    if type(value) is np.ndarray and value.ndim == 2 and value.size and value.dtype in _FLOATS:
        require_finite(value, name)
        return Points._wrap(value), False
    value = gathered(value)
    array = as_array(value, name)
    require_unrounded(value, array, name)
    shape = tuple(array.shape)
    if array.ndim > 2 and not batches:
        raise ValueError(
            f"{name} must have shape (points, features), got {shape}; "
            "it takes no batch axes here: reshape it, or loop over them"
        )
    if array.ndim == 0 or (array.ndim == 1 and not vector_is_point):
        raise ValueError(
            f"{name} must have shape (points, features), got {shape}; for a vector t, "
            "t[:, None] is many points of one feature and t[None] is one point"
        )
    single = array.ndim == 1
    if single:
        array = array[None, :]
    if array.shape[-1] == 0:
        raise ValueError(f"{name} must have at least one feature, got shape {shape}")
    require_finite(array, name)
    return Points._wrap(array, entry_names(value) if single else column_names(value)), single


def lined_up(point: Points, other: Points, name: str) -> Points:
    """A point that was given as a vector, with its entries in the order of the other's columns."""
    if point._columns is None or other._columns is None:
        return point
    order = order_of(point._columns, other._columns, name)
    return Points._wrap(point._array if order is None else point._array[:, order], other._columns)


def require_same_features(x: Points, y: Points, any_vector: bool = False) -> None:
    if x.shape[1] != y.shape[1]:
        hint = "; a vector is one point, and t[:, None] is many" if any_vector else ""
        raise ValueError(
            f"X has {x.shape[1]} features and Y has {y.shape[1]}, but they must match{hint} "
            f"(shapes {x.shape} and {y.shape}; rows are points)"
        )
    if x._columns is not None and y._columns is not None and x._columns != y._columns:
        at = next(i for i, name in enumerate(x._columns) if name != y._columns[i])
        raise ValueError(
            f"X and Y must have the same columns in the same order, but column {at} is "
            f"{x._columns[at]!r} in X and {y._columns[at]!r} in Y; pass Y[X.columns]"
        )


def _snapshot(array: Array) -> Array:
    library = library_of(array)
    if library == "other":
        return namespace_of(array).astype(array, array.dtype, copy=True)
    if library != "host":
        return array
    if is_sparse(array):
        return array.copy()
    copy = np.array(array, order="C")
    copy.flags.writeable = False
    return copy
