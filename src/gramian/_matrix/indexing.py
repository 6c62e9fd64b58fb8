"""Selects the points behind one index of `K[rows, columns]`."""

from typing import Any

import numpy as np

from gramian._arrays.libraries import device_of, is_tracer, library_of, namespace_of
from gramian._arrays.placement import replicated
from gramian._arrays.points import Points
from gramian._engines.route import to_host


def select_rows(points: Points, key: Any, axis: str) -> tuple[Points, bool, Any]:
    """The points, whether the axis is dropped, and a host value that identifies the choice."""
    array, size = points._array, len(points)
    if key is Ellipsis:
        key = slice(None)
    if is_tracer(key):
        xp = namespace_of(key)
        return Points._wrap(xp.asarray(replicated(array))[xp.atleast_1d(key)]), key.ndim == 0, None
    if isinstance(key, slice):
        start, stop, step = key.indices(size)
        if step > 0:
            whole = (start, stop, step) == (0, size, 1)
            span = slice(start, max(start, stop), step)
            part = points if whole else Points._wrap(replicated(array)[span, :])
            return part, False, [[start, stop, step]]
        key = np.arange(start, stop, step)
    indices = _checked_indices(np.asarray(to_host(key)), size, axis)
    flat = indices.reshape(-1)
    if library_of(array) == "other":
        xp = namespace_of(array)
        chosen = xp.take(array, xp.asarray(flat, device=device_of(array)), axis=0)
    else:
        chosen = replicated(array)[flat]
    return Points._wrap(chosen), indices.ndim == 0, flat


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
    indices = indices.astype(np.int64)
    outside = (indices < -size) | (indices >= size)
    if outside.any():
        raise IndexError(f"{axis} {indices[outside].flat[0]} is out of range for {size} {axis}s")
    return np.where(indices < 0, indices + size, indices)
