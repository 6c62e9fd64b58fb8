"""Statistics summed in registers, from dense points."""

from typing import Any

import numpy as np

from gramian._arrays.cache import remembered
from gramian._arrays.libraries import Array, is_sparse, rounded_up, spans
from gramian._core.job import Job
from gramian._core.pieces import key_of
from gramian._engines.host.compiled import jit, statistics
from gramian._engines.host.compiled.expansion import ExpandingWriter
from gramian._engines.host.compiled.frames import Scratch, located
from gramian._engines.host.compiled.recipe import Form, Ingredient
from gramian._engines.host.compiled.sources.base import Feed, Source
from gramian._engines.host.numpy import sides
from gramian._engines.host.schedule import Appetite, Schedule, Traits
from gramian._engines.threads import map_in_threads

_BYTES_CONVERTED_AT_ONCE = 4 << 20


class InRegisters(Source):
    """`as_given` says, for each side, whether compiled code can read it where it lies."""

    def __init__(self, form: Form, traits: Traits, as_given: tuple[bool, bool]) -> None:
        self.form, features, registers = form, form.features, form.registers
        self._height = traits.stack.rows
        self.expands = expands = form.may_expand and (
            traits.tile is not None or min(traits.shape) >= form.fewest_points
        )
        self.reads_x, self.reads_y = (given and not form.embeds for given in as_given)
        self.reads_both = self.reads_x and self.reads_y
        self.is_symmetric = not expands
        self.formulation = "expansion" if expands or form.is_product else "cdist"
        if expands and form.fewest_points:
            self.note = "tiles with close pairs are redone by direct differences"
        self.converting = (8 * (4 if form.embeds else 1) + registers.itemsize) * features
        copies, per_feature = 1 + expands, 1.5 if expands else 1 + form.instructions
        row_numbers = 1 + rounded_up(4 * features // 3 if expands else features, registers.lanes)
        self.appetite = Appetite(
            pair_nanoseconds=registers.nanoseconds(4 + features * per_feature),
            row_nanoseconds=2 + 0.2 * features * copies + self.converting / 16 * (not self.reads_x),
            column_nanoseconds=0.3 * features * copies + self.converting / 16 * (not self.reads_y),
            streamed_numbers=features + expands,
            block_numbers=copies * (features + 1),
            row_bytes=row_numbers * registers.itemsize + self.converting * (not self.reads_x),
            column_bytes=self.converting * (not self.reads_y),
            shared_bytes=features * registers.itemsize * (not self.reads_y),
        )
        self._routine: jit.Routine | None = None

    def reserve(self, schedule: Schedule) -> int:
        registers, height = self.form.registers, min(self._height, schedule.strip)
        regions = statistics.Regions.sizes(
            registers, height, schedule.block, self.form.features, self.expands
        )
        self._pitch, self._block = schedule.chunk + registers.step, schedule.block
        self._scratch_size = registers.rows * self._pitch + sum(regions)
        return self._scratch_size

    def feed(self, job: Job, ingredient: Ingredient, schedule: Schedule) -> Feed:
        dtype, features, threads = job.dtype, ingredient.features, schedule.threads

        def read(side: Array, span: slice) -> np.ndarray:
            return sides.read(side, span, ingredient.statistic, dtype, sparse=False)

        def converted() -> np.ndarray:
            whole = np.empty((job.y.shape[0], features), dtype)
            room = min(_BYTES_CONVERTED_AT_ONCE, job.options.budget() // 4 // threads)
            parts = spans(len(whole), max(1, room // self.converting))
            map_in_threads(lambda p: np.copyto(whole[p], read(job.y, p)), parts, threads, False)
            return whole

        y = job.y if self.reads_y else None
        if y is None and job.y_cache is not None and not is_sparse(job.y):
            key = key_of(ingredient.statistic.embedding), dtype
            y = remembered(job.y_cache, "converted", key, converted)
        elif y is None and schedule.shares:
            y = converted()
        x = y if job.symmetric else job.x if self.reads_x else None

        def frame(rows: Any, span: slice, shape: tuple[int, int], scratch: Scratch) -> bytes:
            columns = scratch.keep(read(job.y, span)) if y is None else y[span]
            left = located(rows, dtype, (len(rows), features))
            right = located(columns, dtype, (span.stop - span.start, features))
            return self.frame(ingredient, shape[0], left + right, scratch)

        return Feed(lambda span: read(job.x, span) if x is None else x[span], frame)

    def frame(
        self, ingredient: Ingredient, height: int, points: tuple[int, ...], scratch: Scratch
    ) -> bytes:
        """`points` are the matrix fields of the rows and of the columns."""
        if self._routine is None:
            form = self.form
            writer = ExpandingWriter if form.may_expand else statistics.Writer
            routine = jit.compiled(statistics.write, writer, form.summand, form.registers)
            self._functions = tuple(routine.addresses[name] for name in statistics.FUNCTIONS)
            self._routine = routine
        return statistics.FRAME.pack(
            scratch.take(self._scratch_size),
            self._pitch,
            statistics.FRAME.slots,
            ingredient.cap,
            *self._functions,
            height,
            self._block,
            self.expands,
            *ingredient.fields,
            *points,
        )
