"""What runs on the workers: the local engine on one block, and the merging of partial results."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gramian._arrays.inputs import require_finite
from gramian._arrays.libraries import Array, fold_pairwise, is_sparse
from gramian._arrays.moving import to_host
from gramian._core.formula import Expression, Formula
from gramian._core.job import Job
from gramian._core.reductions import Partial
from gramian._engines import host
from gramian._engines.interface import Route


def checked(block: Array, check: Callable[..., None], first_row: int) -> Array:
    """A block of a Dask array, held to the rules for host arrays."""
    block = block.toarray() if is_sparse(block) else to_host(block)
    if np.ma.is_masked(block):
        block = block.astype(np.float64).filled(np.nan)
    block = np.asarray(block)
    check(block, first_row=first_row)
    return block


def check_points(kernel: Expression, block: np.ndarray, name: str, first_row: int) -> None:
    require_finite(block, name, first_row)
    for use in kernel._uses():
        use.check_signs(block, name, first_row)


def hollow(job: Job, task_memory: int) -> Job:
    """The job without its arrays, small enough to travel with every task."""
    # Dask runs a task on each of a worker's threads, so a task takes only one core.
    job = job.with_options(max_memory=task_memory // 2, threads=1, progress=False, tile=None)
    return replace(job, x=None, y=None, operand=None, x_cache=None, y_cache=None)


def _block(work: Job, x: Array, y: Array | None, operand: Array | None) -> Job:
    """Without `y`, a block on the diagonal of k(X)."""
    return work.holding(x, x, operand, 0) if y is None else work.holding(x, y, operand, None)


def _merges_values(work: Job) -> bool:
    """In place of scores: each block may square its lengths in a unit of its own."""
    return work.reduction.ranks and [term._is_length for term in work.kernel._terms()] == [True]


def entries(route: Route, work: Job, x: Array, y: Array | None) -> np.ndarray:
    return route.run(_block(work, x, y, None))


def reduced(
    route: Route, work: Job, x: Array, y: Array | None, operand: Array | None, first_column: int
) -> Partial:
    job = replace(_block(work, x, y, operand), finish=_merges_values(work))
    nowhere = np.iinfo(np.intp).max

    def rename(columns: np.ndarray) -> np.ndarray:
        # A short block returns its skipped entry too, which must rank after any that scores −inf.
        unused = (columns < 0) | (columns >= job.shape[1])
        if job.skipped_diagonal is not None:
            unused |= (np.arange(len(columns)) == columns.T).T
        return np.where(unused, nowhere, columns.astype(np.intp) + first_column)

    return work.row_reduction.renumbered(route.run(job), rename)


def both_products(
    route: Route, work: Job, x: Array, y: Array, x_operand: Array, y_operand: Array
) -> tuple[Partial, Partial]:
    """The partials of a block and of its mirror image, from one evaluation where possible."""
    job = _block(work, x, y, y_operand)
    if job.options.asks_for_jax or route.ask_drivers(job)[0] is not None:
        return route.run(job), route.run(_block(work, y, x, x_operand))
    forward, backward = host.both_ways(job, x_operand)
    return (forward,), (backward,)


@np.errstate(all="ignore")
def merged(work: Job, *partials: Partial) -> Partial:
    return fold_pairwise(functools.partial(work.row_reduction.merge, xp=np), partials)


@np.errstate(all="ignore")
def finished(work: Job, partial: Partial, output: int | None) -> Any:
    result = partial if _merges_values(work) else work.conclude(partial, Formula(work.kernel), np)
    result = result if output is None else result[output]
    return result.astype(work.dtype, copy=False) if result.dtype.kind == "f" else result
