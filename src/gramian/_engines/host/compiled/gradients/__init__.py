"""Gradients of the matrix, products, `logsumexp` and `average` of host arrays, as vector loops.

A backward pass recomputes each tile, so it keeps nothing from the forward one.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator

from gramian._arrays.libraries import Array, even_step, is_sparse, spans
from gramian._core.job import Job
from gramian._core.progress import no_progress
from gramian._core.reductions import Average, Dense, LogSumExp, Product
from gramian._core.slots import Gradients, Slots, added_up, in_a_block
from gramian._engines.host.compiled.gradients import cotangents
from gramian._engines.host.compiled.gradients.blocks import Block, Derivation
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


class Pass:
    """Making one raises `Obstacle` if it cannot be compiled. It takes no product's operand."""

    def __init__(self, job: Job, wanted: Slots) -> None:
        kind, memory = type(job.reduction), job.options.max_memory
        if kind not in (Dense, Product, LogSumExp, Average) or not job.finish:
            raise Obstacle(f"{kind.__name__} has no compiled gradient")
        if is_sparse(job.x) or is_sparse(job.y):
            raise Obstacle("sparse points have no compiled gradient")
        require_worth_compiling(job)
        has_shares = kind in (LogSumExp, Average)
        if has_shares:
            # Direct sums give a pair the same bits in both passes, however far below 0 its log is.
            job = job.with_options(formulation="cdist")
        # Half of the memory is the loops', and half the tasks'.
        job = job.with_options(max_memory=memory and memory // 2, backend="compiled")
        job = dataclasses.replace(job, finish=False, out=None, kernel_cache={})
        self._job, self._wanted, forward = job, wanted, Loops(job)
        self._forward = forward if has_shares else None  # for the rows' peaks and sums
        self._derivation = derivation = _remembered(forward.recipe, in_a_block(job, wanted))
        half = kind is Product and job.symmetric and not job.skipped_diagonal and job.members == 1
        self._half = half = half and job.vectors <= max(2 * job.features, 8)
        vectors = 0 if kind is Dense else job.partial_size - has_shares
        reducer = dataclasses.replace(derivation.reducer, vectors=vectors * (1 + half))
        self._loops = loops = Loops(job, reducer=reducer)
        self._task, held = _task(job, derivation, loops.layout.schedule.threads, half)
        schedules = (each.layout.schedule for each in (self._forward, loops) if each)
        self.memory = held + max(schedule.memory for schedule in schedules)

    def run(self, cotangent: Array) -> Gradients:
        return added_up(self._job, self._wanted, self._blocks(cotangent))

    def _blocks(self, cotangent: Array) -> Iterator[tuple[slice, slice, Gradients]]:
        """In a fixed order, so that the threads' timing never changes the bits of their sum."""
        job, setting = self._job, self._loops.tiles(self._job)
        partial = self._forward and reduce_rows(self._forward.tiles(job), no_progress)

        def gradients(block: tuple[slice, slice]) -> tuple[slice, slice, Gradients]:
            if partial:
                factors = cotangents.of_shares(job, cotangent, partial, *block)
            else:
                factors = cotangents.of_values(job, cotangent, self._half, *block)
            own = Block(setting, self._derivation, *block).gradients(factors)
            return block[0], job.stack.points(*block), own

        blocks = [
            (rows, columns)
            for rows in job.stack.strips(self._task)
            for columns in spans(job.shape[1], self._task[1], rows.start * self._half)
        ]
        for wave in spans(len(blocks), _at_once(setting.schedule.threads)):
            yield from setting.map(gradients, blocks[wave])


def _at_once(threads: int) -> int:
    return 1 if threads == 1 else _TASKS_PER_THREAD * threads


def _task(
    job: Job, derivation: Derivation, threads: int, half: bool
) -> tuple[tuple[int, int], int]:
    """A task's rows and columns, and the bytes that all tasks under way hold."""
    (members, n, m), widths = job.stack, derivation.reducer.widths
    embeds = any(pull.stages for pull in derivation.pulls)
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
