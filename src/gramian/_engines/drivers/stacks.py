"""Runs the small members of a stack together, and large ones each by its own best route."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gramian._arrays.collecting import collected
from gramian._arrays.libraries import length, library_of
from gramian._core.job import Job
from gramian._core.plan import Plan
from gramian._core.progress import progress_bar
from gramian._engines import array_api
from gramian._engines.host import compiled
from gramian._engines.interface import Prepared, Refusal, Route

# Work is counted in differences of one feature. From so much on, a member repays its own call.
_WORK_OF_PROFILE = 8
_MOST_COMPILED_WORK, _MOST_NUMPY_WORK = 1 << 25, 1 << 17
_MOST_FEATURES = 1024


def prepare(job: Job, rest: Route) -> Prepared | Refusal:
    if job.members == 1:
        return Refusal()
    how = "the members of the batch run "
    if (whole := _compiled(job)) is not None:
        return whole.noting(how + "together", read_values=True)
    stacked, together = _groups(job, rest)

    def plan() -> Plan:
        first = _part(job, slice(0, together * job.stack.rows))
        return (stacked if together > 1 else rest).prepare(first).plan()

    prepared = Prepared(lambda job: _run(job, stacked, together, rest), plan, read_values=True)
    return prepared.noting(how + ("one by one" if together == 1 else "together"))


def _work(job: Job) -> int:
    return job.stack.rows * job.stack.columns * (job.features + _WORK_OF_PROFILE)


def _is_for_host(job: Job) -> bool:
    return job.lead is None and not job.options.asks_for_jax


def _compiled(job: Job) -> Prepared | None:
    if not _is_for_host(job) or _work(job) > _MOST_COMPILED_WORK or job.features > _MOST_FEATURES:
        return None
    prepared = compiled.prepare(job)
    return prepared if isinstance(prepared, Prepared) else None


def _groups(job: Job, rest: Route) -> tuple[Route, int]:
    """A route that takes stacks, and how many members it gets at once."""
    if library_of(job.lead) == "jax" or (job.lead is None and job.options.asks_for_jax):
        from gramian._engines.drivers import mapped

        stacked = Route(engine=lambda job: mapped.prepare(job, rest))
        most = mapped.most_members(job)
    elif _is_for_host(job) and (_work(job) > _MOST_NUMPY_WORK or job.features > _MOST_FEATURES):
        stacked, most = rest, 1
    else:
        stacked, most = Route(engine=array_api.prepare), array_api.most_members(job)
    return stacked, min(job.members, most)


@np.errstate(all="ignore")
def _run(job: Job, stacked: Route, together: int, rest: Route) -> Any:
    if together == job.members and job.out is None:
        return stacked.run(job)
    quiet, out = job.with_options(progress=False), job.out
    if out is None and job.reduction.stores_matrix and job.lead is None:
        out = np.empty(job.shape, job.dtype)

    def results() -> Iterator[tuple[slice, Any]]:
        with progress_bar(job.options.progress, job.shape[0], "rows") as advance:
            for rows in job.stack.strips((together * job.stack.rows, job.shape[1])):
                part = _part(quiet, rows)
                if together == 1 and out is not None:  # a large member is not held twice
                    rest.run(replace(part, out=out[rows]))
                else:
                    yield rows, (rest if part.members == 1 else stacked).run(part)
                advance(length(rows))

    return collected(results(), job.shape[0], out)


def _part(job: Job, rows: slice) -> Job:
    if length(rows) == job.shape[0]:
        return job
    return replace(job.block(rows, slice(0, job.shape[1])), finish=job.finish)
