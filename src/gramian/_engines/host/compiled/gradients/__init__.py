"""Gradients of the matrix, products, `logsumexp` and `average` of host arrays, as vector loops.

A backward pass recomputes each tile, so it keeps nothing from the forward one.
"""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np

from gramian._arrays.libraries import Array, even_step, is_sparse, spans
from gramian._core.gradients import Gradients, Wanted
from gramian._core.job import Job
from gramian._core.options import Options
from gramian._core.progress import no_progress
from gramian._core.reductions import Average, LogSumExp, Product
from gramian._engines.host.compiled.gradients import cotangents
from gramian._engines.host.compiled.gradients.blocks import Block, Share
from gramian._engines.host.compiled.gradients.derivation import Derivation
from gramian._engines.host.compiled.loops import Loops, require_worth_compiling
from gramian._engines.host.reduce import reduce_rows
from gramian._engines.interface import Obstacle

_TASKS_PER_THREAD = 4
_HALVED_TASKS = 64  # the more there are, the fewer lie on the diagonal and are computed whole
_SHORTEST_TASK_PAIRS = 1 << 20
_LONGEST_TASK_PAIRS = 1 << 24
_LONGEST_SIDE = 8192
_USUAL_BYTES = 48 << 20

_remembered = functools.lru_cache(maxsize=32)(Derivation)


class Pass(NamedTuple):
    """What a backward pass decided. It holds none of the job's arrays."""

    options: Options
    wanted: Wanted
    derivation: Derivation
    forward: Loops | None  # for the rows' peaks and sums
    backward: Loops
    half: bool
    task: tuple[int, int]
    memory: int


def run(prepared: Pass, job: Job, cotangent: Array) -> Gradients:
    """A product's operand is left out: its gradient is another product."""
    options, wanted, derivation, _, backward, half, task, _ = prepared
    job = dataclasses.replace(job, options=options, finish=False, out=None)
    setting, factors = backward.tiles(job), _factoring(prepared, job, cotangent)
    reducer: Any = setting.layout.reducer
    x, y = (
        np.zeros(side.shape, job.dtype) if is_wanted else None
        for side, is_wanted in ((job.x, wanted.x), (job.y, wanted.y and not job.symmetric))
    )
    operand = np.zeros((len(job.y), job.vectors), job.dtype) if reducer.by_operand else None
    leaves = [np.zeros(np.shape(job.kernel._leaves()[place])) for place in wanted.leaves]

    def share(block: tuple[slice, slice]) -> Share:
        own = factors(*block, job.stack.points(*block))
        return Block(setting, derivation, *block).share(reducer, own)

    blocks = [
        (rows, columns)
        for rows in job.stack.strips(task)
        for columns in spans(job.shape[1], task[1], rows.start * half)
    ]
    # Shares are added in a fixed order, so the threads' timing never changes the bits.
    for wave in spans(len(blocks), _at_once(setting.schedule.threads)):
        shares = setting.map(share, blocks[wave])
        for rows, columns in blocks[wave]:
            own, points = shares.pop(0), job.stack.points(rows, columns)
            _add(x, rows, own.x)
            _add(x if job.symmetric else y, points, own.y)
            _add(operand, points, own.operand[:, -job.vectors :])
            for total, part in zip(leaves, own.leaves, strict=True):
                total += part
    if operand is not None and job.operand is not None:
        operand = operand.reshape(job.operand.shape)
    return Gradients(x, y, operand, tuple(leaves))


def _add(whole: np.ndarray | None, rows: slice, part: np.ndarray | None) -> None:
    if whole is not None and part is not None:
        whole[rows] += part


def _at_once(threads: int) -> int:
    return 1 if threads == 1 else _TASKS_PER_THREAD * threads


def _factoring(prepared: Pass, job: Job, cotangent: Array) -> cotangents.Factoring:
    if (forward := prepared.forward) is not None:
        partial = reduce_rows(forward.tiles(job), no_progress)
        return cotangents.of_shares(job, cotangent, partial)
    if job.reduction.stores_matrix:
        return cotangents.of_matrix(cotangent)
    return (cotangents.of_half_product if prepared.half else cotangents.of_product)(job, cotangent)


def prepare(job: Job, wanted: Wanted) -> Pass:
    """Raises `Obstacle` if the gradients cannot be compiled."""
    kind, options = type(job.reduction), job.options
    if kind not in cotangents.DIFFERENTIATED or not job.finish:
        raise Obstacle(f"{kind.__name__} has no compiled gradient")
    if is_sparse(job.x) or is_sparse(job.y):
        raise Obstacle("sparse points have no compiled gradient")
    require_worth_compiling(job)
    has_shares = kind in (LogSumExp, Average)
    if has_shares:
        # Direct sums give a pair the same bits in both passes, however far below 0 its log is.
        options = dataclasses.replace(options, formulation="cdist")
    # Half of the memory is the loops', and half the tasks'.
    halved = options.max_memory and options.max_memory // 2
    options = dataclasses.replace(options, max_memory=halved, backend="compiled")
    job = dataclasses.replace(job, options=options, finish=False, out=None, kernel_cache={})
    forward = Loops(job)
    derivation = _remembered(
        forward.recipe, wanted._replace(y=wanted.x) if job.symmetric else wanted
    )
    half = kind is Product and job.symmetric and not job.skipped_diagonal and job.members == 1
    half = half and (job.vectors <= 2 * job.features or job.vectors <= 8)
    vectors = 0 if job.reduction.stores_matrix else job.partial_size - has_shares
    reducer = dataclasses.replace(derivation.reducer, vectors=vectors * (1 + half))
    backward = Loops(job, reducer=reducer)
    task, held = _task(job, derivation, backward.layout.schedule.threads, half)
    first = forward if has_shares else None
    held += max(loops.layout.schedule.memory for loops in (first or backward, backward))
    return Pass(options, wanted, derivation, first, backward, half, task, held)


def _task(
    job: Job, derivation: Derivation, threads: int, half: bool
) -> tuple[tuple[int, int], int]:
    """A task's rows and columns, and the bytes that all tasks under way hold."""
    (members, n, m), widths = job.stack, derivation.reducer.widths
    embeds = any(derivation.stages)
    waiting = 8 * (job.features + job.vectors + 1)
    working = 16 * sum(widths) + 40 * (job.vectors + 1) + 48 * embeds * max([job.features, *widths])
    per_point = threads * working + _at_once(threads) * waiting
    points = max(2048, _USUAL_BYTES // per_point)
    longest = max(1, min(_LONGEST_SIDE, points // 2, job.options.budget() // (2 * per_point)))
    if members > 1 and max(n, m) <= longest:
        together = min(2 * longest // (n + m), math.ceil(members / _at_once(threads)))
        together = min(together, max(1, _LONGEST_TASK_PAIRS // (n * m)))
        return (together * n, m), together * (n + m) * per_point
    tasks = max(_at_once(threads) // 2, _HALVED_TASKS * half, 1)  # few: each has its own sums
    pairs = max(n * m // tasks, min(_SHORTEST_TASK_PAIRS, n * m // threads), 1)
    rows = even_step(n, min(longest, max(math.isqrt(pairs), pairs // m)))
    groups = math.ceil(m / min(longest, math.ceil(pairs / rows)))
    if groups > 1:  # so that no thread is left alone with the last task
        groups += -groups % (threads // math.gcd(threads, math.ceil(n / rows)))
    columns = rows if half else math.ceil(m / groups)
    if job.options.tile:
        rows = 2 * job.options.tile[0]
        columns = rows if half else 2 * job.options.tile[1]
    return (rows, columns), (rows + columns) * per_point
