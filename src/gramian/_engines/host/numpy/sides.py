"""Reads blocks of either side in the form a tiler takes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gramian._arrays.csr import with_data
from gramian._arrays.libraries import FLOAT64, Array, host_block, is_sparse, spans
from gramian._core.embeddings import Chain, Columns, Embedding, Sphere
from gramian._core.pieces import key_of
from gramian._core.statistics import Statistic
from gramian._engines.host.numpy.pairs import squared_norms

_ALL = slice(None)
_NUMBERS_AT_ONCE = 1 << 17
_SQUARES_AT_ONCE = 256  # BLAS adds these in several lanes, so each running sum is short


def read(side: Array, span: slice, statistic: Statistic, dtype: np.dtype, sparse: bool) -> Array:
    """Embedded points: dense in `dtype`, or CSR in float64."""
    embedding = statistic.embedding
    if sparse and is_sparse(side):
        block = _sparse_rows(side, span)
        return block if embedding is None else embedding.sparse(block)
    if sparse:
        from scipy.sparse import csr_array

        return csr_array(read(side, span, statistic, FLOAT64, sparse=False))
    if embedding is None:
        return host_block(side, span, dtype)
    rows, width = range(side.shape[0])[span], embedding.width(side.shape[1])
    held = stored_per_row(side) if embedding.keeps_sparsity else side.shape[1]
    step = max(1, int(_NUMBERS_AT_ONCE // (1 + held)))
    if width >= side.shape[1] or len(rows) <= step:
        return host_block(_embedded(embedding, side[span], dtype), _ALL, dtype)
    # Engines size their blocks by the embedded width, which is the smaller here.
    result = np.empty((len(rows), width), dtype)
    for part in spans(len(rows), step):
        some = slice(rows[part].start, rows[part].stop, rows.step)
        result[part] = host_block(_embedded(embedding, side[some], dtype), _ALL, dtype)
    return result


def _embedded(embedding: Embedding, block: Array, dtype: np.dtype) -> Array:
    """The block is as the caller gave it, and the result at least as precise as `dtype`."""
    if fast := _FAST_PATHS.get(type(embedding)):
        return fast(embedding, block, dtype)
    return embedding(host_block(block, _ALL, FLOAT64), np)


def _sparse_rows(side: Array, span: slice) -> Array:
    """Consecutive rows in float64, without the copy that SciPy's indexing makes."""
    if span == slice(0, side.shape[0]):
        return side if side.dtype == FLOAT64 else with_data(side, side.data.astype(FLOAT64))
    starts = side.indptr[span.start : span.stop + 1]
    stored, shape = slice(starts[0], starts[-1]), (len(starts) - 1, side.shape[1])
    values = side.data[stored].astype(FLOAT64, copy=False)
    return type(side)((values, side.indices[stored], starts - starts[0]), shape)


def _on_sphere(sphere: Sphere, block: Array, dtype: np.dtype) -> np.ndarray:
    """In two passes. Only rows whose squares near the ends of the range need the general way."""
    points = host_block(block, _ALL, dtype)
    count, features = points.shape
    whole = features - features % _SQUARES_AT_ONCE
    runs = points[:, :whole].reshape(count, whole // _SQUARES_AT_ONCE, _SQUARES_AT_ONCE)
    squares = np.vecdot(runs, runs).sum(axis=1, dtype=FLOAT64) + squared_norms(points[:, whole:])
    result = points / np.sqrt(squares).astype(points.dtype)[:, None]
    least = math.sqrt(np.finfo(points.dtype).tiny)
    extreme = ~((squares > least) & (squares < 1 / least))
    if extreme.any():
        result[extreme] = sphere(points[extreme].astype(FLOAT64), np)
    return result


def _chosen(columns: Columns, block: Array, dtype: np.dtype) -> Array:
    """Before anything is converted or made dense, since few of many features may be wanted."""
    return block[:, columns.index(block.shape[1])]  # `take` would copy a strided block whole


def _in_turn(chain: Chain, block: Array, dtype: np.dtype) -> Array:
    return _embedded(chain.second, _embedded(chain.first, block, FLOAT64), dtype)


_FAST_PATHS: dict[type, Callable[[Any, Array, np.dtype], Array]] = {
    Sphere: _on_sphere,
    Columns: _chosen,
    Chain: _in_turn,
}


def stored_per_row(side: Array) -> float:
    return side.nnz / side.shape[0] if is_sparse(side) else side.shape[1]


def signature(statistic: Statistic) -> tuple[Any, ...]:
    """Equal for statistics whose prepared columns are the same."""
    weights = None if statistic.is_isotropic else statistic.scale.tobytes()
    return weights, key_of(statistic.embedding)
