"""Fills the dense matrix. For k(X), the calls right of the diagonal fill their mirror image too."""

from collections.abc import Callable

import numpy as np

from gramian._arrays.libraries import length, spans
from gramian._engines.host.compiled.call import Call, Setting, Strip
from gramian._engines.host.compiled.frames import is_passable
from gramian._engines.host.compiled.reducers.dense import Store


def store(setting: Setting, half: bool, advance: Callable[[float], None]) -> np.ndarray:
    job, schedule = setting.job, setting.schedule
    n, m = job.shape
    out = np.empty((n, m), job.dtype) if job.out is None else np.asarray(job.out)
    in_place = job.out is None or is_passable(out, job.dtype)
    corner: list[tuple[Strip, slice]] = []

    def store_task(task: tuple[slice, slice]) -> None:
        rows, group = task
        strip = Strip(setting, rows)
        for columns in spans(group.stop, schedule.piece, rows.start if half else group.start):
            if job.out is not None and rows.stop == n and columns.stop == m:
                corner.append((strip, columns))
            elif in_place:
                mirror = out[columns, rows] if half else None
                Store.store(Call(strip, columns), out[rows, columns], mirror)
            else:
                out[rows, columns] = tile = _tile(strip, columns, half)
                if half:
                    out[columns, rows] = tile.T
            pairs = length(rows) * length(columns)
            advance(
                2 * pairs - length(rows) ** 2 * (rows.start == columns.start) if half else pairs
            )

    # Threads on different rows do not race to fault in the same pages.
    strips = job.stack.strips(schedule.tile)
    tasks = [(rows, group) for group in spans(m, schedule.group) for rows in strips]
    setting.map(store_task, tasks)
    for strip, columns in corner:
        # The last entry marks `out` as whole, so it is written once, and after all the others.
        tile, block = _tile(strip, columns, half), out[strip.span, columns]
        block[:-1], block[-1, :-1] = tile[:-1], tile[-1, :-1]
        if isinstance(job.out, np.memmap):
            job.out.flush()
        block[-1, -1] = tile[-1, -1]
    return out


def _tile(strip: Strip, columns: slice, half: bool) -> np.ndarray:
    call = Call(strip, columns)
    tile = np.empty(call.shape, call.dtype)
    on_diagonal = half and strip.span.start == columns.start
    mirror = np.empty(call.shape[::-1], call.dtype) if on_diagonal else None
    Store.store(call, tile, mirror)
    if mirror is not None:
        square = len(tile)
        np.copyto(tile[:, :square], mirror[:square], where=np.tri(square, k=-1, dtype=bool))
    return tile
