"""Runs a float32 job in float64 where float32 cannot hold its input, and rounds the result."""

from dataclasses import replace
from typing import Any

import numpy as np

from gramian._arrays.inputs import float32_may_round
from gramian._arrays.libraries import (
    FLOAT32,
    FLOAT64,
    Array,
    keeping_float64,
    library_of,
    namespace_of,
    spans,
)
from gramian._core.job import Job
from gramian._core.plan import Plan
from gramian._engines import route

_LEAST = float(np.finfo(FLOAT32).tiny)


def obstacle(job: Job) -> str | None:
    return None if job.dtype == FLOAT32 and _cause(job) else ""


def _cause(job: Job) -> str | None:
    for leaf in job.kernel._leaves():
        if _is_beyond_range(leaf):
            return "a parameter is beyond the range of float32"
    if float32_may_round(job.x) or float32_may_round(job.y):
        return "the points are integers that float32 may round"
    return None


def _is_beyond_range(leaf: Any) -> bool:
    if type(leaf) is float:
        return not _LEAST <= abs(leaf) <= 1 / _LEAST and leaf != 0
    if type(leaf) is not np.ndarray:
        return False
    sizes = np.abs(leaf[leaf != 0])
    return sizes.size > 0 and not _LEAST <= sizes.min() <= sizes.max() <= 1 / _LEAST


def plan(job: Job) -> Plan:
    wide = route.plan(_widened(job))
    return replace(wide, notes=(*wide.notes, f"in float64: {_cause(job)}"))


@np.errstate(over="ignore")
def run(job: Job) -> Any:
    library = library_of(job.lead)
    if library == "host" and job.reduction.stores_matrix:
        return _in_blocks(job)
    with keeping_float64(library, FLOAT64):
        result = route.run(_widened(job))
        return tuple(map(_rounded, result)) if isinstance(result, tuple) else _rounded(result)


def _widened(job: Job) -> Job:
    return replace(job, dtype=FLOAT64, kernel_cache=None)


def _rounded(array: Array) -> Array:
    xp = namespace_of(array)
    return xp.astype(array, xp.float32) if array.dtype == xp.float64 else array


def _in_blocks(job: Job) -> np.ndarray:
    """A block takes a quarter of the budget, and the engine that makes it half."""
    out = np.empty(job.shape, FLOAT32) if job.out is None else job.out
    budget = job.options.budget(1 / 8)
    wide = replace(_widened(job), options=replace(job.options, max_memory=budget // 2))
    side = int((budget / 4 / FLOAT64.itemsize) ** 0.5)
    stack = job.stack
    for rows in stack.strips((side, side)):
        top = rows.start % stack.rows
        for columns in spans(stack.columns, side, start=top * job.symmetric):
            out[rows, columns] = route.run(wide.block(rows, columns))
            if job.symmetric and columns.start > top:
                out[stack.points(rows, columns), top : top + side] = out[rows, columns].T
    return out
