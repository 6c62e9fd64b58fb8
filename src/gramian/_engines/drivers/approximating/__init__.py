"""Row reductions in linear time and within `tolerance`, where at most three features count.

`rows` turns a reduction into sums, and knows what the tolerance allows them. `summation` finds the
cheapest method for those sums: a `grid` or a `tree`.
"""

import contextlib
import dataclasses

import numpy as np

from gramian._core.formula import reads_columns
from gramian._core.gradients import Gradients, Wanted
from gramian._core.job import Job
from gramian._core.plan import Plan
from gramian._core.reductions import Product
from gramian._engines.drivers.approximating.scope import EXACT, FASTER, METHODS, is_small
from gramian._engines.host.compiled.obstacle import Obstacle
from gramian._engines.interface import Prepared, Refusal, Route

__all__ = ["METHODS", "explained", "gradients", "prepare"]

_ELSEWHERE = f"{EXACT}only large matrices of host arrays or CPU tensors are approximated"


def prepare(job: Job, rest: Route) -> Prepared | Refusal:
    if job.options.tolerance is None:
        return Refusal()
    if reads_columns(job.kernel):
        return Refusal(f"{EXACT}a pair formula need not be a function of x − y")
    if is_small(job):  # before the methods are imported
        return Refusal(EXACT + FASTER)
    from gramian._engines.drivers.approximating.rows import approximation_of

    try:
        with np.errstate(all="ignore"):
            approximation = approximation_of(job)
    except Obstacle as reason:
        return Refusal(f"{EXACT}{reason}", read_values=True)
    return Prepared(lambda _: approximation.run(rest), approximation.plan, read_values=True)


def explained(prepared: Prepared, job: Job) -> Prepared:
    """With a note on the tolerance, if the job never reached this driver."""

    def plan() -> Plan:
        own = prepared.plan()
        said = own.engine in METHODS or any(note.startswith(EXACT) for note in own.notes)
        return own if said else dataclasses.replace(own, notes=(*own.notes, _ELSEWHERE))

    return prepared if job.options.tolerance is None else prepared._replace(plan=plan)


def gradients(job: Job, cotangent: np.ndarray, wanted: Wanted, route: Route) -> Gradients | None:
    """Of Σ cotangent ∘ result, as products within the tolerance; None if they should be exact."""
    applies = type(job.reduction) is Product and job.members == 1
    if job.options.tolerance and applies and not reads_columns(job.kernel):
        from gramian._engines.drivers.approximating.backward import Backward

        with contextlib.suppress(Obstacle), np.errstate(all="ignore"):
            return Backward(job, cotangent, wanted).gradients(route)
    return None
