"""Runs host arrays on the compiled engine, or on the NumPy engine where that one should not."""

import dataclasses
import os
from typing import Any

import numpy as np

from gramian._arrays.libraries import Array
from gramian._core.gradients import Gradients, Wanted
from gramian._core.job import Job, Repeat
from gramian._core.plan import Plan
from gramian._core.reductions import Product
from gramian._engines.host import compiled
from gramian._engines.host import numpy as numpy_engine
from gramian._engines.host.compiled import gradients as compiled_gradients
from gramian._engines.host.compiled import require_compiler
from gramian._engines.host.compiled.obstacle import Obstacle
from gramian._engines.interface import Backward, Prepared, Refusal

__all__ = [
    "both_ways",
    "obstacle",
    "plan",
    "prepare",
    "prepare_backward",
    "repeatable",
    "require_compiler",
    "run",
]


def prepare(job: Job) -> Prepared:
    first = compiled.prepare(job)
    if isinstance(first, Prepared):
        return first
    second, notes = numpy_engine.prepare(job), (first.reason,) * bool(first.reason)

    def plan() -> Plan:
        own = second.plan()
        return dataclasses.replace(own, notes=(*own.notes, *notes))

    return Prepared(second.run, plan, first.read_values or second.read_values)


def obstacle(job: Job) -> None:
    return None


def plan(job: Job) -> Plan:
    return prepare(job).plan()


def run(job: Job) -> Any:
    return prepare(job).run(job)


@np.errstate(all="ignore")
def both_ways(job: Job, row_operand: Array) -> tuple[np.ndarray, np.ndarray]:
    """K @ job.operand and Kᵀ @ row_operand on the calling thread, from one pass over K."""
    return compiled.both_ways(job, row_operand) or numpy_engine.both_ways(job, row_operand)


@np.errstate(all="ignore")
def repeatable(job: Job) -> Repeat | None:
    if job.options.progress:
        return None
    if compiled.is_tiny(job):
        return numpy_engine.from_differences(job)
    # Laid out for every core, since the caller's limit on threads may be lifted later.
    options = dataclasses.replace(job.options, threads=job.options.threads or os.cpu_count())
    job = dataclasses.replace(job, options=options)
    return compiled.repeatable(job) if compiled.obstacle(job) is None else None


@np.errstate(all="ignore")
def prepare_backward(job: Job, wanted: Wanted) -> Backward | Refusal:
    """Only the compiled engine has a backward pass."""
    if job.options.backend == "numpy":
        return Refusal("backend='numpy' compiles nothing")
    try:
        loops = compiled_gradients.prepare(job, wanted)
    except Obstacle as reason:
        return Refusal(str(reason))

    @np.errstate(all="ignore")
    def backward(job: Job, cotangent: Array) -> Gradients:
        if type(job.reduction) is not Product or not wanted.operand:
            return compiled_gradients.run(loops, job, cotangent)
        others = Gradients(None, None, None, ())
        if wanted.x or wanted.y or wanted.leaves:
            others = compiled_gradients.run(loops, job, cotangent)
        mirror = job.transposed(cotangent)
        return others._replace(operand=prepare(mirror).run(mirror))

    return Backward(backward, loops.memory)
