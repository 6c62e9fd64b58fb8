"""Derivatives of any order of a job on host arrays, each as row sums of a derived pair formula."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gramian._arrays.libraries import FLOAT64, Array, is_sparse
from gramian._core.expression import Unrecordable
from gramian._core.formula import is_self_contained
from gramian._core.job import Job
from gramian._core.pairs.totals import COTANGENT, PEAKS, Outline, total_of
from gramian._core.reductions import LogSumExp
from gramian._core.slots import Gradients, Slots, arrays_of
from gramian._engines.host.totals import Gradient, needs_float64
from gramian._engines.interface import Backward, Engine, Refusal

Run: TypeAlias = Callable[[Sequence[np.ndarray]], list[np.ndarray]]  # from inputs to results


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

    def prepare(self, job: Job, engine: Engine) -> Run | Refusal:
        if job.options.backend == "numpy" or job.options.asks_for_jax:
            return Refusal(f"backend={job.options.backend!r} compiles nothing here")
        if is_sparse(job.x) or is_sparse(job.y):
            return Refusal("sparse points have no compiled gradient")
        outline = Outline.of(job, self._moving)
        derive = _remembered if is_self_contained(outline.kernel) else Derivative._gradient
        try:
            gradient = derive(self, outline, engine)
        except Unrecordable as reason:
            return Refusal(f"the kernel {reason}")

        def run(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
            shape = len(job.x), *job.reduction.parts(job.vectors)[-1].shape
            arrays: dict[Any, Any] = {COTANGENT: np.broadcast_to(0.0, shape)}
            arrays.update(zip(self.names, inputs, strict=True))
            return gradient(job, arrays | arrays_of(job))

        return run

    @property
    def _moving(self) -> set[Hashable]:
        return {*self.results, *(name for step in self.directions for name, _ in step)}

    def _gradient(self, outline: Outline, engine: Engine) -> Gradient:
        total = total_of(outline, self._moving)
        for step in self.directions:
            total = total.along(dict(step))
        return Gradient(total, self.results, engine)


_remembered = functools.lru_cache(maxsize=32)(Derivative._gradient)


def prepare_backward(job: Job, wanted: Slots, engine: Engine) -> Backward | Refusal:
    has_peaks = isinstance(job.reduction, LogSumExp)
    gradients = Derivative((COTANGENT, PEAKS)[: 1 + has_peaks], wanted).prepare(job, engine)
    if isinstance(gradients, Refusal):
        return gradients

    def run(cotangent: Array) -> Gradients:
        given = _below_peaks(job, cotangent, engine) if has_peaks else [cotangent]
        return dict(zip(wanted, gradients(given), strict=True))

    # The points and the cotangent side by side, and the sums: in blocks, if that would not fit.
    held = 32 * (job.features + job.partial_size) * sum(job.shape)
    return Backward(run, min(held, job.options.budget()))


@np.errstate(all="ignore")
def _below_peaks(job: Job, cotangent: Array, engine: Engine) -> list[np.ndarray]:
    """The cotangent of the sums below the rows' peaks, and those peaks."""
    job = dataclasses.replace(job.with_options(formulation="cdist", progress=False), finish=False)
    partial = engine(job).run(job)
    if needs_float64(job, partial[0]):
        job = job.in_float64()
        partial = engine(job).run(job)
    reduction: Any = job.reduction
    by_sums = reduction.pulled(partial, cotangent.astype(FLOAT64), np)
    return [np.where(partial[0][:, None] == -np.inf, 0, by_sums), partial[0]]
