"""Fills a host matrix block by block, for a driver whose own results would double its memory."""

from collections.abc import Callable

import numpy as np

from gramian._arrays.libraries import FLOAT64, Array, spans
from gramian._core.job import Job


def in_blocks(job: Job, make: Callable[[Job], Array], alive: int = 1) -> np.ndarray:
    """The blocks that are `alive` at once take a quarter of the budget, and their engine half."""
    out = np.empty(job.shape, job.dtype) if job.out is None else job.out
    budget, stack = job.options.budget(1 / 8), job.stack
    job = job.with_options(max_memory=budget // 2)
    side = int((budget / 4 / alive / FLOAT64.itemsize) ** 0.5)
    for rows in stack.strips((side, side)):
        top = rows.start % stack.rows
        for columns in spans(stack.columns, side, start=top * job.symmetric):
            out[rows, columns] = make(job.block(rows, columns))
            if job.symmetric and columns.start > top:
                out[stack.points(rows, columns), top : top + side] = out[rows, columns].T
    return out
