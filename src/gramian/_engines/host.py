"""Runs host arrays on the compiled engine, or on the NumPy engine where that one cannot."""

import dataclasses
import os
from typing import Any

import numpy as np

from gramian._arrays.libraries import Array
from gramian._core.job import Job, Repeat
from gramian._core.plan import Plan
from gramian._core.reductions import Dense, Paired
from gramian._engines import compiled
from gramian._engines import numpy as numpy_engine
from gramian._engines.compiled import jit
from gramian._engines.compiled.layout import Layout
from gramian._engines.compiled.obstacle import Obstacle
from gramian._engines.compiled.prepared import prepared
from gramian._engines.numpy import small, symmetric

_MOST_TINY_ENTRIES = 512
_MOST_TINY_DIFFERENCES = 8192


def require_compiler() -> None:
    if isinstance(reason := jit.host(), str):
        raise _refusal(reason)


@np.errstate(all="ignore")
def plan(job: Job) -> Plan:
    layout = _layout(job)
    if not isinstance(layout, str):
        return layout.plan()
    plain = numpy_engine.plan(job)
    note = (f"not compiled: {layout}",) if layout else ()
    return dataclasses.replace(plain, notes=(*plain.notes, *note))


@np.errstate(all="ignore")
def run(job: Job) -> Any:
    layout = _layout(job)
    return numpy_engine.run(job) if isinstance(layout, str) else compiled.run(job, layout)


@np.errstate(all="ignore")
def both_ways(job: Job, row_operand: Array) -> tuple[np.ndarray, np.ndarray]:
    """K @ job.operand and Kᵀ @ row_operand on the calling thread, from one pass over K."""
    layout = _layout(job, both_ways=True)
    if isinstance(layout, str):
        return symmetric.both_ways(job, row_operand)
    return compiled.both_ways(job, layout, row_operand)


@np.errstate(all="ignore")
def repeatable(job: Job) -> Repeat | None:
    if job.options.progress:
        return None
    if _is_tiny(job):
        return small.from_differences(job)
    # Laid out for every core, since the caller's limit on threads may be lifted later.
    options = dataclasses.replace(job.options, threads=job.options.threads or os.cpu_count())
    layout = _layout(dataclasses.replace(job, options=options))
    return None if isinstance(layout, str) else prepared(job, layout)


def _is_tiny(job: Job) -> bool:
    """Whether NumPy has the matrix before compiled code could be looked up."""
    (n, m), dense = job.shape, isinstance(job.reduction, Dense)
    few = dense and n * m <= _MOST_TINY_ENTRIES and n * m * job.features <= _MOST_TINY_DIFFERENCES
    return few and job.options.backend != "compiled" and small.takes_differences(job)


def _layout(job: Job, both_ways: bool = False) -> Layout | str:
    """The compiled layout, or why the NumPy engine takes the job, if that needs saying."""
    # A diagonal has only n pairs, which is no work beside reading the points.
    if job.options.backend == "numpy" or isinstance(job.reduction, Paired) or _is_tiny(job):
        return ""
    try:
        return compiled.lay_out(job, both_ways)
    except Obstacle as obstacle:
        if job.options.backend == "compiled":
            raise _refusal(str(obstacle)) from None
        return str(obstacle)


def _refusal(reason: str) -> ValueError:
    return ValueError(
        f"backend='compiled' cannot run: {reason}. Leave backend out to use the NumPy engine"
    )
