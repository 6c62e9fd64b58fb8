"""Cuts a job into blocks that fit its memory and keep the task graph small."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gramian._arrays.libraries import Array, even_step, length, library_of, spans
from gramian._core.job import Job

MERGED_AT_ONCE = 4
MOST_BLOCKS = 5_000_000

_SHORTEST_SIDE = 4096
# Sides of 64 √n make tasks long beside the scheduler's overhead, and their number linear in n.
_SIDE_PER_ROOT = 64
_ROW_CHUNKS_KEPT = 32


class Blocks(NamedTuple):
    rows: tuple[int, ...]
    columns: tuple[int, ...]
    task_memory: int  # at most half for a task's arrays, and the rest for the local engine


def cut(job: Job) -> Blocks:
    """Rows follow X's chunks, which are split if too long, and joined if there are very many."""
    memory = job.options.budget(1 / 8)  # a worker runs several tasks at once
    longest = max(1, memory // 4 // _bytes_per_point(job))
    if job.reduction.stores_matrix:
        entries = memory // 4 // job.dtype.itemsize
        row_limit = min(longest, max(math.isqrt(entries), entries // job.shape[1]))
    else:
        side = max(_SHORTEST_SIDE, _SIDE_PER_ROOT * math.isqrt(max(job.shape)))
        row_limit = longest = min(longest, side)
    row_limit, longest = job.options.tile or (row_limit, longest)
    rows = _follow(job.x, row_limit, min(row_limit, job.shape[0] // _ROW_CHUNKS_KEPT))
    if job.meets_itself or job.reduction.pairs_rows:
        columns = rows
    else:
        if job.reduction.stores_matrix:
            longest = min(longest, max(1, entries // max(rows)))
        columns = _follow(job.y, longest, longest)
    count = len(rows) * (1 if job.reduction.pairs_rows else len(columns))
    if count > MOST_BLOCKS:
        raise ValueError(
            f"a {job.shape[0]:,} × {job.shape[1]:,} matrix takes {count:,} Dask tasks at "
            f"max_memory={memory:,}, and the limit is {MOST_BLOCKS:,}; "
            "raise max_memory, or pass the rows of X in parts"
        )
    return Blocks(rows, columns, memory)


def _bytes_per_point(job: Job) -> int:
    """What a task holds for one row or column: the point, its operand, and partial results."""
    return 8 * (job.features + (MERGED_AT_ONCE + 1) * (job.partial_size or 2))


def _follow(side: Array, limit: int, joined_up_to: int) -> tuple[int, ...]:
    chunks: Sequence[int] = side.chunks[0] if library_of(side) == "dask" else side.shape[:1]
    sizes: list[int] = []
    for chunk in filter(None, chunks):
        if sizes and sizes[-1] + chunk <= joined_up_to:
            sizes[-1] += chunk
        else:
            sizes += map(length, spans(chunk, even_step(chunk, limit)))
    return tuple(sizes)
