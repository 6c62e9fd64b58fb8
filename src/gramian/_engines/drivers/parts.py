"""The exact gradients of chosen rows against chosen columns, added up."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from gramian._core.job import Job
from gramian._core.slots import Gradients, Slots, added_up, in_a_block
from gramian._engines.drivers import splitting
from gramian._engines.interface import Backward


def gradients_in(
    parts: Iterable[tuple[np.ndarray, np.ndarray]], job: Job, cotangent: Any, wanted: Slots
) -> Gradients:
    """Each row is in one part at most."""
    compiled = job.with_options(backend="compiled")  # however small a part is

    def block(rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, Gradients]:
        if job.skipped_diagonal is not None:  # which stays one if the columns begin with the rows
            columns = np.concat([rows, np.setdiff1d(columns, rows, assume_unique=True)])
        vectors = None if job.operand is None else job.operand[columns]
        part = compiled.holding(job.x[rows], job.y[columns], vectors, shift=0)
        part = dataclasses.replace(part, symmetric=False, finish=True)
        backward = splitting.prepare_backward(part, in_a_block(job, wanted))
        assert isinstance(backward, Backward)
        return rows, columns, backward.run(cotangent[rows])

    return added_up(job, wanted, (block(*part) for part in parts))
