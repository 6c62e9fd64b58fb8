"""Selects the points behind one index of `K[rows, columns]`."""

from typing import Any, TypeAlias

import numpy as np

from gramian._arrays.libraries import Array, device_of, is_tracer, library_of, namespace_of
from gramian._arrays.moving import to_host
from gramian._arrays.placement import replicated
from gramian._arrays.points import Points
from gramian._arrays.tensors import is_transformed

Key: TypeAlias = range | Array  # an ascending range, row numbers on the host, or traced ones


def checked_key(key: Any, size: int, axis: str) -> tuple[Key, bool]:
    """The chosen rows, and whether the axis is dropped."""
    if is_tracer(key):
        return namespace_of(key).atleast_1d(key), key.ndim == 0
    if key is Ellipsis or isinstance(key, slice):
        rows = range(size)[slice(None) if key is Ellipsis else key]
        return rows if rows.step > 0 else np.arange(rows.start, rows.stop, rows.step), False
    key = key.tolist() if is_transformed(key) else to_host(key)
    indices = _checked_indices(np.asarray(key), size, axis)
    return indices.reshape(-1), indices.ndim == 0


def are_same(rows: Key, columns: Key) -> bool:
    if isinstance(rows, range) or isinstance(columns, range):
        return type(rows) is type(columns) and rows == columns
    return not (is_tracer(rows) or is_tracer(columns)) and np.array_equal(rows, columns)


def select_rows(points: Points, key: Key) -> Points:
    whole = isinstance(key, range) and len(key) == len(points)
    return points if whole else Points._wrap(rows_of(points._array, key))


def first_rows(points: Points, batch: tuple[int, ...], count: int) -> Array:
    """Of every member of the batch."""
    rows = points._array[..., :count, :]
    return namespace_of(rows).broadcast_to(rows, (*batch, *rows.shape[-2:]))


def rows_of(array: Array, key: Key) -> Array:
    if isinstance(key, range):
        return replicated(array)[key.start : max(key.start, key.stop) : key.step, :]
    if is_tracer(key):
        return namespace_of(key).asarray(replicated(array))[key]
    if library_of(array) == "other":
        xp = namespace_of(array)
        return xp.take(array, xp.asarray(key, device=device_of(array)), axis=0)
    return replicated(array)[key]


def _checked_indices(indices: np.ndarray, size: int, axis: str) -> np.ndarray:
    if indices.dtype.kind == "b":
        if indices.shape != (size,):
            raise IndexError(f"a {axis} mask must have shape ({size},), got {indices.shape}")
        return np.flatnonzero(indices)
    if indices.ndim == 2 and 1 in indices.shape:  # as numpy.ix_ makes them
        indices = indices.reshape(-1)
    if indices.ndim > 1 or (indices.size and indices.dtype.kind not in "iu"):
        raise IndexError(
            f"a {axis} index must be an integer, a slice, a mask or a list of integers, "
            f"got {indices.dtype} of shape {indices.shape}"
        )
    indices = indices.astype(np.int64, copy=False)
    if indices.min(initial=0) >= 0 and indices.max(initial=-1) < size:
        return indices
    outside = (indices < -size) | (indices >= size)
    if outside.any():
        raise IndexError(f"{axis} {indices[outside].flat[0]} is out of range for {size} {axis}s")
    return np.asarray(indices % size)


def drop_axes(block: Array, row: bool, column: bool) -> Array:
    batch = (slice(None),) * (block.ndim - 2)  # an ellipsis would keep a number an array
    return block[*batch, 0 if row else slice(None), 0 if column else slice(None)]
