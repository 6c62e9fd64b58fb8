"""Gives each term its own distance, where lengthscales held in arrays prove too far apart to share.

A shared distance is in units of the shortest lengthscale, and float32 caps it. That matters only
if the lengthscales are far apart and the points span very many of the shortest.
"""

import contextlib
import functools
import operator
import sys
from dataclasses import replace
from typing import Any

from gramian._arrays.libraries import FLOAT32, Array, frozen, is_tracer, known, library_of
from gramian._arrays.magnitudes import about_largest
from gramian._core.formula import Formula
from gramian._core.job import Job
from gramian._engines.interface import Prepared, Refusal, Route

_LEAST_RATIO = 1e-12
_FARTHEST = 1e12  # in lengthscales; beyond it, a ratio that underflows would show


def prepare(job: Job, rest: Route) -> Prepared | Refusal:
    needed = job.dtype == FLOAT32 and len(job.kernel._terms()) > 1 and _must_separate(job)
    if needed is False:
        return Refusal()
    if not is_tracer(needed):
        return rest.prepare_instead(_apart(job))

    def run(job: Job) -> Any:
        # This branch is compiled for every traced sum and hardly ever runs, so it is the simplest.
        plain = _apart(job).with_options(formulation="cdist", fusion="never")
        cond = sys.modules["jax"].lax.cond
        return cond(_in_any_batch(needed), lambda: rest.run(plain), lambda: rest.run(job))

    return Prepared(run, lambda: rest.prepare(job).plan(), read_values=True)


def _must_separate(job: Job) -> Any:
    """A bool, or a tracer of one."""
    leaves = [leaf for leaf in job.kernel._leaves() if library_of(leaf) != "host"]
    if not leaves or not job.kernel._shares_distances:
        return False
    jax = sys.modules["jax"] if any(library_of(leaf) == "jax" for leaf in leaves) else None
    with contextlib.nullcontext() if jax is None else jax.ensure_compile_time_eval():
        kernel = job.kernel._map(frozen)
        pairs = Formula(kernel).ratios_unseen
        if not any(known(ratio < _LEAST_RATIO) is not False for _, ratio in pairs):
            return False
        # The 2 stands for embeddings, which may move small points apart.
        reach = 2.0 + about_largest(job.x) + about_largest(job.y)
        risks = ((ratio < _LEAST_RATIO) & ~(scale * reach < _FARTHEST) for scale, ratio in pairs)
        risk = functools.reduce(operator.or_, risks)
        return risk if is_tracer(risk) else known(risk) is not False  # `torch.vmap` hides it


def _apart(job: Job) -> Job:
    return replace(job, kernel=job.kernel._apart())


def _in_any_batch(flag: Array) -> Array:
    """Under `vmap`, a condition that differs between batches would run both branches."""
    same = sys.modules["jax"].custom_batching.custom_vmap(lambda flag: flag)
    same.def_vmap(lambda size, batched, flags: (_in_any_batch(flags.any()), False))
    return same(flag)
