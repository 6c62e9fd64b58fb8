"""Runs a long sum of kernels a few terms at a time. Parts of one structure share their code."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gramian._arrays.libraries import Array, keeping_float64, library_of
from gramian._core.formula import MOST_TERMS, Expression
from gramian._core.job import Job
from gramian._core.progress import progress_bar
from gramian._core.reductions import Dense, Product
from gramian._core.slots import Gradients, Slot, Slots
from gramian._engines import host
from gramian._engines.drivers.storing import in_blocks
from gramian._engines.interface import Backward, Prepared, Refusal, Route

_TERMS_AT_ONCE = 8


def prepare(job: Job, rest: Route) -> Prepared | Refusal:
    if not (parts := _parts(job.kernel, job)):
        return Refusal()
    is_stored = job.reduction.stores_matrix and (job.lead is None or job.out is not None)
    ready = [] if is_stored else [rest.prepare(_with(job, part)) for part in parts]

    def total(job: Job, runs: Sequence[Callable[[Job], Any]]) -> Any:
        result: Any = 0
        with (
            keeping_float64(library_of(job.lead), job.dtype),
            progress_bar(job.options.progress, len(parts), "parts") as advance,
        ):
            for part, run in zip(parts, runs, strict=True):
                result = result + run(_with(job, part))
                advance(1)
        return result if job.finish or job.reduction.stores_matrix else (result,)

    def run(job: Job) -> Any:
        if is_stored:
            return in_blocks(job, lambda block: total(block, [rest.run] * len(parts)), alive=3)
        return total(job, [prepared.run for prepared in ready])

    whole = Prepared(run, lambda: rest.prepare(_with(job, parts[0])).plan())
    return whole.noting(f"a long sum, in {len(parts)} parts", any(p.read_values for p in ready))


def prepare_backward(job: Job, wanted: Slots) -> Backward | Refusal:
    """For any job on host arrays."""
    if not (parts := _parts(job.kernel, job)):
        return host.prepare_backward(job, wanted)
    # With each leaf's place for its value, a part tells which of the leaves it has.
    counter, moving, passes = itertools.count(), set(wanted), []
    numbered = _parts(job.kernel._map(lambda _: next(counter)), job)
    for part, places in zip(parts, numbered, strict=True):
        slots: dict[Slot, Slot] = {slot: slot for slot in wanted if isinstance(slot, str)}
        slots |= {own: place for own, place in enumerate(places._leaves()) if place in moving}
        if slots:
            backward = host.prepare_backward(_with(job, part), tuple(slots))
            if isinstance(backward, Refusal):
                return backward
            passes.append((backward, slots))

    def run(cotangent: Array) -> Gradients:
        totals: Gradients = dict.fromkeys(wanted, 0.0)
        for backward, slots in passes:
            for own, gradient in backward.run(cotangent).items():
                totals[slots[own]] = np.asarray(totals[slots[own]] + gradient)
        return totals

    return Backward(run, max(backward.memory for backward, _ in passes))


def _parts(kernel: Expression, job: Job) -> Sequence[Expression]:
    """None at all, unless the sum is long and the result is linear in it."""
    if type(job.reduction) not in (Dense, Product) or len(kernel._terms()) <= MOST_TERMS:
        return ()
    return parts if len(parts := kernel._summands(_TERMS_AT_ONCE)) > 1 else ()


def _with(job: Job, kernel: Expression) -> Job:
    options = replace(job.options, progress=False)
    return replace(job, kernel=kernel, options=options, kernel_cache=None, out=None, finish=True)
