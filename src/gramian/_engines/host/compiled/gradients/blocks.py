"""One task of a backward pass: a block of the matrix, with sums of its own in float64."""

from typing import Any, NamedTuple

import numpy as np

from gramian._arrays.libraries import FLOAT64, length, spans
from gramian._engines.host.compiled.call import Call, Setting, Strip
from gramian._engines.host.compiled.frames import ABSENT, located
from gramian._engines.host.compiled.gradients import chain
from gramian._engines.host.compiled.gradients.cotangents import Factors
from gramian._engines.host.compiled.gradients.derivation import Derivation
from gramian._engines.host.compiled.gradients.loops import Backward
from gramian._engines.host.numpy import sides
from gramian._engines.host.tiles import is_passable


class Share(NamedTuple):
    """What a block adds to the gradients of its rows, of its columns and of the leaves."""

    x: Any
    y: Any
    operand: Any
    leaves: list[Any]


class _Sums(NamedTuple):
    """A channel's embedded points, and what the loops add up for them."""

    x: np.ndarray
    y: np.ndarray
    by_x: np.ndarray
    by_y: np.ndarray
    by_scale: np.ndarray


class Block:
    def __init__(self, setting: Setting, derivation: Derivation, rows: slice, columns: slice):
        self._setting, self._job, self._derivation = setting, setting.job, derivation
        self._rows, self._columns = rows, columns
        self._points = self._job.stack.points(rows, columns)
        self._totals = np.zeros((1, len(derivation.slopes.totals)))
        self._sums = [self._empty_sums(number) for number in range(len(derivation.pulls))]

    def _empty_sums(self, number: int) -> _Sums:
        job, unit = self._job, self._derivation.pulls[number].unit
        statistic = self._derivation.statistics[number]
        x, y = (
            sides.read(side, span, statistic, job.dtype, sparse=False)
            for side, span in ((job.x, self._rows), (job.y, self._points))
        )
        if unit is not None:
            x, y = ((points * unit).astype(job.dtype) for points in (x, y))
        return _Sums(x, y, np.zeros(x.shape), np.zeros(y.shape[::-1]), np.zeros((1, x.shape[1])))

    def share(self, reducer: Backward, factors: Factors) -> Share:
        schedule, (rows, columns) = self._setting.schedule, (self._rows, self._columns)
        by_operand = np.zeros((reducer.vectors * bool(reducer.by_operand), length(self._points)))
        for span in self._job.stack.strips(schedule.tile, rows):
            strip = Strip(self._setting, span)
            for piece in spans(columns.stop, schedule.piece, columns.start):
                call = Call(strip, piece)
                i, j = _within(rows, span), _within(self._points, call.points)
                self._add(call, reducer, factors, by_operand[:, j], i, j)
        return self._chained(by_operand.T)

    def _add(
        self, call: Call, reducer: Backward, factors: Factors, by_operand: Any, i: slice, j: slice
    ) -> None:
        n, m, r = length(i), length(j), reducer.vectors
        dtype, derivation = call.dtype, self._derivation

        def part(array: Any, span: slice, width: int) -> tuple[int, int]:
            return ABSENT if array is None else located(array[span], dtype, (length(span), width))

        left = (
            factors.left[i, _within(self._columns, call.columns)]
            if reducer.is_dense
            else factors.left[i]
        )
        if not is_passable(left, dtype):
            left = np.array(left, dtype, order="C")
        fields = [
            *call.scratch(reducer.scratch_rows(self._setting.recipe.registers)),
            *located(derivation.constants, dtype, (1, reducer.constants)),
            *located(self._totals, FLOAT64, self._totals.shape),
            r,
            *located(left, dtype, call.shape if reducer.is_dense else (n, r)),
            *part(factors.right, j, r),
            *part(factors.peaks, i, 1),
            *part(factors.log_weights, j, 1),
            *(located(by_operand, FLOAT64, (r, m)) if reducer.by_operand else ABSENT),
        ]
        for width, pull, sums in zip(reducer.widths, derivation.pulls, self._sums, strict=True):
            fields += [
                width,
                *located(pull.scale, dtype, (1, width)),
                *part(sums.x, i, width),
                *part(sums.y, j, width),
                *located(sums.by_x[i], FLOAT64, (n, width)),
                *located(sums.by_y[:, j], FLOAT64, (width, m)),
                *located(sums.by_scale, FLOAT64, (1, width)),
            ]
        call(derivation.frame.pack(*fields))

    def _chained(self, by_operand: np.ndarray) -> Share:
        job, derivation = self._job, self._derivation
        points, wanted = (job.x[self._rows], job.y[self._points]), derivation.wanted
        by_points: list[Any] = [None, None]
        by_scales, by_periods, members = {}, {}, job.stack.count(self._rows)
        for number, channel in enumerate(derivation.slopes.channels):
            sums, stages = self._sums[number], derivation.stages[number]
            embedded = sums.by_x, sums.by_y.T, sums.by_scale[0]
            for total, factor in zip(embedded, derivation.pulls[number].factors, strict=True):
                total *= factor
            for side in (side for side in (0, 1) if wanted[side]):
                own = chain.pulled_back(stages, points[side], embedded[side])
                by_points[side] = own if by_points[side] is None else by_points[side] + own
            if channel.stretches:
                by_scales[channel.term] = embedded[2]
            if channel.turns:
                both = list(zip(points, embedded, strict=False))
                by_periods[channel.term] = chain.by_period(stages, both, members)
        leaves = derivation.by_leaves(self._totals[0], by_scales, by_periods)
        return Share(by_points[0], by_points[1], by_operand, leaves)


def _within(whole: slice, part: slice) -> slice:
    return slice(part.start - whole.start, part.stop - whole.start)
