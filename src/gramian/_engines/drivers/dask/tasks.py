"""What runs on the workers: the local engine on one block, and the merging of partial results."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gramian._arrays.inputs import require_finite, require_nonnegative
from gramian._arrays.libraries import Array, fold_pairwise, is_sparse
from gramian._core.formula import Expression, Formula
from gramian._core.job import Job
from gramian._core.options import Options
from gramian._core.reductions import Partial, Reduction, RowReduction, TopK
from gramian._core.unordered import merge_unordered
from gramian._engines import host, route


def checked(block: Array, name: str, first_row: int, why_not_negative: str | None) -> Array:
    """A block of a Dask array, held to the rules for host arrays."""
    block = block.toarray() if is_sparse(block) else route.to_host(block)
    if np.ma.is_masked(block):
        block = block.astype(np.float64).filled(np.nan)
    block = np.asarray(block)
    require_finite(block, name, first_row)
    if why_not_negative is not None:
        require_nonnegative(block, name, why_not_negative, first_row)
    return block


@dataclass(frozen=True, eq=False)
class Work:
    """A job without its arrays, small enough to travel with every task."""

    kernel: Expression
    dtype: np.dtype
    reduction: Reduction
    options: Options
    skips_diagonal: bool

    @classmethod
    def of(cls, job: Job, task_memory: int) -> Self:
        # Dask runs a task on each of a worker's threads, so a task takes only one core.
        options = dataclasses.replace(
            job.options, max_memory=task_memory // 2, threads=1, progress=False, tile=None
        )
        return cls(job.kernel, job.dtype, job.reduction, options, job.skipped_diagonal is not None)

    def job(self, x: Array, y: Array | None, operand: Array | None) -> Job:
        """Without `y`, a block on the diagonal of a symmetric matrix."""
        reduction, on_diagonal = self.reduction, y is None
        y = x if y is None else y
        if isinstance(reduction, TopK):
            reduction = TopK(min(reduction.count, y.shape[0]))
        return Job(
            self.kernel,
            x,
            y,
            self.dtype,
            reduction,
            self.options,
            operand=operand,
            symmetric=on_diagonal,
            skipped_diagonal=0 if on_diagonal and self.skips_diagonal else None,
            finish=False,
        )


def entries(work: Work, x: Array, y: Array | None) -> np.ndarray:
    return route.run(work.job(x, y, None))


def reduced(
    work: Work, x: Array, y: Array | None, operand: Array | None, first_column: int
) -> Partial:
    job = work.job(x, y, operand)
    partial = route.run(job)
    if not isinstance(work.reduction, TopK):
        return partial
    scores, columns = partial
    # A short block returns its skipped entry too, which must rank after any that scores −inf.
    skipped = columns < 0
    if job.skipped_diagonal is not None:
        skipped |= columns == np.arange(len(columns))[:, None]
    return scores, np.where(skipped, np.iinfo(np.intp).max, columns + first_column)


def both_products(
    work: Work, x: Array, y: Array, x_operand: Array, y_operand: Array
) -> tuple[Partial, Partial]:
    """The partials of a block and of its mirror image, from one evaluation where possible."""
    job = work.job(x, y, y_operand)
    if route.engine_for(job) is not host:
        return route.run(job), route.run(work.job(y, x, x_operand))
    forward, backward = host.both_ways(job, x_operand)
    return (forward,), (backward,)


def merged(work: Work, *partials: Partial) -> Partial:
    reduction = work.reduction
    assert isinstance(reduction, RowReduction)
    with np.errstate(all="ignore"):
        return fold_pairwise(
            lambda left, right: merge_unordered(reduction, left, right, np), partials
        )


def finished(work: Work, partial: Partial, output: int | None) -> Any:
    assert isinstance(work.reduction, RowReduction)
    with np.errstate(all="ignore"):
        result = work.reduction.finish(partial, Formula(work.kernel), np)
    return result if output is None else result[output]
