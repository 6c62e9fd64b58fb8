"""The compiled CPU engine: a kernel's statistic, profile and reduction as vector loops."""

import numpy as np

from gramian._arrays.libraries import Array
from gramian._core.job import Job
from gramian._engines.host.compiled import jit
from gramian._engines.host.compiled.loops import Loops, require_worth_compiling
from gramian._engines.host.compiled.reducers import Multiply
from gramian._engines.host.compiled.shortlist import Shortlist
from gramian._engines.host.compiled.sources import require_distinct_scores
from gramian._engines.host.numpy.small import takes_differences
from gramian._engines.host.symmetric import multiply_both_ways
from gramian._engines.interface import Obstacle, Prepared, Refusal

_MOST_TINY_ENTRIES = 512
_MOST_TINY_DIFFERENCES = 8192
_MOST_THIN_COLUMNS = 4


def require_compiler() -> None:
    if isinstance(reason := jit.host(), str):
        raise _error(reason)


def prepare(job: Job) -> Prepared | Refusal:
    """A refusal is an error if the engine was asked for."""
    is_thin = _is_thin(job)
    loops = _loops(job.transposed() if is_thin else job)
    if isinstance(loops, Refusal):
        return loops
    if job.reduction.ranks and (shortlist := Shortlist(job, loops)).repays(job):
        return Prepared(shortlist.run, loops.plan, read_values=True)

    def run_transposed(job: Job) -> np.ndarray:
        return np.ascontiguousarray(loops.run(job.transposed()).T)

    read_values = loops.read_values or job.reduction.ranks or not loops.recipe.is_kept
    if is_thin or read_values:
        return Prepared(run_transposed if is_thin else loops.run, loops.plan, read_values)
    return Prepared(loops.run, loops.plan, again=loops.again)


@np.errstate(all="ignore")
def both_ways(job: Job, row_operand: Array) -> tuple[np.ndarray, np.ndarray] | None:
    """None if the job is refused. Wide operands take a pass each."""
    loops = _loops(job, both_ways=True)
    if isinstance(loops, Refusal):
        return None
    tiles = loops.tiles(job)
    if type(tiles.layout.reducer) is Multiply:
        return multiply_both_ways(tiles, row_operand)
    mirror = job.transposed(row_operand)
    return loops.run(job)[0], Loops(mirror).run(mirror)[0]


@np.errstate(all="ignore")
def _loops(job: Job, both_ways: bool = False) -> Loops | Refusal:
    # A diagonal has only n pairs, which is no work beside reading the points.
    if job.options.backend == "numpy" or job.reduction.pairs_rows or _is_tiny(job):
        return Refusal()
    try:
        require_worth_compiling(job)
        loops = Loops(job, both_ways)
        if job.reduction.ranks:
            require_distinct_scores(job, loops.recipe)
    except Obstacle as reason:
        if job.options.backend == "compiled":
            raise _error(str(reason)) from None
        return Refusal(f"not compiled: {reason}", read_values=True)
    return loops


def _error(reason: str) -> ValueError:
    return ValueError(
        f"backend='compiled' cannot run: {reason}. Leave backend out to use the NumPy engine"
    )


def _is_tiny(job: Job) -> bool:
    """Whether NumPy has the matrix before compiled code could be looked up."""
    if not job.reduction.stores_matrix or job.options.backend == "compiled" or job.members > 1:
        return False
    entries = job.shape[0] * job.shape[1]
    few = entries <= _MOST_TINY_ENTRIES and entries * job.features <= _MOST_TINY_DIFFERENCES
    return few and takes_differences(job)


def _is_thin(job: Job) -> bool:
    """So few columns leave most lanes empty, so the transpose is computed instead."""
    if not job.reduction.stores_matrix or job.out is not None or job.members > 1:
        return False
    (n, m), may_copy = job.shape, job.options.max_memory is None
    return m <= (_MOST_THIN_COLUMNS if may_copy else 1) and n > 1000 * m
