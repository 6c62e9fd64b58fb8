"""Derivatives of any order of a job on host arrays, each as row sums of a derived pair formula."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gramian._arrays.libraries import FLOAT32, FLOAT64, Array, is_sparse
from gramian._core.expression import Unrecordable
from gramian._core.gradients import Gradients, Wanted
from gramian._core.job import Job
from gramian._core.pairs.totals import COTANGENT, PEAKS, total_of
from gramian._core.reductions import Average, LogSumExp
from gramian._core.reductions.logsumexp import finite
from gramian._engines.host.totals import Gradient, needs_float64
from gramian._engines.interface import Backward, Engine, Refusal


class Derivative(NamedTuple):
    """A function of the arrays with these `names`, in terms of the job's `Total`.

    It moves that total along each of the `directions` in turn, and gives its gradient in the
    `results`. A gradient in the cotangent is the job's own result.
    """

    names: tuple[Hashable, ...]
    results: tuple[Hashable, ...] = (COTANGENT,)
    directions: tuple[tuple[tuple[Hashable, Hashable], ...], ...] = ()

    def pulled(self, places: Sequence[int]) -> "Derivative":
        """From the inputs and a cotangent for each result, the gradients at those places."""
        results = tuple(self.names[place] for place in places)
        if COTANGENT not in self.names:  # the total is linear in it, so it is its own direction
            return Derivative((*self.names, COTANGENT), results)
        added = tuple((COTANGENT, len(self.names) + number) for number in range(len(self.results)))
        step = tuple(zip(self.results, added, strict=True))
        return Derivative((*self.names, *added), results, (*self.directions, step))

    def prepare(self, job: Job, engine: Engine) -> Gradient | Refusal:
        if job.options.backend == "numpy":
            return Refusal("backend='numpy' compiles nothing")
        if is_sparse(job.x) or is_sparse(job.y):
            return Refusal("sparse points have no compiled gradient")
        moving = {*self.results, *(name for step in self.directions for name, _ in step)}
        try:
            total = total_of(job, moving)
            for step in self.directions:
                total = total.along(dict(step))
            return Gradient(total, self.results, engine)
        except Unrecordable as reason:
            return Refusal(f"the kernel {reason}")


def arrays_of(job: Job) -> dict[Hashable, Any]:
    return {"x": job.x, "y": job.y, "operand": job.operand, **dict(enumerate(job.kernel._leaves()))}


def prepare_backward(job: Job, wanted: Wanted, engine: Engine) -> Backward | Refusal:
    fields = {"x": wanted.x, "y": wanted.y and not job.symmetric, "operand": wanted.operand}
    names = *(name for name, is_wanted in fields.items() if is_wanted), *wanted.leaves
    gradient = Derivative((COTANGENT,), names).prepare(job, engine)
    if isinstance(gradient, Refusal):
        return gradient

    def run(job: Job, cotangent: Array) -> Gradients:
        given = {COTANGENT: cotangent}
        if isinstance(job.reduction, LogSumExp):
            given = _below_peaks(job, cotangent, engine)
        found = dict(zip(names, gradient(job, arrays_of(job) | given), strict=True))
        return Gradients(*map(found.get, fields), tuple(found[place] for place in wanted.leaves))

    return Backward(run, gradient.memory(job))


@np.errstate(all="ignore")
def _below_peaks(job: Job, cotangent: Array, engine: Engine) -> dict[Hashable, Any]:
    """The rows' peaks, and the cotangent of the sums below them."""
    options = dataclasses.replace(job.options, formulation="cdist", progress=False)
    job = dataclasses.replace(job, options=options, finish=False)
    peaks, sums = engine(job).run(job)
    if job.dtype == FLOAT32 and needs_float64(peaks):
        job = dataclasses.replace(job, dtype=FLOAT64, kernel_cache=None)
        peaks, sums = engine(job).run(job)
    sums, given = (np.reshape(part, (len(peaks), -1)) for part in (sums, cotangent))
    left = given / sums[:, :1].astype(FLOAT64)
    if type(job.reduction) is Average:
        left = np.hstack([-np.sum(left * sums[:, 1:], axis=1, keepdims=True) / sums[:, :1], left])
    return {COTANGENT: np.where(peaks[:, None] == -np.inf, 0, left), PEAKS: finite(peaks, np)}
