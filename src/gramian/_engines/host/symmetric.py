"""Products that use each value twice, for its row and for its column."""

import numpy as np

from gramian._arrays.libraries import Array, host_block, length, spans
from gramian._engines.host.tiles import Advance, Tiles


def multiply_symmetric(tiles: Tiles, advance: Advance) -> np.ndarray:
    """k(X) @ V from the upper triangle."""
    job, schedule = tiles.job, tiles.schedule
    n, vectors = job.shape[0], host_block(job.operand, slice(None), job.dtype)
    strips, sums = schedule.strips, schedule.sums

    def add_up(number: int) -> np.ndarray:
        # Each sum owns fixed strips, so the order of additions does not depend on timing. They
        # are dealt back and forth, since each strip is shorter than the one before.
        total = np.zeros(vectors.shape[::-1])
        for rows in strips[number :: 2 * sums] + strips[2 * sums - 1 - number :: 2 * sums]:
            strip, own = tiles.strip(rows), vectors[rows]
            total[:, rows] += strip.multiply(rows, own, own, None).T
            for columns in spans(n, schedule.piece, rows.stop):
                total[:, rows] += strip.multiply(
                    columns, vectors[columns], own, total[:, columns]
                ).T
            advance(length(rows) * (2 * (n - rows.stop) + length(rows)))
        return total

    total, *others = tiles.map(add_up, range(min(sums, len(strips))))
    for other in others:
        total += other
    return np.ascontiguousarray(total.T, job.dtype)


def multiply_both_ways(tiles: Tiles, row_operand: Array) -> tuple[np.ndarray, np.ndarray]:
    """K @ job.operand and Kᵀ @ row_operand, on the calling thread."""
    job, schedule = tiles.job, tiles.schedule
    u, v = (host_block(a, slice(None), job.dtype) for a in (row_operand, job.operand))
    forward, backward = np.zeros(u.shape), np.zeros(v.shape[::-1])

    def add_up(strips: list[slice]) -> None:
        for rows in strips:
            strip = tiles.strip(rows)
            for columns in spans(len(v), schedule.piece):
                forward[rows] += strip.multiply(columns, v[columns], u[rows], backward[:, columns])

    tiles.map(add_up, [schedule.strips])
    return forward.astype(job.dtype, copy=False), backward.T.astype(job.dtype, copy=False)
