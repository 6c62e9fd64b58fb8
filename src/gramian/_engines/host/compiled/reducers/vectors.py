"""The row sums of a formula that gives each pair a vector."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramian._arrays.memory import CACHE_LINE
from gramian._core.reductions import Partial
from gramian._engines.host.compiled.call import Call
from gramian._engines.host.compiled.frames import MATRIX, WIDE_MATRIX, Frame, on_cache_line
from gramian._engines.host.compiled.ir import Value
from gramian._engines.host.compiled.nest import Emitter, Masking, Sweep
from gramian._engines.host.compiled.operations import emit_each
from gramian._engines.host.compiled.reducers.base import Reducer
from gramian._engines.host.compiled.registers import Registers
from gramian._engines.host.compiled.runs import entry_of
from gramian._engines.host.schedule import Appetite


class _AddVectors(Emitter):
    def row(self, sweep: Sweep) -> None:
        code, lanes, masking = self.code, self.registers.lanes, Masking(sweep)
        # The step is written twice: a mask between a product and its sum would keep them apart.
        with code.loop(0, sweep.width, self.registers.step, never_empty=True) as j:
            is_masked = masking.is_needed(j)
            with code.branch(is_masked, rarely=True):
                self._step(sweep, j, masking.counted(j))
            with code.branch(~is_masked):
                self._step(sweep, j, None)
        with code.loop(0, self.reducer.length, never_empty=True) as k:
            sums = self.given.sums.start + k * lanes
            (self.given.totals.row(sweep.row) + k).increase(sums.load(lanes).sum())
            sums.store(code.like(0, self.registers.vector(lanes)))

    def _step(self, sweep: Sweep, j: Value, counted: Value | None) -> None:
        nest, profile = self.nest, self.nest.profile
        assert profile.slots is not None
        results = emit_each(profile.graph, sweep.inputs(j), nest.constants, nest.caps)
        pieces = profile.slots.pieces
        each = list(zip(results, pieces, itertools.accumulate((0, *pieces)), strict=False))
        for result, _, start in (piece for piece in each if piece[1] == 1):
            self._add(result, start, counted)
        for length in sorted(set(pieces) - {1}):  # runs of one length share what they can
            with self.code.loop(0, length, never_empty=True) as k:
                for result, _, start in (piece for piece in each if piece[1] == length):
                    self._add(entry_of(result, k), k + start, counted)

    def _add(self, values: Value, entry: Any, counted: Value | None) -> None:
        lanes, step = self.registers.lanes, self.registers.step
        values = values.wide(step) if counted is None else counted.select(values, 0)
        sums = self.given.sums.start + entry * lanes
        total = sums.load(lanes)
        for start in range(0, step, lanes):
            total += values.pick(range(start, start + lanes))
        sums.store(total)


@dataclass(frozen=True)
class AddVectors(Reducer):
    """A short sum in each lane for each entry, added to the row's in float64 after each tile."""

    length: int

    frame = Frame(totals=WIDE_MATRIX, sums=MATRIX)
    emitter = _AddVectors

    def appetite(self, registers: Registers) -> Appetite:
        return Appetite(
            pair_nanoseconds=registers.nanoseconds(1.5 * self.length),
            row_nanoseconds=5 + 2 * self.length,
            row_bytes=128 * self.length,
        )

    def reduce(self, call: Call, operand: Any) -> Partial:
        totals = np.zeros((call.shape[0], self.length))
        # No vector register is wider than a cache line.
        sums = on_cache_line((1, CACHE_LINE // call.dtype.itemsize * self.length), call.dtype)
        call.run(call.filled(self.frame, totals, sums))
        return (totals,)
