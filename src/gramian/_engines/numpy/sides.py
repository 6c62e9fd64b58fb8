"""Reads blocks of either side in the form a tiler takes."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from gramian._arrays import FLOAT64, Array, host_block, is_sparse
from gramian._job import Cache
from gramian._statistics import Circle, Statistic

T = TypeVar("T")
_KEPT_VARIANTS = 3


def read(side: Array, span: slice, statistic: Statistic, dtype: np.dtype, sparse: bool) -> Array:
    """Embedded points: dense in `dtype`, or CSR in float64."""
    if sparse:
        from scipy.sparse import csr_array

        from gramian._engines.numpy.sparse import embed_sparse

        block = side[span] if is_sparse(side) else host_block(side, span, FLOAT64)
        return embed_sparse(statistic, csr_array(block, dtype=FLOAT64))
    if statistic.embedding is None:
        return host_block(side, span, dtype)
    return statistic.embed(host_block(side, span, FLOAT64), np).astype(dtype, copy=False)


def stored_per_row(side: Array) -> float:
    return side.nnz / side.shape[0] if is_sparse(side) else side.shape[1]


def most_stored_in_a_row(side: Array) -> int:
    return int(np.diff(side.indptr).max()) if is_sparse(side) else side.shape[1]


def signature(statistic: Statistic) -> tuple[Any, ...]:
    """Equal for statistics whose prepared columns are the same."""
    weights = None if statistic.is_isotropic else statistic.scale.tobytes()
    period = statistic.embedding.period if isinstance(statistic.embedding, Circle) else math.inf
    return weights, np.asarray(period).tobytes()


def remembered(cache: Cache, name: str, key: Any, compute: Callable[[], T]) -> T:
    """Keeps the last few values, so that a search over parameters cannot grow the cache."""
    kept = cache.get(("numpy", name), ())
    for known, value in kept:
        if known == key:
            return value
    value = compute()
    cache["numpy", name] = ((key, value), *kept[: _KEPT_VARIANTS - 1])
    return value
