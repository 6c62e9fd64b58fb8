"""For each reduction, how the cotangent of its result reaches a pair and the operand."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gramian._arrays.libraries import Array, host_block
from gramian._core.job import Job
from gramian._core.reductions import Average, Dense, LogSumExp, Partial, Product
from gramian._core.reductions.logsumexp import finite

DIFFERENTIATED = Dense, Product, LogSumExp, Average


class Factors(NamedTuple):
    """Of a block. A pair's cotangent is left[i] · right[j]; without `right`, it is left[i, j]."""

    left: np.ndarray
    right: np.ndarray | None = None
    peaks: np.ndarray | None = None
    log_weights: np.ndarray | None = None


# Of a block's rows, its columns, and the rows of Y behind them.
Factoring = Callable[[slice, slice, slice], Factors]


def of_matrix(cotangent: Array) -> Factoring:
    return lambda rows, columns, points: Factors(cotangent[rows, columns])


def of_product(job: Job, cotangent: Array) -> Factoring:
    return lambda rows, columns, points: Factors(
        host_block(cotangent, rows, job.dtype), host_block(job.operand, points, job.dtype)
    )


def of_half_product(job: Job, cotangent: Array) -> Factoring:
    """A block right of the diagonal stands for its mirror image too."""
    whole = of_product(job, cotangent)

    def factors(rows: slice, columns: slice, points: slice) -> Factors:
        own, mirrored = whole(rows, columns, columns), whole(columns, rows, rows)
        left, right = np.hstack([own.left, mirrored.right]), np.hstack([own.right, mirrored.left])  # type: ignore[list-item]
        return Factors(left * 0.5 if rows == columns else left, right)

    return factors


def of_shares(job: Job, cotangent: Array, partial: Partial) -> Factoring:
    """For `logsumexp` and `average`: the cotangent of Σ exp(log − peak) [1, V]."""
    reduction: Any = job.reduction

    def factors(rows: slice, columns: slice, points: slice) -> Factors:
        peaks = partial[0][rows, None]
        left = reduction.pulled((peaks, partial[1][rows].astype(np.float64)), cotangent[rows], np)
        operand = None if job.operand is None else host_block(job.operand, points, job.dtype)
        right = np.ones((points.stop - points.start, 1), job.dtype)
        if type(reduction) is Average:
            right = reduction.summed(operand, np)
        left = np.where(peaks == -np.inf, 0, left).astype(job.dtype, order="C")
        logs = reduction.log_weights(operand, np)
        return Factors(left, right, finite(peaks, np), None if logs is None else logs[:, None])

    return factors
