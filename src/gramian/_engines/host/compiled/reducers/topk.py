"""Each row's best scores. Candidates that reach the row's threshold are appended in the order of
their columns; whenever three times as many as wanted have gathered, all but the best go."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gramian._arrays.libraries import INT64
from gramian._core.reductions import Partial
from gramian._engines.host.compiled.call import Call
from gramian._engines.host.compiled.frames import INDEX_MATRIX, INTEGER, MATRIX, Frame
from gramian._engines.host.compiled.ir import INDEX, Pointer, Type, Value
from gramian._engines.host.compiled.nest import Emitter, Sweep
from gramian._engines.host.compiled.reducers.base import Reducer
from gramian._engines.host.compiled.registers import Registers
from gramian._engines.host.schedule import Appetite

_GATHERED = 3
_WIDEST_STEP = 64


def _comparable(scores: Value) -> Value:
    """NaN ranks as −inf."""
    return (scores > -math.inf).select(scores, -math.inf)


def _rank_of(score: Value) -> Value:
    """An integer in the same order as the score; the next integer is the next float."""
    magnitude = abs(score).reinterpreted().to("i64")
    return (score < 0).select(-magnitude, magnitude)


def _score_of(rank: Value, like: Value) -> Value:
    magnitude = (rank < 0).select(-rank, rank).to(f"i{like.type.bits}").reinterpreted()
    return (rank < 0).select(-magnitude, magnitude)


class _Select(Emitter):
    def row(self, sweep: Sweep) -> None:
        code, given, step = self.code, self.given, self.registers.step
        peaks = code.variable(-math.inf, self.registers.vector(step))
        with sweep.steps(-math.inf) as (j, values):
            (given.sweep.start + j).store(values)
            peaks.value = (values > peaks.value).select(values, peaks.value)
        threshold = given.thresholds.row(sweep.row).load()
        is_last = sweep.column + sweep.width == self.nest.given.m
        with code.branch((peaks.value >= threshold).any() | is_last):
            self._append(sweep, self._floor(peaks.value), is_last)

    def _floor(self, peaks: Value) -> Value:
        """A score that enough columns of this sweep reach: it spares sorted data most appends."""
        floor = self.code.like(-math.inf, Type(peaks.type.element))
        while peaks.type.lanes > 1:
            enough = self.given.wanted <= peaks.type.lanes
            floor = enough.select(peaks.folded(Value.at_most), floor)
            peaks = peaks.folded(Value.at_least, peaks.type.lanes // 2)
        return floor

    def _append(self, sweep: Sweep, floor: Value, is_last: Value) -> None:
        code, given, step, row = self.code, self.given, self.registers.step, sweep.row
        scores, columns = given.scores.row(row), given.columns.row(row)
        count = code.variable(given.counts.row(row).load())
        threshold = code.variable(given.thresholds.row(row).load())

        def passing(j: Value) -> Value:
            values = _comparable((given.sweep.start + j).load(step))
            return values >= threshold.value.at_least(floor)

        def is_end(j: Value) -> Value:
            return is_last & (j + step >= sweep.width)

        with code.loop(0, sweep.width, 64 * step, never_empty=True) as start:
            # Listing the steps first leaves few branches to mispredict.
            steps, bit = code.variable(0, INDEX), code.variable(1, INDEX)
            with code.loop(start, (start + 64 * step).at_most(sweep.width), step, True) as j:
                steps.value |= (passing(j).any() | is_end(j)).select(bit.value, 0)
                bit.value += bit.value
            with code.each_bit(steps.value) as place:
                j = start + place * step
                real = code.like(-1, INDEX) >> (64 - (sweep.width - j).at_most(step))
                with code.each_bit(passing(j).lane_bits() & real) as lane:
                    (scores + count.value).store((given.sweep.start + (j + lane)).load())
                    (columns + count.value).store(given.first_column + sweep.column + j + lane)
                    count.value += 1
                most = is_end(j).select(given.wanted, given.wanted * _GATHERED)
                with code.branch(count.value > most, rarely=True):
                    threshold.value = self._keep_best(scores, columns, count.value)
                    count.value = given.wanted
        given.counts.row(row).store(count.value)
        given.thresholds.row(row).store(threshold.value)

    def _keep_best(self, scores: Pointer, columns: Pointer, count: Value) -> Value:
        """Moves the best to the front, in their order, and returns the next threshold."""
        code = self.code
        low, high, spare = self._cut(scores, count)
        kept, ties = code.variable(0, INDEX), code.variable(spare)
        with code.loop(0, count, never_empty=True) as at:
            score, column = (scores + at).load(), (columns + at).load()
            (scores + kept.value).store(score)
            (columns + kept.value).store(column)
            above = score >= high
            tied = (_comparable(score) >= low) & ~above
            kept.value += (above | (tied & (ties.value > 0))).to("i64")
            ties.value -= tied.to("i64")
        return (_rank_of(low) + 1 == _rank_of(high)).select(high, low)

    def _cut(self, scores: Pointer, count: Value) -> tuple[Value, Value, Value]:
        """By bisection: all from `high` up stay, and so many of the first from `low` up."""
        code, wanted = self.code, self.given.wanted
        vector = self.registers.vector(self.registers.lanes)
        least, most = code.variable(math.inf, vector), code.variable(-math.inf, vector)
        with code.loop(0, count, vector.lanes, never_empty=True) as at:
            values = _comparable((scores + at).load(vector.lanes))
            real = code.first_lanes(count - at, vector)
            least.value = least.value.at_most(real.select(values, math.inf))
            most.value = most.value.at_least(real.select(values, -math.inf))
        (scores + count).store(code.like(-math.inf, vector))
        lowest = least.value.folded(Value.at_most)
        low = code.variable(_rank_of(lowest))
        high = code.variable(_rank_of(most.value.folded(Value.at_least)) + 1)
        above, reaching = code.variable(0, INDEX), code.variable(count)

        def is_open() -> Value:
            return (low.value + 1 < high.value) & (reaching.value != wanted)

        with code.branch(is_open()), code.repeat(is_open):
            middle = low.value + ((high.value - low.value) >> 1)
            counts = code.variable(0, Type(f"i{vector.bits}", vector.lanes))
            bar = _score_of(middle, lowest)
            with code.loop(0, count, vector.lanes, never_empty=True) as at:
                counts.value += ((scores + at).load(vector.lanes) >= bar).to(f"i{vector.bits}")
            found = counts.value.sum().to("i64")
            enough = found >= wanted
            low.value, high.value = (
                enough.select(middle, low.value),
                enough.select(high.value, middle),
            )
            reaching.value = enough.select(found, reaching.value)
            above.value = enough.select(above.value, found)
        return _score_of(low.value, lowest), _score_of(high.value, lowest), wanted - above.value


@dataclass(frozen=True)
class Select(Reducer):
    count: int = field(compare=False)

    frame = Frame(
        scores=MATRIX,
        columns=INDEX_MATRIX,
        thresholds=MATRIX,
        counts=INDEX_MATRIX,
        sweep=MATRIX,
        wanted=INTEGER,
        first_column=INTEGER,
    )
    emitter = _Select

    @property
    def _capacity(self) -> int:
        """A step may add all its lanes to a full row, and a vector load may pass the last one."""
        return _GATHERED * self.count + 2 * _WIDEST_STEP

    def appetite(self, registers: Registers) -> Appetite:
        return Appetite(
            pair_nanoseconds=registers.nanoseconds(4),
            row_nanoseconds=100 * self.count,
            block_numbers=1,
            row_bytes=16 * self._capacity + 160 * self.count,
        )

    def reduce(self, call: Call, operand: Any) -> Partial:
        (n, m), dtype = call.shape, call.dtype
        shape = n, min(self._capacity, m + _WIDEST_STEP)
        scores, columns = np.empty(shape, dtype), np.empty(shape, INT64)
        thresholds, counts = np.full((n, 1), -math.inf, dtype), np.zeros((n, 1), INT64)
        matrices = scores, columns, thresholds, counts, call.scratch(1)
        first = call.columns.start
        call.run(call.filled(self.frame, *matrices, wanted=self.count, first_column=first))
        return _descending(np.ascontiguousarray(scores[:, : min(m, self.count)]), columns)


def _descending(scores: np.ndarray, columns: np.ndarray) -> Partial:
    """Each row in order, with ties left as they are.

    NumPy sorts integers several times faster than it finds an order. So each score becomes one,
    with its place in the lowest bits. The rare row where those bits mattered is sorted again.
    """
    count, places = scores.shape[1], 1 << scores.shape[1].bit_length()
    keys = np.subtract(0, scores, dtype=np.float64).view(INT64)
    keys ^= (keys >> 63) & np.iinfo(INT64).max
    keys &= -places
    keys |= np.arange(count)
    keys.sort(axis=1)
    keys &= places - 1
    rows = np.arange(len(keys))[:, None]
    ranked = scores.take(keys + rows * count)
    wrong = ~(ranked[:, :-1] >= ranked[:, 1:]).all(axis=1)
    keys[wrong] = np.argsort(-scores[wrong], axis=1, stable=True)
    ranked[wrong] = scores[rows[wrong], keys[wrong]]
    return ranked, columns.take(keys + rows * columns.shape[1]).astype(np.intp, copy=False)
