"""Partial results that can be merged in any order of columns, on NumPy or JAX."""

import math
from typing import Any

import numpy as np

from gramian._arrays.libraries import Namespace
from gramian._core.reductions import LogSumExp, Partial, RowReduction, TopK


def empty_partial(
    reduction: RowReduction,
    rows: int,
    vectors: int,
    dtype: np.dtype,
    index_dtype: Any,
    xp: Namespace,
) -> Partial:
    """The partial of no columns at all."""
    if isinstance(reduction, TopK):
        scores = xp.full((rows, reduction.count), -math.inf, dtype)
        return scores, xp.full(scores.shape, np.iinfo(index_dtype).max, index_dtype)
    if isinstance(reduction, LogSumExp):
        return xp.full(rows, -math.inf, dtype), xp.zeros(rows, dtype)
    return (xp.zeros((rows, vectors), dtype),)


def merge_unordered(reduction: RowReduction, a: Partial, b: Partial, xp: Namespace) -> Partial:
    """Like `reduction.merge`, but ties go to the lowest column on whichever side it is."""
    if not isinstance(reduction, TopK):
        return reduction.merge(a, b, xp)
    scores, columns = (xp.concat(pair, axis=1) for pair in zip(a, b, strict=True))
    best = xp.lexsort((columns, -scores), axis=1)[:, : reduction.count]
    return tuple(xp.take_along_axis(part, best, axis=1) for part in (scores, columns))
