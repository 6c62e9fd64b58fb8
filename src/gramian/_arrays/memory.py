"""Refusing results that cannot fit, before allocating them."""

import math
import sys

import numpy as np
from rich.filesize import decimal as format_bytes

from gramian._arrays import cgroups

CACHE_LINE = 64
DENSE_REMEDY = (
    "Use k.lazy(X, Y), which never stores the matrix, or pass out= a numpy.memmap to fill."
)
_TOO_SMALL_TO_CHECK = 1 << 24


def available_host_memory(enough: int = sys.maxsize) -> int:
    """At most `enough`, which is quicker to establish."""
    import psutil

    return cgroups.free_memory(min(enough, psutil.virtual_memory().available))


def require_memory(
    shape: tuple[int, ...], dtype: np.dtype, remedy: str, available: int | None = None
) -> None:
    """Raise unless an array of this shape fits in `available` bytes, by default the host's."""
    needed = math.prod(shape) * dtype.itemsize
    if available is None:
        if needed < _TOO_SMALL_TO_CHECK:
            return
        available = available_host_memory(needed)
    if needed > available:
        size = " × ".join(f"{extent:,}" for extent in shape)
        raise MemoryError(
            f"a {size} {dtype} result takes {format_bytes(needed)}, "
            f"but {format_bytes(available)} is available. {remedy}"
        )


def allocated(shape: tuple[int, ...], dtype: np.dtype, remedy: str) -> np.ndarray:
    require_memory(shape, dtype, remedy)
    return np.empty(shape, dtype)
