"""The compiled CPU engine: a kernel's statistic, profile and reduction as vector loops."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from gramian._arrays.libraries import Array
from gramian._core.job import Job, Repeat
from gramian._core.plan import Plan
from gramian._core.progress import progress_bar
from gramian._engines.host.compiled import jit
from gramian._engines.host.compiled.call import Setting
from gramian._engines.host.compiled.dense import store
from gramian._engines.host.compiled.frames import is_passable
from gramian._engines.host.compiled.layout import Layout, Traits
from gramian._engines.host.compiled.obstacle import Obstacle
from gramian._engines.host.compiled.prepared import prepared
from gramian._engines.host.compiled.recipe import recipe_for
from gramian._engines.host.compiled.reduce import reduce_rows
from gramian._engines.host.compiled.reducers import Multiply, Reducer, Store
from gramian._engines.host.compiled.sources import require_distinct_scores, special_source
from gramian._engines.host.compiled.symmetric import multiply_both_ways, multiply_symmetric
from gramian._engines.host.numpy.small import takes_differences
from gramian._engines.interface import Prepared, Refusal
from gramian._engines.threads import available_threads

_MOST_TINY_ENTRIES = 512
_MOST_TINY_DIFFERENCES = 8192
_MOST_THIN_COLUMNS = 4

_remembered = functools.lru_cache(maxsize=32)(Layout)


def require_compiler() -> None:
    if isinstance(reason := jit.host(), str):
        raise _refusal(reason)


def is_tiny(job: Job) -> bool:
    """Whether NumPy has the matrix before compiled code could be looked up."""
    entries = job.shape[0] * job.shape[1]
    few = entries <= _MOST_TINY_ENTRIES and entries * job.features <= _MOST_TINY_DIFFERENCES
    unforced = job.reduction.stores_matrix and job.options.backend != "compiled"
    return few and unforced and job.members == 1 and takes_differences(job)


@np.errstate(all="ignore")
def prepare(job: Job) -> Prepared | Refusal:
    """A refusal is an error if the engine was asked for."""
    laid = job.transposed() if _is_thin(job) else job
    layout = _layout_or_refusal(laid, both_ways=False)
    if isinstance(layout, Refusal):
        return layout
    recipe, traits, is_thin = layout.recipe, layout.traits, laid is not job
    fixed = job.options.threads or layout.useful_threads == 1 or layout.read_values

    def current() -> Layout:
        """The caller's limit on threads may have changed."""
        return layout if fixed else _remembered(recipe, traits, available_threads())

    @np.errstate(all="ignore")
    def run(job: Job) -> Any:
        if is_thin:
            return np.ascontiguousarray(_run_shown(job.transposed(), current()).T)
        return _run_shown(job, current())

    read_values = layout.read_values or job.reduction.ranks or not recipe.is_kept
    return Prepared(run, lambda: current().plan(), read_values)


def _layout_or_refusal(job: Job, both_ways: bool) -> Layout | Refusal:
    # A diagonal has only n pairs, which is no work beside reading the points.
    if job.options.backend == "numpy" or job.reduction.pairs_rows or is_tiny(job):
        return Refusal()
    try:
        return lay_out(job, both_ways)
    except Obstacle as reason:
        if job.options.backend == "compiled":
            raise _refusal(str(reason)) from None
        return Refusal(f"not compiled: {reason}", read_values=True)


def obstacle(job: Job) -> str | None:
    prepared = prepare(job)
    return prepared.reason if isinstance(prepared, Refusal) else None


def _refusal(reason: str) -> ValueError:
    return ValueError(
        f"backend='compiled' cannot run: {reason}. Leave backend out to use the NumPy engine"
    )


def _is_thin(job: Job) -> bool:
    """So few columns leave most lanes empty, so the transpose is computed instead."""
    (n, m), may_copy = job.shape, job.options.max_memory is None
    return (
        m <= (_MOST_THIN_COLUMNS if may_copy else 1)
        and n > 1000 * m
        and job.reduction.stores_matrix
        and job.out is None
        and job.members == 1
    )


def plan(job: Job) -> Plan:
    return prepare(job).plan()  # type: ignore[union-attr]


def repeatable(job: Job) -> Repeat | None:
    return None if _is_thin(job) else prepared(job, lay_out(job))


def lay_out(job: Job, both_ways: bool = False, reducer: Reducer | None = None) -> Layout:
    target, options, x, y, operand = jit.host(), job.options, job.x, job.y, job.operand
    if isinstance(target, str):
        raise Obstacle(target)
    recipe, budget = recipe_for(job, target), options.budget()
    if job.reduction.ranks:
        require_distinct_scores(job, recipe)
    dense = type(x) is np.ndarray, type(y) is np.ndarray
    traits = Traits(
        job.stack,
        0 if operand is None else job.vectors,
        (dense[0] and is_passable(x, job.dtype), dense[1] and is_passable(y, job.dtype)),
        job.out is not None,
        job.symmetric and not job.skipped_diagonal and job.members == 1,
        both_ways,
        budget,
        options.tile,
        reducer,
    )
    make: Callable[..., Layout] = _remembered if recipe.is_kept else Layout
    if not all(dense) or recipe.widest > recipe.registers.most_features:
        if job.members > 1:
            raise Obstacle("the members of a batch have too many features")
        stored = [special_source(job, recipe, i, budget) for i in range(len(recipe.ingredients))]
        make = functools.partial(Layout, stored=stored)
    layout = make(recipe, traits, options.threads or 1)
    if layout.useful_threads > 1 and not options.threads:  # counting threads takes time too
        layout = make(recipe, traits, available_threads())
    if layout.is_cramped and options.max_memory and options.backend is None:
        raise Obstacle("max_memory leaves tiles too small to repay setting them up")
    return layout


def run(job: Job) -> Any:
    return prepare(job).run(job)  # type: ignore[union-attr]


def _run_shown(job: Job, layout: Layout) -> Any:
    if not job.options.progress:
        return _run(job, layout, _ignore)
    with progress_bar(True, job.shape[0] * job.shape[1], "pairs") as advance:
        return _run(job, layout, advance)


def _ignore(amount: float) -> None:
    pass


def _run(job: Job, layout: Layout, advance: Callable[[float], None]) -> Any:
    setting, reducer = setting_of(job, layout), layout.reducer
    if type(reducer) is Store:
        return store(setting, layout.half, advance)
    if type(reducer) is Multiply and layout.half:
        product = multiply_symmetric(setting, reducer, layout.sums, advance)
        return job.conclude((product,), layout.recipe.formula, np)
    return reduce_rows(setting, reducer, advance)


def both_ways(job: Job, row_operand: Array) -> tuple[np.ndarray, np.ndarray] | None:
    """K @ job.operand and Kᵀ @ row_operand: from one pass over K, unless they are wide."""
    layout = _layout_or_refusal(job, both_ways=True)
    if isinstance(layout, Refusal):
        return None
    if type(layout.reducer) is Multiply:
        return multiply_both_ways(setting_of(job, layout), layout.reducer, row_operand)
    mirror = job.transposed(row_operand)
    return _run(job, layout, _ignore)[0], _run(mirror, lay_out(mirror), _ignore)[0]


def setting_of(job: Job, layout: Layout) -> Setting:
    schedule, shares, budget = layout.schedule, layout.shared_bytes > 0, layout.traits.budget
    feeds = [source.feed(job, schedule, shares, budget) for source in layout.sources]
    return Setting(
        job, layout.recipe, schedule, feeds, layout.routine, layout.scratch_bytes, layout.uses_blas
    )
