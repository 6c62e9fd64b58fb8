"""Keeps a prepared call for the next one like it, since deciding takes longer than a small call.

Only what no array's values decided is kept, so a repeat gives the bits of a first call.
"""

from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import numpy as np

from gramian._arrays.libraries import Array
from gramian._core.job import Job
from gramian._engines import route

Call: TypeAlias = Callable[[Array, Array, Array | None], Any]  # of x, y and the operand

_MOST_KEPT = 32


def run_and_keep(job: Job, calls: dict[Hashable, Call], key: Hashable) -> Any:
    """For a self-contained kernel between NumPy arrays, with no `out`."""
    prepared = route.prepare(job)
    if not prepared.read_values and (job.operand is None or type(job.operand) is np.ndarray):
        if len(calls) >= _MOST_KEPT:
            calls.clear()
        run, hollow = prepared.run, job.on(None, None, None)
        calls[key] = lambda x, y, operand: run(hollow.on(x, y, operand))
    return prepared.run(job)
