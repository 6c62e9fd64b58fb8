"""Row reductions in linear time and within `tolerance`, where at most three features count.

`rows` turns a reduction into sums, and knows what the tolerance allows them. `summation` finds the
cheapest method for those sums: a `grid` or a `tree`.
"""

import contextlib
import dataclasses
import importlib
from typing import Any

import numpy as np

from gramian._core.gradients import Gradients, Wanted
from gramian._core.job import Job
from gramian._core.plan import Plan
from gramian._core.reductions import Product
from gramian._engines import host
from gramian._engines.host.compiled.obstacle import Obstacle
from gramian._engines.threads import available_threads

METHODS = "grid", "tree"
EXACT, FASTER = "exact, since ", "that is faster at this size"
_FEWEST_ENTRIES_A_THREAD = 1 << 25
_ELSEWHERE = f"{EXACT}only large matrices of host arrays or CPU tensors are approximated"


def is_small(job: Job) -> bool:
    options, (n, m) = job.options, job.shape
    fed = n * m // _FEWEST_ENTRIES_A_THREAD  # how many threads have that much to do
    return options.approximation == "auto" and (
        fed == 0 or fed < (options.threads or available_threads())
    )


def obstacle(job: Job) -> str | None:
    if job.options.tolerance is None or job.members > 1:  # large members come back one by one
        return ""
    if is_small(job):  # before the methods are imported
        return EXACT + FASTER
    try:
        with np.errstate(all="ignore"):
            job.memo[__name__] = importlib.import_module(f"{__name__}.rows").approximation_of(job)
    except Obstacle as reason:
        return f"{EXACT}{reason}"
    return None


def plan(job: Job) -> Plan:
    return job.memo[__name__].plan()


@np.errstate(all="ignore")
def run(job: Job) -> Any:
    return job.memo.pop(__name__).run()


def explained(plan: Plan, job: Job) -> Plan:
    """With a note on the tolerance, if the job never reached this driver."""
    said = plan.engine in METHODS or any(note.startswith(EXACT) for note in plan.notes)
    if job.options.tolerance is None or said:
        return plan
    return dataclasses.replace(plan, notes=(*plan.notes, _ELSEWHERE))


def gradients(job: Job, cotangent: np.ndarray, wanted: Wanted) -> Gradients:
    """Of Σ cotangent ∘ run(job): as products within the tolerance if they can be, or else exact."""
    if job.options.tolerance and type(job.reduction) is Product and job.members == 1:
        backward = importlib.import_module(f"{__name__}.backward").Backward
        with contextlib.suppress(Obstacle), np.errstate(all="ignore"):
            return backward(job, cotangent, wanted).gradients()
    return host.gradients(job, cotangent, wanted)
