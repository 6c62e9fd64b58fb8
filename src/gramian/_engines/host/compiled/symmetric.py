"""Products that use each value twice, for its row and for its column."""

import contextlib
from collections.abc import Callable

import numpy as np

from gramian._arrays.libraries import Array, host_block, length, spans
from gramian._engines.blas import serial_blas
from gramian._engines.host.compiled.call import Call, Setting, Strip
from gramian._engines.host.compiled.reducers.product import Multiply


def multiply_symmetric(
    setting: Setting, reducer: Multiply, sums: int, advance: Callable[[float], None]
) -> np.ndarray:
    """k(X) @ V from the upper triangle, added up in so many separate `sums`."""
    job, schedule = setting.job, setting.schedule
    n, vectors = job.shape[0], host_block(job.operand, slice(None), job.dtype)
    strips = spans(n, schedule.strip)

    def add_up(number: int) -> np.ndarray:
        # Each sum owns fixed strips, so the order of additions does not depend on timing. They
        # are dealt back and forth, since each strip is shorter than the one before.
        total = np.zeros(vectors.shape[::-1])
        for rows in strips[number :: 2 * sums] + strips[2 * sums - 1 - number :: 2 * sums]:
            strip = Strip(setting, rows)
            for columns in [rows, *spans(n, schedule.piece, rows.stop)]:
                mirrored = None if columns == rows else total[:, columns]
                call = Call(strip, columns)
                total[:, rows] += reducer.reduce(call, vectors[columns], vectors[rows], mirrored)[
                    0
                ].T
            advance(length(rows) * (2 * (n - rows.stop) + length(rows)))
        return total

    total, *others = setting.map(add_up, range(min(sums, len(strips))))
    for other in others:
        total += other
    return np.ascontiguousarray(total.T, job.dtype)


def multiply_both_ways(
    setting: Setting, reducer: Multiply, row_operand: Array
) -> tuple[np.ndarray, np.ndarray]:
    """K @ job.operand and Kᵀ @ row_operand, on the calling thread."""
    job, schedule, (n, m) = setting.job, setting.schedule, setting.job.shape
    u, v = (host_block(a, slice(None), job.dtype) for a in (row_operand, job.operand))
    forward, backward = np.zeros(u.shape), np.zeros(v.shape[::-1])
    with serial_blas() if setting.uses_blas else contextlib.nullcontext():
        for rows in spans(n, schedule.strip):
            strip = Strip(setting, rows)
            for columns in spans(m, schedule.piece):
                call = Call(strip, columns)
                forward[rows] += reducer.reduce(call, v[columns], u[rows], backward[:, columns])[0]
    return forward.astype(job.dtype, copy=False), backward.T.astype(job.dtype, copy=False)
