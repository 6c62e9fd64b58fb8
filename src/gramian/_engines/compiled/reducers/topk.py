"""Each row's best scores. Candidates that reach the row's threshold are appended in the order of
their columns; whenever twice as many as wanted have gathered, the worse half goes."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gramian._engines.compiled.call import Call
from gramian._engines.compiled.frames import INDEX_MATRIX, INTEGER, MATRIX, Frame, located
from gramian._engines.compiled.ir import INDEX, Pointer, Type, Value
from gramian._engines.compiled.nest import Emitter, Nest, Sweep
from gramian._engines.compiled.reducers.base import Reducer
from gramian._engines.compiled.registers import Registers
from gramian._engines.compiled.schedule import Appetite
from gramian._reductions import Partial

_INT64 = np.dtype(np.int64)
_WIDEST_STEP = 64
_LONGEST_STABLE_SORT = 32  # NumPy's unstable sort is several times faster on longer rows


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

    @property
    def _capacity(self) -> int:
        """A step may add all its lanes to a full row, and a vector load may pass the last one."""
        return 2 * self.count + 2 * _WIDEST_STEP

    def emitter(self, nest: Nest, frame: Pointer) -> Emitter:
        return _Select(nest, frame)

    def appetite(self, registers: Registers) -> Appetite:
        return Appetite(
            pair_nanoseconds=registers.nanoseconds(4),
            row_nanoseconds=100 * self.count,
            block_numbers=1,
            row_bytes=16 * self._capacity + 160 * self.count,
        )

    def reduce(self, call: Call, operand: Any) -> Partial:
        (n, m), dtype = call.shape, call.dtype
        scores, columns = (np.empty((n, self._capacity), kind) for kind in (dtype, _INT64))
        thresholds, counts = np.full((n, 1), -math.inf, dtype), np.zeros((n, 1), _INT64)
        arrays = scores, columns, thresholds, counts
        fields = (field for a in arrays for field in located(a, a.dtype, a.shape))
        call(self.frame.pack(*fields, *call.scratch(1), self.count, call.columns.start))
        order = _descending(scores[:, : min(m, self.count)])
        order += self._capacity * np.arange(n)[:, None]
        return scores.take(order), columns.take(order).astype(np.intp, copy=False)


def _descending(scores: np.ndarray) -> np.ndarray:
    """The order of each row, with ties left as they are."""
    losses = -scores
    if scores.shape[1] <= _LONGEST_STABLE_SORT:
        return np.argsort(losses, axis=1, stable=True)
    order, ranked = np.argsort(losses, axis=1), np.sort(losses, axis=1)
    tied = ~(ranked[:, :-1] < ranked[:, 1:]).all(axis=1)
    order[tied] = np.argsort(losses[tied], axis=1, stable=True)
    return order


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
    def __init__(self, nest: Nest, frame: Pointer) -> None:
        super().__init__(nest, frame)
        self.given = Select.frame.read(frame, self.registers.element)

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
        with code.loop(0, sweep.width, step, never_empty=True) as j:
            values, left = _comparable((given.sweep.start + j).load(step)), sweep.width - j
            passing = code.variable((values >= threshold.value.at_least(floor)).lane_bits())
            passing.value &= code.like(-1, INDEX) >> (64 - left.at_most(step))
            with code.branch(passing.value != 0), code.repeat(lambda: passing.value != 0):
                zeros = code.call("llvm.cttz.i64", INDEX, passing.value, code.like(1, Type("i1")))
                (scores + count.value).store((given.sweep.start + (j + zeros)).load())
                (columns + count.value).store(given.first_column + sweep.column + j + zeros)
                count.value += 1
                passing.value &= passing.value - 1
            most = (is_last & (left <= step)).select(given.wanted, given.wanted * 2)
            with code.branch(count.value > most, rarely=True):
                threshold.value = self._keep_best(scores, columns, count.value)
                count.value = given.wanted
        given.counts.row(row).store(count.value)
        given.thresholds.row(row).store(threshold.value)

    def _keep_best(self, scores: Pointer, columns: Pointer, count: Value) -> Value:
        """Moves the best to the front, in their order, and returns the least score to beat them."""
        code, wanted = self.code, self.given.wanted
        low, high, spare = self._cut(scores, count)
        kept, ties = code.variable(0, INDEX), code.variable(spare)
        worst = code.variable(math.inf, low.type)
        with code.loop(0, count, never_empty=True) as at:
            score, column = (scores + at).load(), (columns + at).load()
            (scores + kept.value).store(score)
            (columns + kept.value).store(column)
            score = _comparable(score)
            tied = (score >= low) & ~(score >= high) & (ties.value > 0)
            stays = (tied | (score >= high)) & (kept.value < wanted)
            worst.value = worst.value.at_most(stays.select(score, math.inf))
            kept.value, ties.value = kept.value + stays.to("i64"), ties.value - tied.to("i64")
        return _score_of(_rank_of(worst.value) + 1, low)

    def _cut(self, scores: Pointer, count: Value) -> tuple[Value, Value, Value]:
        """By bisection: all from `high` up stay, and so many of the first from `low` up."""
        code, wanted = self.code, self.given.wanted
        vector = self.registers.vector(self.registers.lanes)
        least, most = code.variable(math.inf, vector), code.variable(-math.inf, vector)
        with code.loop(0, count, vector.lanes, never_empty=True) as at:
            values, real = (
                _comparable((scores + at).load(vector.lanes)),
                code.first_lanes(count - at, vector),
            )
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
