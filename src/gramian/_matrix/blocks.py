"""Uses of a host matrix that would hold more than `max_memory` around the engine, in blocks.

Each returns None if the call fits as it is.
"""

import numpy as np

from gramian._arrays.libraries import Array, is_sparse, library_of, spans
from gramian._arrays.memory import DENSE_REMEDY, allocated
from gramian._core.job import Job
from gramian._engines import route
from gramian._matrix.indexing import Key, rows_of

_SHARE = 1 / 8  # of `max_memory`, for each side's copied rows


def entries(job: Job, rows: Key, columns: Key, same: bool) -> np.ndarray | None:
    """K[rows, columns], whose points are copied unless they are a slice of a dense array."""
    if not _is_bounded(job) or "jax" in (library_of(rows), library_of(columns)):
        return None
    strips, panels = _cut(job, job.x, rows), _cut(job, job.y, columns)
    if len(strips) <= 1 and len(panels) <= 1:
        return None
    result = allocated((len(rows), len(columns)), job.dtype, DENSE_REMEDY)
    for strip in strips:
        x = rows_of(job.x, rows[strip])
        for panel in panels:
            if same and panel.start < strip.start:
                result[strip, panel] = result[panel, strip].T
                continue
            symmetric = same and panel == strip
            y = x if symmetric else rows_of(job.y, columns[panel])
            route.run(job.with_points(x, y, symmetric=symmetric, out=result[strip, panel]))
    return result


def diagonal(job: Job) -> np.ndarray | None:
    """Of an oblong matrix, whose longer side is cut short."""
    rows = range(min(job.shape))
    if job.shape[0] == job.shape[1] or not _is_bounded(job):
        return None
    strips = max(_cut(job, job.x, rows), _cut(job, job.y, rows), key=len)
    if len(strips) <= 1:
        return None
    result = np.empty(len(rows), job.dtype)
    for strip in strips:
        result[strip] = route.run(job.with_points(job.x[strip], job.y[strip]))
    return result


def total(job: Job) -> np.generic | None:
    """The sum of a product's rows, which need not all be held."""
    n, m = job.shape
    if not (_is_bounded(job) and m) or n * job.dtype.itemsize <= 2 * _SHARE * job.options.budget():
        return None
    strips = spans(n, _rows_at_once(job, job.x))
    sums = [route.run(job.block(strip, slice(0, m)))[0].sum(dtype=float) for strip in strips]
    return job.dtype.type(np.sum(sums))


def _is_bounded(job: Job) -> bool:
    return bool(job.options.max_memory) and job.lead is None


def _cut(job: Job, side: Array, key: Key) -> list[slice]:
    viewed = isinstance(key, range) and not is_sparse(side)
    return spans(len(key), max(1, len(key) if viewed else _rows_at_once(job, side)))


def _rows_at_once(job: Job, side: Array) -> int:
    stored = 2 * side.nnz // max(1, side.shape[0]) if is_sparse(side) else job.features
    return max(1, int(_SHARE * job.options.budget()) // (8 * (stored + 2)))
