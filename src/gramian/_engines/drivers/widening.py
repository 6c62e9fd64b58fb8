"""Runs a float32 job in float64 where float32 cannot hold its input, and rounds the result."""

from typing import Any

import numpy as np

from gramian._arrays.integers import outgrows
from gramian._arrays.libraries import (
    FLOAT32,
    FLOAT64,
    Array,
    is_tracer,
    keeping_float64,
    known,
    library_of,
    namespace_of,
)
from gramian._arrays.magnitudes import smallest_and_largest
from gramian._core.formula import has_high_power
from gramian._core.job import Job
from gramian._core.plan import Plan
from gramian._engines.drivers.storing import in_blocks
from gramian._engines.interface import Prepared, Refusal, Route

_LEAST = float(np.finfo(FLOAT32).tiny)


def prepare(job: Job, rest: Route) -> Prepared | Refusal:
    return Refusal() if (reason := cause(job)) is None else widened(job, rest, reason)


def widened(job: Job, rest: Route, reason: str) -> Prepared:
    def plan() -> Plan:
        return rest.prepare(job.in_float64()).plan()

    return Prepared(lambda _: _run(job, rest), plan, True).noting(f"in float64: {reason}")


def cause(job: Job) -> str | None:
    if job.dtype != FLOAT32:
        return None
    for leaf in job.kernel._leaves():
        if _is_beyond_range(leaf):
            return "a parameter is beyond the range of float32"
    if has_high_power(job.kernel):
        return "a high power multiplies the rounding error"
    if any(outgrows(points, FLOAT32) for points in job.sides):
        return "the points are integers that float32 may round"
    return None


def _is_beyond_range(leaf: Any) -> bool:
    if type(leaf) is float:
        return not _LEAST <= abs(leaf) <= 1 / _LEAST and leaf != 0
    if not hasattr(leaf, "dtype") or is_tracer(leaf) or leaf.dtype != namespace_of(leaf).float64:
        return False
    with keeping_float64(library_of(leaf), FLOAT64):
        least, most = smallest_and_largest(leaf)
        return bool(known(least < _LEAST) or known(most > 1 / _LEAST))


@np.errstate(over="ignore")
def _run(job: Job, rest: Route) -> Any:
    library = library_of(job.lead)
    if library == "host" and job.reduction.stores_matrix:
        return in_blocks(job, lambda block: rest.run(block.in_float64()))
    with keeping_float64(library, FLOAT64):
        result = rest.run(job.in_float64())
        if job.reduction.ranks and not job.finish:
            return result  # whose scores are squares, which may not fit before their roots do
        return tuple(map(_rounded, result)) if isinstance(result, tuple) else _rounded(result)


def _rounded(array: Array) -> Array:
    xp = namespace_of(array)
    return xp.astype(array, xp.float32) if array.dtype == xp.float64 else array
