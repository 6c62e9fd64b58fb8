"""Statistics summed in registers, from dense points. Jobs of one shape share this source."""

import functools
from typing import Any

import numpy as np

from gramian._arrays.cache import remembered
from gramian._arrays.libraries import Array, is_sparse, length, spans
from gramian._core.accuracy import centre_of, sample_step
from gramian._core.job import Job
from gramian._core.pieces import key_of
from gramian._core.statistics import Dot
from gramian._engines.host.compiled import statistics
from gramian._engines.host.compiled.frames import ABSENT, Scratch, located
from gramian._engines.host.compiled.recipe import Ingredient
from gramian._engines.host.compiled.registers import rounded_up
from gramian._engines.host.compiled.schedule import Appetite, Schedule
from gramian._engines.host.compiled.sources.base import Feed, Source
from gramian._engines.host.numpy import sides
from gramian._engines.threads import map_in_threads

_BYTES_CONVERTED_AT_ONCE = 4 << 20
_CENTRE_SAMPLE = 64


class InRegisters(Source):
    """`as_given` says, for each side, whether compiled code can read it where it lies."""

    def __init__(
        self,
        ingredient: Ingredient,
        shape: tuple[int, int],
        as_given: tuple[bool, bool],
        tiled: bool,
    ) -> None:
        self.ingredient, features, registers = ingredient, ingredient.features, ingredient.registers
        self.expands = expands = ingredient.expands_at(shape) or (ingredient.expands and tiled)
        self.reads_x, self.reads_y = (
            g and ingredient.statistic.embedding is None for g in as_given
        )
        self.is_symmetric = not expands
        self.is_plain = self.reads_x and self.reads_y and not expands
        self.formulation = "expansion" if expands or type(ingredient.statistic) is Dot else "cdist"
        if expands and ingredient.is_guarded:
            self.note = "tiles with close pairs are redone by direct differences"
        self.shared_bytes = 0 if self.reads_y else shape[1] * features * registers.itemsize
        temporaries = 1 if ingredient.statistic.embedding is None else 4
        self.converting = (8 * temporaries + registers.itemsize) * features
        copies, per_feature = 1 + expands, 1.5 if expands else 1 + ingredient.instructions
        self.appetite = Appetite(
            pair_nanoseconds=registers.nanoseconds(4 + features * per_feature),
            row_nanoseconds=2 + 0.2 * features * copies + self.converting / 16 * (not self.reads_x),
            column_nanoseconds=0.3 * features * copies + self.converting / 16 * (not self.reads_y),
            streamed_numbers=features + expands,
            block_numbers=copies * features + 1,
            row_bytes=(copies * rounded_up(features, registers.lanes) + 1) * registers.itemsize
            + self.converting * (not self.reads_x),
            column_bytes=self.converting * (not self.reads_y),
        )

    def scratch_size(self, rows: int, schedule: Schedule) -> int:
        registers, features = self.ingredient.registers, self.ingredient.features
        regions = statistics.Regions.sizes(registers, rows, schedule.block, features, self.expands)
        return registers.rows * (schedule.chunk + registers.step) + sum(regions)

    def fields(self, rows: int, schedule: Schedule) -> tuple[Any, ...]:
        """Those of the frame between the address of the scratch memory and the points."""
        part = self.ingredient
        functions = map(part.routine.addresses.get, statistics.FUNCTIONS)
        weights = (
            ABSENT
            if part.weights is None
            else located(part.weights, part.dtype, (1, part.features))
        )
        head = schedule.chunk + part.registers.step, statistics.FRAME.slots, part.cap, *functions
        return (
            *head,
            rows,
            schedule.block,
            part.features,
            part.run,
            part.prescale,
            *weights,
            *part.guard,
        )

    def feed(self, job: Job, schedule: Schedule, shares: bool, budget: int) -> Feed:
        return _Points(self, job, schedule, shares, budget)


class _Points:
    def __init__(
        self, source: InRegisters, job: Job, schedule: Schedule, shares: bool, budget: int
    ) -> None:
        self._source, self._job, self._schedule = source, job, schedule
        self._ingredient = source.ingredient
        self._x, self._y = job.x if source.reads_x else None, job.y if source.reads_y else None
        if self._y is None and job.y_cache is not None and not is_sparse(job.y):
            key = key_of(self._ingredient.statistic.embedding), job.dtype
            convert = functools.partial(self._converted, budget)
            self._y = remembered(job.y_cache, "converted", key, convert)
        elif self._y is None and shares:
            self._y = self._converted(budget)
        if job.symmetric:
            self._x = self._y
        self._centre = self._find_centre(budget) if source.expands else None

    def _read(self, side: Array, span: slice) -> np.ndarray:
        return sides.read(side, span, self._ingredient.statistic, self._job.dtype, sparse=False)

    def _converted(self, budget: int) -> np.ndarray:
        job, threads = self._job, self._schedule.threads
        whole = np.empty((job.shape[1], self._ingredient.features), job.dtype)
        step = min(_BYTES_CONVERTED_AT_ONCE, budget // 4 // threads) // self._source.converting
        parts = spans(len(whole), max(1, step))
        map_in_threads(lambda p: np.copyto(whole[p], self._read(job.y, p)), parts, threads, False)
        return whole

    def _find_centre(self, budget: int) -> np.ndarray:
        job, ingredient = self._job, self._ingredient
        # Pairs lie closest to the centre of the smaller side; `Points` must use its own.
        side = job.y if job.y_cache is not None or job.shape[1] <= job.shape[0] else job.x
        size = min(_CENTRE_SAMPLE, max(2, budget // (64 * ingredient.features)))

        def find() -> np.ndarray:
            sample = self._read(side, slice(None, None, sample_step(side.shape[0], size)))
            return centre_of(sample, np)[None, :]

        if job.y_cache is None:
            return find()
        key = key_of(ingredient.statistic.embedding), job.dtype, size
        return remembered(job.y_cache, "compiled centre", key, find)

    def rows(self, span: slice) -> np.ndarray:
        return self._read(self._job.x, span) if self._x is None else self._x[span]

    def frame(self, rows: Any, span: slice, shape: tuple[int, int], scratch: Scratch) -> bytes:
        ingredient, schedule, centre, n = self._ingredient, self._schedule, self._centre, shape[0]
        dtype, features = ingredient.dtype, ingredient.features
        columns = scratch.keep(self._read(self._job.y, span)) if self._y is None else self._y[span]
        return statistics.FRAME.pack(
            scratch.take(self._source.scratch_size(n, schedule)),
            *self._source.fields(n, schedule),
            *located(rows, dtype, (len(rows), features)),
            *located(columns, dtype, (length(span), features)),
            *(ABSENT if centre is None else located(centre, dtype, (1, features))),
        )
