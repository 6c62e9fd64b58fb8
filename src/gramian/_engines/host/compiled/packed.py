"""A small matrix or product, whose calls are listed once and need only addresses at each run.

The calls are the scheduler's, so the bits are too. Going through it would take most of the time.
"""

from typing import Any

import numpy as np

from gramian._arrays.libraries import FLOAT64, host_block, length
from gramian._core.job import Job
from gramian._engines.host.compiled.call import head_of
from gramian._engines.host.compiled.frames import ABSENT, Scratch, located
from gramian._engines.host.compiled.layout import Layout
from gramian._engines.host.compiled.recipe import Recipe
from gramian._engines.host.compiled.reducers import Multiply, Store
from gramian._engines.host.compiled.sources import InRegisters
from gramian._engines.threads import share_out

_MOST_ENTRIES = 1 << 21
_MOST_CALLS = 64


class Packed:
    @staticmethod
    def suits(job: Job, layout: Layout) -> bool:
        (n, m), reducer, schedule = job.shape, layout.reducer, layout.schedule
        if n * m > _MOST_ENTRIES or job.members > 1 or job.out is not None or job.options.progress:
            return False
        if n * m > _MOST_CALLS * schedule.strip * schedule.piece:
            return False
        # Each row of a product must come from one call, and all of their totals are held at once.
        is_whole = schedule.piece == m and (schedule.strip == n or not schedule.half)
        is_whole = is_whole and 32 * n * job.vectors <= job.options.budget()
        suited = type(reducer) is Store or (type(reducer) is Multiply and is_whole and job.finish)
        return suited and all(type(s) is InRegisters and s.reads_both for s in layout.sources)

    def __init__(self, job: Job, layout: Layout) -> None:
        self._layout, schedule = layout, layout.schedule
        self._sources: list[Any] = layout.sources
        self._dtype, self._shapes = job.dtype, (job.x.shape, job.y.shape)
        self._stores, self._places = job.reduction.stores_matrix, list[tuple[Any, ...]]()
        upper = schedule.half and self._stores
        for rows, pieces in schedule.stored:
            for piece in pieces:
                sizes = 1, length(rows), length(piece)
                head = head_of(job, schedule, sizes, rows.start - piece.start, upper)
                self._places.append((head, rows.start, piece.start, length(rows)))

    def run(self, job: Job, recipe: Recipe) -> np.ndarray:
        layout, dtype, (x_shape, y_shape) = self._layout, self._dtype, self._shapes
        x, x_stride = located(job.x, dtype, x_shape)
        y, y_stride = located(job.y, dtype, y_shape)
        n, m, size, reducer = x_shape[0], y_shape[0], dtype.itemsize, layout.reducer
        half, pitch = layout.schedule.half, layout.pitch
        if self._stores:
            result = np.empty((n, m), dtype)
        else:
            operand = host_block(job.operand, slice(None), dtype)
            result = np.zeros((n, r := operand.shape[1]), FLOAT64)
            vectors = located(operand, dtype, (m, r))
        out = located(result, result.dtype, result.shape)[0]

        def call(place: tuple[Any, ...]) -> None:
            (frame, top, left, height), scratch = place, Scratch(layout.scratch_bytes, dtype)
            if self._stores:
                mirror = (out + (left * m + top) * size, m) if half else ABSENT
                frame += reducer.frame.pack(out + (top * m + left) * size, m, 0, *mirror)
            else:
                own = *vectors, scratch.take(r * pitch), pitch
                sums = (scratch.take(r * pitch), pitch) if half else ABSENT
                frame += reducer.frame.pack(out + 8 * top * r, r, *own, *vectors, *sums, *ABSENT)
            frame += recipe.constants
            points = x + top * x_stride * size, x_stride, y + left * y_stride * size, y_stride
            for source, ingredient in zip(self._sources, recipe.ingredients, strict=True):
                frame += source.frame(ingredient, height, points, scratch)
            layout.routine.run(frame)

        if len(self._places) == 1:
            call(self._places[0])
        else:
            share_out(call, self._places, layout.schedule.threads)
        return result if result.dtype == dtype else _narrowed(result, dtype)


@np.errstate(over="ignore", under="ignore")
def _narrowed(totals: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return totals.astype(dtype)
