"""A job's points as a tiler takes them, and what that costs."""

import math
from collections.abc import Callable

import numpy as np

from gramian._arrays.cache import remembered
from gramian._arrays.libraries import Array
from gramian._core.job import Job
from gramian._engines.host.numpy import sides
from gramian._engines.host.numpy.expansion import Expansion
from gramian._engines.host.numpy.tiler import Block, Tiler
from gramian._engines.host.schedule import Appetite, Schedule
from gramian._engines.host.tiles import shared


def appetite_of(job: Job, tiler: Tiler) -> Appetite:
    """A point has a converted copy, and an operand in up to float64."""
    statistic = tiler.target.statistic
    if tiler.takes_sparse:
        stored = max(sides.stored_per_row(job.x), sides.stored_per_row(job.y))
        size = 64 * (1 + statistic.most_stored(math.ceil(stored)))
    else:
        temporaries = 1 if statistic.embedding is None else 3
        size = temporaries * (job.dtype.itemsize + 8) * (tiler.target.features + 3)
    return Appetite(
        pair_nanoseconds=tiler.nanoseconds,
        row_nanoseconds=size / 16,
        column_nanoseconds=size / 16,
        row_bytes=size,
        column_bytes=size,
        shared_bytes=size,
    )


def read(side: Array, span: slice, job: Job, tiler: Tiler) -> Array:
    return sides.read(side, span, tiler.target.statistic, job.dtype, tiler.takes_sparse)


def columns_of(job: Job, tiler: Tiler, schedule: Schedule) -> Callable[[slice], Block]:
    def prepare(span: slice) -> Block:
        return tiler.columns(read(job.y, span, job, tiler))

    if job.y_cache is None or not isinstance(tiler, Expansion) or not isinstance(job.y, np.ndarray):
        return shared(prepare, job, schedule)
    key = sides.signature(tiler.target.statistic), job.dtype, tiler.centre.tobytes()
    return remembered(job.y_cache, "columns", key, lambda: prepare(slice(None))).cut
