"""Runs a row reduction. Partials merge in a fixed order, so timing never changes the bits."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from gramian._arrays.libraries import fold_pairwise, length, spans
from gramian._core.formula import Formula
from gramian._core.job import Job
from gramian._core.reductions import Partial
from gramian._engines.host.tiles import Advance, Tiles

_WAITING_PER_THREAD = 8  # partials


def reduce_rows(tiles: Tiles, advance: Advance) -> Any:
    job, schedule = tiles.job, tiles.schedule
    strips, groups = schedule.strips, schedule.groups

    def pieces(rows: slice, group: slice) -> Iterator[slice]:
        for columns in spans(group.stop, schedule.piece, group.start):
            yield columns
            advance(length(rows) * length(columns))

    def reduce_task(task: tuple[slice, slice]) -> Partial:
        return tiles.strip(task[0]).reduce(pieces(*task))

    if len(strips) == len(groups) == 1:
        return concluded(job, tiles.formula, tiles.map(reduce_task, [(strips[0], groups[0])])[0])
    nothing = job.empty_result(0)
    results = tuple(map(job.room_for, _parts(nothing)))

    def keep(rows: slice, partial: Partial) -> None:
        for whole, part in zip(
            results, _parts(concluded(job, tiles.formula, partial)), strict=True
        ):
            whole[rows] = part

    if len(groups) == 1:
        tiles.map(lambda rows: keep(rows, reduce_task((rows, groups[0]))), strips)
    else:
        merge = functools.partial(job.row_reduction.merge, xp=np)
        at_once = max(1, _WAITING_PER_THREAD * schedule.threads // len(groups))
        for wave in spans(len(strips), at_once):
            partials = tiles.map(reduce_task, [(r, g) for r in strips[wave] for g in groups])
            for rows, own in zip(strips[wave], spans(len(partials), len(groups)), strict=True):
                keep(rows, fold_pairwise(merge, partials[own]))
    return results if isinstance(nothing, tuple) else results[0]


def concluded(job: Job, formula: Formula, partial: Partial) -> Any:
    result = job.conclude(partial, formula, np)
    if isinstance(result, tuple):
        return tuple(_narrowed(part, job.dtype) for part in result)
    return _narrowed(result, job.dtype)


def _parts(result: Any) -> Partial:
    return result if isinstance(result, tuple) else (result,)


def _narrowed(part: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return np.ascontiguousarray(part, dtype if part.dtype.kind == "f" else None)
