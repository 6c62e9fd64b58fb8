"""The exact gradients of chosen rows against chosen columns, added up."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from gramian._core.gradients import Gradients, Wanted
from gramian._core.job import Job
from gramian._engines.drivers import splitting
from gramian._engines.interface import Backward

# Each row is in one part at most. If the diagonal is skipped, the columns begin with the rows.
Part = tuple[np.ndarray, np.ndarray]


def gradients_in(parts: Iterable[Part], job: Job, cotangent: Any, wanted: Wanted) -> Gradients:
    arrays: Any = zip((job.x, job.y, job.operand), wanted, strict=False)
    x, y, operand = (np.zeros(a.shape, job.dtype) if is_wanted else None for a, is_wanted in arrays)
    leaves = [np.zeros(np.shape(job.kernel._leaves()[place])) for place in wanted.leaves]
    both = wanted._replace(y=wanted.x) if job.symmetric else wanted
    options = dataclasses.replace(job.options, backend="compiled")  # however small a part is
    for rows, columns in parts:
        vectors = None if job.operand is None else job.operand[columns]
        part = job.holding(job.x[rows], job.y[columns], vectors, shift=0)
        part = dataclasses.replace(part, options=options, symmetric=False, finish=True)
        backward = splitting.prepare_backward(part, both)
        assert isinstance(backward, Backward)
        own = backward.run(part, cotangent[rows])
        totals = x, x if job.symmetric else y, operand
        for total, at, share in zip(totals, (rows, columns, columns), own, strict=False):
            if total is not None:
                total[at] += share
        for total, share in zip(leaves, own.leaves, strict=True):
            total += share
    return Gradients(x, y, operand, tuple(leaves))


def led_by(rows: np.ndarray, columns: np.ndarray, job: Job) -> Part:
    """With the columns in the order that a skipped diagonal needs."""
    if job.skipped_diagonal is None:
        return rows, columns
    return rows, np.concat([rows, np.setdiff1d(columns, rows, assume_unique=True)])
