"""The slots of pair formulas, which NumPy fills. They make no tile: the profile reads them."""

from typing import Any

import numpy as np

from gramian._arrays.libraries import Array, host_block, rounded_up
from gramian._core.job import Job
from gramian._core.pairs.evaluation import results_of
from gramian._core.pairs.program import X, Y
from gramian._core.statistics import Pairs
from gramian._engines.host.compiled.frames import Scratch, located, on_cache_line
from gramian._engines.host.compiled.nest import SLOTS_FRAME
from gramian._engines.host.compiled.recipe import Sides, SidesForm
from gramian._engines.host.compiled.sources.base import Feed, Source
from gramian._engines.host.schedule import Appetite, Schedule
from gramian._engines.host.tiles import shared


class InSlots(Source):
    formulation = "cdist"

    def __init__(self, form: SidesForm) -> None:
        registers, columns = form.registers, form.slots.width(Y)
        row, column = (registers.itemsize * numbers for numbers in form.held)
        self.appetite = Appetite(
            call_nanoseconds=20_000,
            pair_nanoseconds=registers.nanoseconds(2 * form.looped),
            row_nanoseconds=row / 8,
            column_nanoseconds=column / 16,
            streamed_numbers=columns,
            operand_numbers=min(columns, 32),
            row_bytes=row,
            column_bytes=column,
            shared_bytes=2 * columns * registers.itemsize,
        )

    def feed(self, job: Job, ingredient: Any, schedule: Schedule) -> Feed:
        return _Slots(job, ingredient, schedule)


class _Slots:
    def __init__(self, job: Job, sides: Sides, schedule: Schedule) -> None:
        self._job, self._sides, self._step = job, sides, sides.form.registers.step
        self._columns = shared(lambda span: [self._panels(span, 1)], job, schedule)

    def _fill(self, side: str, points: Array, slots: np.ndarray) -> None:
        """Both have features along their first axis."""
        if (program := self._sides.programs.get(side)) is not None:
            with np.errstate(all="ignore"):
                results = results_of(program, Pairs(points, points), (), np)
            starts = np.cumsum([0, *program.pieces])
            for start, stop, values in zip(starts, starts[1:], results, strict=False):
                slots[start:stop] = values

    def rows(self, span: slice) -> np.ndarray:
        points = host_block(self._job.x, span, self._job.dtype)
        slots = np.zeros((len(points), self._sides.form.slots.width(X)), points.dtype)
        self._fill(X, points.T, slots.T)
        return slots

    def _panels(self, span: slice, members: int) -> np.ndarray:
        """A row for each member. Each step of its columns holds one slot after another."""
        block, step = host_block(self._job.y, span, self._job.dtype), self._step
        count, features = len(block) // members, block.shape[1]
        points = np.empty((features, members, rounded_up(count, step)), block.dtype)
        points[:, :, :count] = block.T.reshape(features, members, count)
        points[:, :, count:] = points[:, :, count - 1 : count]
        shape = members, points.shape[2] // step, self._sides.form.slots.width(Y), step
        panels = on_cache_line(shape, block.dtype)
        self._fill(Y, points.reshape(features, members, -1, step), panels.transpose(2, 0, 1, 3))
        return panels.reshape(members, -1)

    def frame(self, rows: Any, span: slice, shape: tuple[int, int], scratch: Scratch) -> bytes:
        members, dtype, slots = len(rows) // shape[0], self._job.dtype, self._sides.form.slots
        panels = scratch.keep(
            self._columns(span)[0] if members == 1 else self._panels(span, members)
        )
        y = located(panels, dtype, (members, rounded_up(shape[1], self._step) * slots.width(Y)))
        x = located(rows, dtype, (len(rows), slots.width(X)))
        # The nest reads a row of every statistic's tile, so the panels stand in for this one's.
        return SLOTS_FRAME.pack(y[0], 0, SLOTS_FRAME.slots, 0.0, 0, 0, 0, *x, *y)
