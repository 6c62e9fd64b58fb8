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


class Work:
    """The job without its arrays, small enough to travel with each task: a call of a method."""

    def __init__(self, job: Job, route: Route, task_memory: int) -> None:
        # Dask runs a task on each of a worker's threads, so a task takes only one core.
        job = job.with_options(max_memory=task_memory // 2, threads=1, progress=False, tile=None)
        self._job = replace(job, x=None, y=None, operand=None, x_cache=None, y_cache=None)
        self._route, lengths = route, [term._is_length for term in job.kernel._terms()]
        # In place of scores: each block may square its lengths in a unit of its own.
        self._merges_values = job.reduction.ranks and lengths == [True]

    def block(self, x: Array, y: Array | None, operand: Array | None = None) -> Job:
        """Without `y`, a block on the diagonal of k(X)."""
        return self._job.holding(x, x if y is None else y, operand, 0 if y is None else None)

    def entries(self, x: Array, y: Array | None) -> np.ndarray:
        return self._route.run(self.block(x, y))

    def reduced(self, x: Array, y: Array | None, operand: Array | None, start: int) -> Partial:
        job = replace(self.block(x, y, operand), finish=self._merges_values)

        def rename(columns: np.ndarray) -> np.ndarray:
            # A short block returns its skipped entry too, which must rank after a score of −inf.
            unused = (columns < 0) | (columns >= job.shape[1])
            if job.skipped_diagonal is not None:
                unused |= (np.arange(len(columns)) == columns.T).T
            return np.where(unused, np.iinfo(np.intp).max, columns.astype(np.intp) + start)

        return self._job.row_reduction.renumbered(self._route.run(job), rename)

    def both_ways(self, x: Array, y: Array, of_x: Array, of_y: Array) -> tuple[Partial, Partial]:
        """The products of a block and of its mirror image, from one evaluation where possible."""
        job, route = self.block(x, y, of_y), self._route
        if job.options.asks_for_jax or route.ask_drivers(job)[0] is not None:
            return route.run(job), route.run(self.block(y, x, of_x))
        forward, backward = host.both_ways(job, of_x)
        return (forward,), (backward,)

    @np.errstate(all="ignore")
    def merged(self, *partials: Partial) -> Partial:
        return fold_pairwise(functools.partial(self._job.row_reduction.merge, xp=np), partials)

    @np.errstate(all="ignore")
    def finished(self, partial: Partial, output: int | None) -> Any:
        job = self._job
        parts = partial if self._merges_values else job.conclude(partial, Formula(job.kernel), np)
        result: Any = parts if output is None else parts[output]
        return result.astype(job.dtype, copy=False) if result.dtype.kind == "f" else result
