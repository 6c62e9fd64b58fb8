"""Runs the small members of a stack together, and large ones each by its own best route."""

import importlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gramian._arrays.collecting import collected
from gramian._arrays.libraries import length, library_of
from gramian._core.job import Job
from gramian._core.plan import Plan
from gramian._core.progress import progress_bar
from gramian._engines import array_api, route
from gramian._engines.host import compiled

# Work is counted in differences of one feature. From so much on, a member repays its own call.
_WORK_OF_PROFILE = 8
_MOST_COMPILED_WORK, _MOST_NUMPY_WORK = 1 << 25, 1 << 17
_MOST_FEATURES = 1024


def obstacle(job: Job) -> str | None:
    return None if job.members > 1 else ""


@np.errstate(all="ignore")
def plan(job: Job) -> Plan:
    engine, together = _choose(job)
    plan = engine.plan(_part(job, slice(0, together * job.stack.rows)))
    how = "one by one" if together == 1 else "together"
    return replace(plan, notes=(*plan.notes, f"the members of the batch run {how}"))


@np.errstate(all="ignore")
def run(job: Job) -> Any:
    engine, together = _choose(job)
    if together == job.members and (job.out is None or engine is compiled):
        return engine.run(job)
    quiet = replace(job, options=replace(job.options, progress=False))
    out = job.out
    if out is None and job.reduction.stores_matrix and job.lead is None:
        out = np.empty(job.shape, job.dtype)

    def results() -> Iterator[tuple[slice, Any]]:
        with progress_bar(job.options.progress, job.shape[0], "rows") as advance:
            for rows in job.stack.strips((together * job.stack.rows, job.shape[1])):
                part = _part(quiet, rows)
                if together == 1 and out is not None:  # a large member is not held twice
                    route.run(replace(part, out=out[rows]))
                else:
                    yield rows, (route if part.members == 1 else engine).run(part)
                advance(length(rows))

    return collected(results(), job.shape[0], out)


def _part(job: Job, rows: slice) -> Job:
    if length(rows) == job.shape[0]:
        return job
    return replace(job.block(rows, slice(0, job.shape[1])), finish=job.finish)


def _choose(job: Job) -> tuple[Any, int]:
    """An engine that takes stacks, and how many members it gets at once; or `route`, and one."""
    (members, n, m), library = job.stack, library_of(job.lead)
    work = n * m * (job.features + _WORK_OF_PROFILE)
    engine: Any = array_api
    if library == "jax" or (library == "host" and job.options.asks_for_jax):
        engine = importlib.import_module("gramian._engines.drivers.mapped")
    elif library == "host":
        if work > _MOST_COMPILED_WORK or job.features > _MOST_FEATURES:
            return route, 1
        if compiled.obstacle(job) is None:
            return compiled, members
        if work > _MOST_NUMPY_WORK:
            return route, 1
    together = min(members, engine.most_members(job))
    return engine if together > 1 else route, together
