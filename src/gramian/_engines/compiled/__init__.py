"""The compiled CPU engine: a kernel's statistic, profile and reduction as vector loops."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from gramian._arrays.libraries import Array
from gramian._core.job import Job
from gramian._core.progress import progress_bar
from gramian._engines.compiled import jit
from gramian._engines.compiled.call import Setting
from gramian._engines.compiled.dense import store
from gramian._engines.compiled.frames import is_passable
from gramian._engines.compiled.layout import Layout, Traits
from gramian._engines.compiled.obstacle import Obstacle
from gramian._engines.compiled.recipe import recipe_for
from gramian._engines.compiled.reduce import reduce_rows
from gramian._engines.compiled.reducers import Multiply, Store
from gramian._engines.compiled.sources import special_source
from gramian._engines.compiled.symmetric import multiply_both_ways, multiply_symmetric
from gramian._engines.numpy.layout import DEFAULT_MEMORY
from gramian._engines.threads import available_threads

_remembered = functools.lru_cache(maxsize=32)(Layout)


def lay_out(job: Job, both_ways: bool = False) -> Layout:
    """Raises `Obstacle`. With `both_ways`, the layout is for the function of that name."""
    target, options, x, y, operand = jit.host(), job.options, job.x, job.y, job.operand
    if isinstance(target, str):
        raise Obstacle(target)
    recipe, budget = recipe_for(job, target), options.max_memory or DEFAULT_MEMORY
    dense = type(x) is np.ndarray, type(y) is np.ndarray
    traits = Traits(
        job.shape,
        0 if operand is None else 1 if operand.ndim == 1 else operand.shape[1],
        (dense[0] and is_passable(x, job.dtype), dense[1] and is_passable(y, job.dtype)),
        job.out is not None,
        job.symmetric and not job.skipped_diagonal,
        both_ways,
        budget,
        options.tile,
    )
    make: Callable[..., Layout] = _remembered if recipe.is_kept else Layout
    if not all(dense) or recipe.widest > recipe.registers.most_features:
        stored = [special_source(job, recipe, i, budget) for i in range(len(recipe.ingredients))]
        make = functools.partial(Layout, stored=stored)
    if options.threads:
        return make(recipe, traits, options.threads)
    alone = make(recipe, traits, 1)  # asking for the number of threads takes time too
    return alone if alone.useful_threads == 1 else make(recipe, traits, available_threads())


def run(job: Job, layout: Layout) -> Any:
    if not job.options.progress:
        return _run(job, layout, _ignore)
    with progress_bar(True, job.shape[0] * job.shape[1], "pairs") as advance:
        return _run(job, layout, advance)


def _ignore(amount: float) -> None:
    pass


def _run(job: Job, layout: Layout, advance: Callable[[float], None]) -> Any:
    setting, reducer = _setting(job, layout), layout.reducer
    if type(reducer) is Store:
        return store(setting, layout.half, advance)
    if type(reducer) is Multiply and layout.half:
        product = multiply_symmetric(setting, reducer, layout.sums, advance)
        return job.conclude((product,), layout.recipe.formula, np)
    return reduce_rows(setting, reducer, advance)


def both_ways(job: Job, layout: Layout, row_operand: Array) -> tuple[np.ndarray, np.ndarray]:
    """K @ job.operand and Kᵀ @ row_operand: from one pass over K, unless they are wide."""
    if type(layout.reducer) is Multiply:
        return multiply_both_ways(_setting(job, layout), layout.reducer, row_operand)
    mirror = Job(job.kernel, job.y, job.x, job.dtype, job.reduction, job.options, row_operand)
    forward = _run(dataclasses.replace(job, finish=True), layout, _ignore)
    return forward, _run(mirror, lay_out(mirror), _ignore)


def _setting(job: Job, layout: Layout) -> Setting:
    schedule, shares, budget = layout.schedule, layout.shared_bytes > 0, layout.traits.budget
    feeds = [source.feed(job, schedule, shares, budget) for source in layout.sources]
    return Setting(
        job, layout.recipe, schedule, feeds, layout.routine, layout.scratch_bytes, layout.uses_blas
    )
