"""Reads blocks of either side in the form a tiler takes."""

import math
from typing import Any

import numpy as np

from gramian._arrays.libraries import FLOAT64, Array, host_block, is_sparse
from gramian._core.statistics import Circle, Sphere, Statistic
from gramian._engines.numpy.pairs import squared_norms

_SQUARES_AT_ONCE = 256  # BLAS adds these in several lanes, so each running sum is short


def read(side: Array, span: slice, statistic: Statistic, dtype: np.dtype, sparse: bool) -> Array:
    """Embedded points: dense in `dtype`, or CSR in float64."""
    if sparse:
        from scipy.sparse import csr_array

        from gramian._engines.numpy.sparse import embed_sparse

        block = (
            _sparse_rows(side, span)
            if is_sparse(side)
            else csr_array(host_block(side, span, FLOAT64))
        )
        return embed_sparse(statistic, block)
    if statistic.embedding is None:
        return host_block(side, span, dtype)
    if type(statistic.embedding) is Sphere:
        return _on_sphere(host_block(side, span, dtype))
    return statistic.embed(host_block(side, span, FLOAT64), np).astype(dtype, copy=False)


def _sparse_rows(side: Array, span: slice) -> Array:
    """Consecutive rows in float64, without the copy that SciPy's indexing makes."""
    starts = side.indptr[span.start : span.stop + 1]
    stored, shape = slice(starts[0], starts[-1]), (len(starts) - 1, side.shape[1])
    values = side.data[stored].astype(FLOAT64, copy=False)
    return type(side)((values, side.indices[stored], starts - starts[0]), shape)


def _on_sphere(points: np.ndarray) -> np.ndarray:
    """In two passes. Only rows whose squares near the ends of the range need the general way."""
    count, features = points.shape
    whole = features - features % _SQUARES_AT_ONCE
    runs = points[:, :whole].reshape(count, whole // _SQUARES_AT_ONCE, _SQUARES_AT_ONCE)
    squares = np.vecdot(runs, runs).sum(axis=1, dtype=FLOAT64) + squared_norms(points[:, whole:])
    result = points / np.sqrt(squares).astype(points.dtype)[:, None]
    least = math.sqrt(np.finfo(points.dtype).tiny)
    extreme = ~((squares > least) & (squares < 1 / least))
    if extreme.any():
        result[extreme] = Sphere()(points[extreme].astype(FLOAT64), np)
    return result


def stored_per_row(side: Array) -> float:
    return side.nnz / side.shape[0] if is_sparse(side) else side.shape[1]


def most_stored_in_a_row(side: Array) -> int:
    return int(np.diff(side.indptr).max()) if is_sparse(side) else side.shape[1]


def signature(statistic: Statistic) -> tuple[Any, ...]:
    """Equal for statistics whose prepared columns are the same."""
    weights = None if statistic.is_isotropic else statistic.scale.tobytes()
    period = statistic.embedding.period if isinstance(statistic.embedding, Circle) else math.inf
    return weights, np.asarray(period).tobytes()
