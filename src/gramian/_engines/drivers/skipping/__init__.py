"""Skips the tiles that cannot matter to a row reduction of a decreasing kernel.

Both sides are sorted into leaves, `selection` finds the pairs of leaves that the accuracy promise
needs, and `host` or `device` computes those and returns rows in the caller's order.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from gramian._arrays.libraries import is_sparse, is_tracer, keeping_float64, library_of
from gramian._arrays.moving import host_parameter
from gramian._core.formula import Formula
from gramian._core.job import Job
from gramian._core.plan import Plan
from gramian._engines.drivers.skipping import host
from gramian._engines.drivers.skipping.layout import layout_for, runs_on_jax
from gramian._engines.drivers.skipping.probe import kept_share
from gramian._engines.interface import Prepared, Refusal, Route

_MOST_FEATURES = 16
_FEWEST_PAIRS = 1 << 28  # below this, even looking at a sample would show in the time


def prepare(job: Job, rest: Route) -> Prepared | Refusal:
    if not _is_candidate(job):
        return Refusal()
    may_change = job.x_cache is None or job.y_cache is None
    if share_of_time(job) >= 1:
        return Refusal(read_values=may_change)
    return Prepared(functools.partial(_run, rest), lambda: _plan(job), may_change)


def share_of_time(job: Job) -> float:
    """Beside computing every tile, by a sample; 1 if skipping does not pay."""
    if not (_is_candidate(job) and (layout := layout_for(job)).fits):
        return 1
    forced = _is_forced(job)
    with _backend(job) as backend:
        overhead, worth = backend.overhead(job, layout), backend.worth_finishing(job)
        if overhead is None or not (forced or overhead < worth):
            return 1
        if not _has_bounds(formula := _host_formula(job), job):
            return 1
        if forced:
            return 0
        return min(1, (overhead + kept_share(job, formula, layout.leaf, worth - overhead)) / worth)


def _plan(job: Job) -> Plan:
    layout = layout_for(job)
    with _backend(job) as backend:
        share = kept_share(job, _host_formula(job), layout.leaf, give_up_above=1.0)
        local = backend.plan(job, layout)
    note = (
        f"skipping far tiles: points are sorted into leaves of {layout.leaf}, "
        f"and by a sample about {max(share, 0.01):.0%} of tiles or fewer are computed"
    )
    memory = layout.index_memory + layout.spare_memory
    return dataclasses.replace(local, memory=memory, notes=(*local.notes, note))


def _run(rest: Route, job: Job) -> Any:
    with _backend(job) as backend:
        sorted_job = backend.SortedJob(job, _host_formula(job), layout_for(job))
        kept = sorted_job.select()
        # The sample knows nothing of V, and may have promised too much.
        if kept is not None and (_is_forced(job) or kept.mean() <= backend.worth_finishing(job)):
            return sorted_job.result(kept)
    del sorted_job, kept
    return rest.run(job)


def _is_candidate(job: Job) -> bool:
    rows, columns = job.shape
    if not _is_forced(job) and (rows * columns < _FEWEST_PAIRS or job.options.forces_engine):
        return False
    values = [*job.arrays, *job.kernel._leaves()]
    return (
        job.options.skipping != "never"
        and job.options.formulation != "expansion"
        and job.reduces_rows
        and job.row_reduction.may_drop
        and job.features <= _MOST_FEATURES
        and (job.skipped_diagonal is None or (job.symmetric and job.skipped_diagonal == 0))
        and all(library_of(array) in ("host", "jax") for array in job.arrays)
        and not any(is_tracer(v) or is_sparse(v) or library_of(v) == "other" for v in values)
    )


def _has_bounds(formula: Formula, job: Job) -> bool:
    """Whether the kernel at the gap between two boxes bounds its magnitude within them."""
    boxed = any(statistic.boxed_features(job.features) for statistic in formula.statistics)
    if not (formula.is_decreasing and boxed):
        return False
    if formula.kernel._positive or job.reduction.ranks:
        return True
    farthest = np.full((1, 1), formula.ceiling(job.dtype), job.dtype)
    return bool(formula.values([farthest], np) >= 0)


def _host_formula(job: Job) -> Formula:
    return Formula(job.kernel._map(host_parameter))


def _is_forced(job: Job) -> bool:
    return job.options.skipping == "always"


@contextlib.contextmanager
def _backend(job: Job) -> Iterator[Any]:
    with np.errstate(all="ignore"):
        if not runs_on_jax(job):
            yield host
            return
        from gramian._engines.drivers.skipping import device
        from gramian._engines.jax.operations import outside_traces

        # The job's arrays are concrete, and must stay so even if a caller's trace is open.
        with keeping_float64("jax", job.dtype), outside_traces():
            yield device
