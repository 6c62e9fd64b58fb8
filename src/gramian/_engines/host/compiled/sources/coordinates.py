"""The slots of pair formulas, which NumPy fills. They make no tile: the profile reads them."""

from typing import Any

import numpy as np

from gramian._arrays.libraries import Array, host_block, rounded_up
from gramian._core.job import Job
from gramian._core.pairs.evaluation import results_of
from gramian._core.pairs.program import Program, X, Y
from gramian._core.statistics import Pairs
from gramian._engines.host.compiled.frames import Scratch, located, on_cache_line
from gramian._engines.host.compiled.nest import SLOTS_FRAME
from gramian._engines.host.compiled.recipe import SidesForm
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
        programs, form, dtype = ingredient.programs, ingredient.form, job.dtype
        step, x_width, y_width = form.registers.step, form.slots.width(X), form.slots.width(Y)

        def rows_of(span: slice) -> np.ndarray:
            points = host_block(job.x, span, dtype)
            slots = np.zeros((len(points), x_width), dtype)
            _fill(programs.get(X), points.T, slots.T)
            return slots

        def panels_of(span: slice, members: int) -> np.ndarray:
            """A row for each member. Each step of its columns holds one slot after another."""
            block = host_block(job.y, span, dtype)
            count, features = len(block) // members, block.shape[1]
            points = np.empty((features, members, rounded_up(count, step)), dtype)
            points[:, :, :count] = block.T.reshape(features, members, count)
            points[:, :, count:] = points[:, :, count - 1 : count]
            points = points.reshape(features, members, -1, step)
            panels = on_cache_line((members, points.shape[2], y_width, step), dtype)
            _fill(programs.get(Y), points, panels.transpose(2, 0, 1, 3))
            return panels.reshape(members, -1)

        def frame(rows: Any, span: slice, shape: tuple[int, int], scratch: Scratch) -> bytes:
            members = len(rows) // shape[0]
            panels = scratch.keep(columns(span)[0] if members == 1 else panels_of(span, members))
            y = located(panels, dtype, (members, rounded_up(shape[1], step) * y_width))
            x = located(rows, dtype, (len(rows), x_width))
            # The nest reads a row of every statistic's tile, so the panels stand in for this one's.
            return SLOTS_FRAME.pack(y[0], 0, SLOTS_FRAME.slots, 0.0, 0, 0, 0, *x, *y)

        columns = shared(lambda span: [panels_of(span, 1)], job, schedule)
        return Feed(rows_of, frame)


def _fill(program: Program | None, points: Array, slots: np.ndarray) -> None:
    """Both have features along their first axis."""
    if program is not None:
        with np.errstate(all="ignore"):
            results = results_of(program, Pairs(points, points), (), np)
        starts = np.cumsum([0, *program.pieces])
        for start, stop, values in zip(starts, starts[1:], results, strict=False):
            slots[start:stop] = values
