"""For each reduction, how the cotangent of its result reaches a pair and the operand."""

from typing import Any, NamedTuple

import numpy as np

from gramian._arrays.libraries import Array, host_block
from gramian._core.job import Job
from gramian._core.reductions import Average, Partial
from gramian._core.reductions.logsumexp import finite


class Factors(NamedTuple):
    """Of a block. A pair's cotangent is left[i] · right[j]; without `right`, it is left[i, j]."""

    left: np.ndarray
    right: np.ndarray | None = None
    peaks: np.ndarray | None = None
    log_weights: np.ndarray | None = None


def of_values(job: Job, cotangent: Array, half: bool, rows: slice, columns: slice) -> Factors:
    """For the matrix or a product. With `half`, a block stands for its mirror image too."""
    if job.reduction.stores_matrix:
        return Factors(cotangent[rows, columns])
    left = host_block(cotangent, rows, job.dtype)
    right = host_block(job.operand, job.stack.points(rows, columns), job.dtype)
    if not half:
        return Factors(left, right)
    left = np.hstack([left, host_block(job.operand, rows, job.dtype)])
    right = np.hstack([right, host_block(cotangent, columns, job.dtype)])
    return Factors(left * 0.5 if rows == columns else left, right)


def of_shares(job: Job, cotangent: Array, partial: Partial, rows: slice, columns: slice) -> Factors:
    """For `logsumexp` and `average`: the cotangent of Σ exp(log − peak) [1, V]."""
    reduction: Any = job.reduction
    peaks, points = partial[0][rows, None], job.stack.points(rows, columns)
    left = reduction.pulled((peaks, partial[1][rows].astype(np.float64)), cotangent[rows], np)
    operand = None if job.operand is None else host_block(job.operand, points, job.dtype)
    right = np.ones((points.stop - points.start, 1), job.dtype)
    if type(reduction) is Average:
        right = reduction.summed(operand, np)
    left = np.where(peaks == -np.inf, 0, left).astype(job.dtype, order="C")
    logs = reduction.log_weights(operand, np)
    return Factors(left, right, finite(peaks, np), None if logs is None else logs[:, None])
