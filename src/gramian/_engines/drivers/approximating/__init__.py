"""Row reductions in linear time and within `tolerance`, where at most three features count.

`rows` turns a reduction into sums, and knows what the tolerance allows them. `summation` finds the
cheapest method for those sums: a `grid` or a `tree`.
"""

import contextlib
import dataclasses

import numpy as np

from gramian._core.formula import reads_columns
from gramian._core.job import Job
from gramian._core.plan import Plan
from gramian._core.reductions import Average, LogSumExp, Product
from gramian._core.slots import Gradients, Slots
from gramian._engines.interface import Obstacle, Prepared, Refusal, Route
from gramian._engines.threads import available_threads

METHODS = "grid", "tree"
FASTER = "that is faster at this size"
_EXACT = "exact, since "
_ELSEWHERE = f"{_EXACT}only large matrices on the compiled engine are approximated"
_FEWEST_ENTRIES_A_THREAD = 1 << 25


def prepare(job: Job, rest: Route) -> Prepared | Refusal:
    if job.options.tolerance is None:
        return Refusal()
    if reason := _plainly_exact(job):
        return Refusal(_EXACT + reason)
    from gramian._engines.drivers.approximating.rows import approximation_of

    try:
        with np.errstate(all="ignore"):
            approximation = approximation_of(job)
    except Obstacle as reason:
        return Refusal(f"{_EXACT}{reason}", read_values=True)
    return Prepared(lambda _: approximation.run(rest), approximation.plan, read_values=True)


def explained(prepared: Prepared, job: Job) -> Prepared:
    """With a note on the tolerance, if the job never reached this driver."""

    def plan() -> Plan:
        own = prepared.plan()
        said = own.engine in METHODS or any(note.startswith(_EXACT) for note in own.notes)
        return own if said else dataclasses.replace(own, notes=(*own.notes, _ELSEWHERE))

    return prepared if job.options.tolerance is None else prepared._replace(plan=plan)


def gradients(job: Job, cotangent: np.ndarray, wanted: Slots, route: Route) -> Gradients | None:
    """Of Σ cotangent ∘ result, as products within the tolerance; None if they should be exact."""
    if job.options.tolerance is None or job.members > 1 or _plainly_exact(job):
        return None
    from gramian._engines.drivers.approximating import backward, shares

    with contextlib.suppress(Obstacle), np.errstate(all="ignore"):
        if type(job.reduction) is Product:
            return backward.Backward(job, cotangent, wanted).gradients(route)
        if type(job.reduction) in (LogSumExp, Average):
            return shares.gradients(job, cotangent, wanted, route)
    return None


def _plainly_exact(job: Job) -> str | None:
    """A reason that is known before the methods are imported."""
    if reads_columns(job.kernel):
        return "a pair formula need not be a function of x − y"
    options, (n, m) = job.options, job.shape
    fed = n * m // _FEWEST_ENTRIES_A_THREAD  # how many threads have that much to do
    is_small = fed == 0 or fed < (options.threads or available_threads())
    return FASTER if is_small and options.approximation == "auto" else None
