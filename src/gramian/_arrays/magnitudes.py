"""How large and how small coordinates are, leaving out zeros and whatever is not finite.

Each answer is a float, or a traced number where the points cannot be read.
"""

import math
from typing import Any

import numpy as np

from gramian._arrays.cache import Cache, remembered
from gramian._arrays.libraries import (
    SERIAL_DOT,
    Array,
    frozen,
    is_sparse,
    namespace_of,
    number,
    spans,
)
from gramian._arrays.moving import viewed
from gramian._arrays.reshaping import for_any_shape

_FEWEST_AT_ONCE, _MOST_AT_ONCE = 1 << 14, 1 << 16  # elements


def largest_of(scale: Array, dtype: np.dtype) -> Any:
    """Of a statistic's scale: one number, or one for each feature."""
    if isinstance(scale, float):
        return abs(float(scale))
    xp = namespace_of(scale)
    largest = number(xp.max(xp.abs(frozen(scale))))
    return largest if isinstance(largest, float) else xp.astype(largest, getattr(xp, dtype.name))


def about_largest(points: Array, cache: Cache | None = None) -> Any:
    """Too large by a factor of 100 at most, which makes it quick."""
    array = points if type(points) is np.ndarray else viewed(points)
    if type(array) is np.ndarray and array.dtype.char in "fd":
        if array.size <= SERIAL_DOT and 1e-30 < (total := float(np.vdot(array, array))) < math.inf:
            return math.sqrt(total)
        if cache is None and (most := max(array.max(initial=0), -array.min(initial=0))) < math.inf:
            return float(most)
    return smallest_and_largest(points, cache)[1]


def smallest_and_largest(points: Array, cache: Cache | None = None) -> tuple[Any, Any]:
    """Infinity and 0 if no coordinate counts."""

    def measure() -> tuple[Any, Any]:
        if (array := viewed(points)) is None:
            ends = _ends(frozen(points))
            return number(ends[0]), number(ends[1])
        array = array.data if is_sparse(array) else array if array.ndim else array[None]
        at_once = min(max(_FEWEST_AT_ONCE, math.prod(array.shape) // 8), _MOST_AT_ONCE)
        runs = spans(len(array), max(1, at_once // math.prod(array.shape[1:])))
        least, most = zip((math.inf, 0.0), *(_host_ends(array[run]) for run in runs), strict=True)
        return min(least), max(most)

    return remembered(cache, __name__, None, measure, lasts=lambda ends: type(ends[0]) is float)


@for_any_shape
def _ends(points: Array) -> tuple[Array, Array]:
    xp = namespace_of(points)
    sizes = xp.abs(points if points.dtype == xp.float64 else xp.astype(points, xp.float32))
    counts = (sizes > 0) & (sizes < math.inf)
    return xp.min(xp.where(counts, sizes, math.inf)), xp.max(xp.where(counts, sizes, 0.0))


def _host_ends(block: np.ndarray) -> tuple[float, float]:
    sizes = np.abs(block, dtype=np.float32 if block.itemsize < 8 else np.float64)
    if not (largest := float(sizes.max())) < math.inf:
        return _host_ends(np.where(sizes < math.inf, sizes, 0))
    # As unsigned integers, less 1, zeros come last. A masked minimum takes ten times as long.
    bits = sizes.view(f"u{sizes.itemsize}")
    bits -= 1
    return float((bits.min(keepdims=True) + 1).view(sizes.dtype).item()) or math.inf, largest
