"""Integer points with more digits than floats hold, such as times in nanoseconds."""

import contextlib
import numbers
import sys
from typing import Any

import numpy as np

from gramian._arrays.labels import column_names
from gramian._arrays.libraries import FLOAT32, FLOAT64, Array, known, library_of, namespace_of

ORIGIN_STEP = 1 << 11  # float64 holds every multiple of it that 64 bits hold
REMEDY = "subtract an origin or take a coarser unit; to accept the rounding, use .astype(float)"
_FLOAT64_HOLDS = 2.0**53


def may_outgrow(array: Array, dtype: np.dtype) -> bool:
    """Whether its type has integers that `dtype` would round."""
    if isinstance(array.dtype, np.dtype):
        return array.dtype.kind in "iu" and array.dtype.itemsize >= dtype.itemsize
    xp = namespace_of(array)
    return xp.isdtype(array.dtype, "integral") and xp.iinfo(array.dtype).bits >= 8 * dtype.itemsize


def outgrows(array: Array, dtype: np.dtype) -> bool:
    """Whether it holds integers that `dtype` may round. Traced and lazy ones might."""
    if not may_outgrow(array, dtype) or 0 in array.shape:
        return False
    limit = 1 << (24 if dtype == FLOAT32 else 53)
    if library_of(array) == "host":
        return max(int(array.max()), -int(array.min())) > limit
    xp, jax = namespace_of(array), sys.modules.get("jax")
    with contextlib.nullcontext() if jax is None else jax.ensure_compile_time_eval():
        return known(xp.max(xp.abs(xp.astype(array, xp.float32))) >= float(limit)) is not False


def split(array: Array) -> tuple[Array, Array | None]:
    """Two arrays that add up to it, and that float64 holds; or itself and None, if one will do."""
    if not may_outgrow(array, FLOAT64):
        return array, None
    low = array & (ORIGIN_STEP - 1)
    return array - low, low


def require_unrounded(given: Any, array: Array, name: str) -> None:
    """NumPy turns integers into float64 where a frame or a list also holds other numbers."""
    if array is given or not isinstance(array, np.ndarray) or array.dtype != FLOAT64:
        return
    if not (array.size and max(array.max(), -array.min()) >= _FLOAT64_HOLDS):
        return
    columns = column_names(given)
    for source in [given] if columns is None else (np.asarray(given[c]) for c in columns):
        if not (isinstance(source, np.ndarray) and source.dtype == FLOAT64):
            items = np.array(source, object)
            for item in items[items != items.astype(FLOAT64)]:
                if isinstance(item, numbers.Integral):
                    raise ValueError(
                        f"{name} has the integer {item} among other kinds of number, which rounds "
                        f"it to {float(item):.0f}; make them all int64, or {REMEDY}"
                    )
