"""Runs a row reduction: each task merges its calls' partials, in a fixed order."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from gramian._arrays.libraries import fold_pairwise, host_block, length, spans
from gramian._core.reductions import Partial
from gramian._engines.host.compiled.call import Call, Setting, Strip
from gramian._engines.host.compiled.reducers import Reducer


def reduce_rows(setting: Setting, reducer: Reducer, advance: Callable[[float], None]) -> Any:
    job, schedule, reduction = setting.job, setting.schedule, setting.job.row_reduction
    m, merge = job.shape[1], functools.partial(reduction.merge, xp=np)
    strips, groups = job.stack.strips(schedule.tile), spans(m, schedule.group)

    def reduce_call(strip: Strip, columns: slice) -> Partial:
        call = Call(strip, columns)
        operand = None if job.operand is None else host_block(job.operand, call.points, job.dtype)
        partial = reducer.reduce(call, operand)
        advance(length(strip.span) * length(columns))
        return partial

    def reduce_task(task: tuple[slice, slice]) -> Partial:
        strip, pieces = Strip(setting, task[0]), spans(task[1].stop, schedule.piece, task[1].start)
        return fold_pairwise(merge, (reduce_call(strip, columns) for columns in pieces))

    def concluded(partial: Partial) -> Any:
        result = job.conclude(partial, setting.recipe.formula, np)
        if isinstance(result, tuple):
            return tuple(_narrowed(part, job.dtype) for part in result)
        return _narrowed(result, job.dtype)

    if len(strips) == len(groups) == 1:
        return concluded(setting.map(reduce_task, [(strips[0], groups[0])])[0])
    nothing = job.empty_result(0)
    results = tuple(map(job.room_for, _parts(nothing)))

    def keep(rows: slice, partial: Partial) -> None:
        for whole, part in zip(results, _parts(concluded(partial)), strict=True):
            whole[rows] = part

    if len(groups) == 1:
        setting.map(lambda s: keep(s, reduce_task((s, groups[0]))), strips)
    else:
        at_once = max(1, 8 * schedule.threads // len(groups))  # their partials wait to be merged
        for wave in spans(len(strips), at_once):
            partials = setting.map(
                reduce_task, [(r, group) for r in strips[wave] for group in groups]
            )
            for rows, own in zip(strips[wave], spans(len(partials), len(groups)), strict=True):
                keep(rows, fold_pairwise(merge, partials[own]))
    return results if isinstance(nothing, tuple) else results[0]


def _parts(result: Any) -> Partial:
    return result if isinstance(result, tuple) else (result,)


def _narrowed(part: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return np.ascontiguousarray(part, dtype if part.dtype.kind == "f" else None)
