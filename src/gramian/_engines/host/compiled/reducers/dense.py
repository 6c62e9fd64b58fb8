"""Stores the values, and for a symmetric matrix their mirror image."""

from dataclasses import dataclass

import numpy as np

from gramian._engines.host.compiled.call import Call
from gramian._engines.host.compiled.frames import ABSENT, MATRIX, NUMBER, Frame, located
from gramian._engines.host.compiled.ir import Pointer, Value
from gramian._engines.host.compiled.nest import Emitter, Sweep
from gramian._engines.host.compiled.reducers.base import Reducer
from gramian._engines.host.compiled.registers import Registers
from gramian._engines.host.compiled.transposing import each_column
from gramian._engines.host.schedule import Appetite

_MIRRORED_AT_ONCE = 16  # columns, each of which is a row being written


class _Store(Emitter):
    def row(self, sweep: Sweep) -> None:
        out = self.given.out.row(sweep.row) + sweep.column
        with sweep.steps(self.given.masked) as (j, values):
            self._store(out + j, values, sweep.width - j)

    def end_block(self, first: Value, width: Value) -> None:
        code, given, n, lanes = self.code, self.given, self.nest.given.n, self.registers.lanes
        diagonal = self.nest.given.first_diagonal
        with (
            code.branch(given.mirror.is_given),
            code.loop(first, first + width, _MIRRORED_AT_ONCE, never_empty=True) as left,
        ):
            right = (left + _MIRRORED_AT_ONCE).at_most(first + width)
            with code.loop(0, (right - diagonal).at_most(n), lanes) as top:

                def keep(k: Value, column: Value) -> None:
                    wanted = (k - diagonal).at_most(n) - top
                    self._store(given.mirror.row(k) + top, column, wanted)

                each_column(code, given.out, top, n - 1, (left, right), lanes, keep)

    def _store(self, place: Pointer, values: Value, count: Value) -> None:
        ragged = count < values.type.lanes
        with self.code.branch(~ragged):
            place.store(values)
        with self.code.branch(ragged, rarely=True):
            place.store(values, self.code.first_lanes(count, values.type))


@dataclass(frozen=True)
class Store(Reducer):
    frame = Frame(out=MATRIX, masked=NUMBER, mirror=MATRIX)
    emitter = _Store

    def appetite(self, registers: Registers) -> Appetite:
        return Appetite(pair_nanoseconds=0.02 * registers.itemsize, row_nanoseconds=5)

    @classmethod
    def store(
        cls, call: Call, out: np.ndarray, mirror: np.ndarray | None = None, masked: float = 0.0
    ) -> None:
        image = ABSENT if mirror is None else located(mirror, call.dtype, call.shape[::-1])
        frame = cls.frame.pack(*located(out, call.dtype, call.shape), masked, *image)
        call.run(frame, upper=mirror is not None)
