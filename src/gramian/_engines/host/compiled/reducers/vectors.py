"""The row sums of a formula that gives each pair a vector."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gramian._arrays.libraries import FLOAT64
from gramian._core.reductions import Partial
from gramian._engines.host.compiled.call import Call
from gramian._engines.host.compiled.frames import MATRIX, WIDE_MATRIX, Frame, located
from gramian._engines.host.compiled.ir import Pointer, Value
from gramian._engines.host.compiled.nest import Emitter, Nest, Sweep
from gramian._engines.host.compiled.operations import emit_each
from gramian._engines.host.compiled.reducers.base import Reducer
from gramian._engines.host.compiled.registers import Registers
from gramian._engines.host.compiled.runs import entry_of
from gramian._engines.host.schedule import Appetite

_MOST_LANES = 16


@dataclass(frozen=True)
class AddVectors(Reducer):
    """A short sum in each lane for each entry, added to the row's in float64 after each tile."""

    length: int

    frame = Frame(totals=WIDE_MATRIX, sums=MATRIX)

    def emitter(self, nest: Nest, frame: Pointer) -> Emitter:
        return _AddVectors(nest, frame, self.length)

    def appetite(self, registers: Registers) -> Appetite:
        return Appetite(
            pair_nanoseconds=registers.nanoseconds(1.5 * self.length),
            row_nanoseconds=5 + 2 * self.length,
            row_bytes=128 * self.length,
        )

    def reduce(self, call: Call, operand: Any) -> Partial:
        totals = np.zeros((call.shape[0], self.length))
        sums = np.zeros((1, _MOST_LANES * self.length), call.dtype)
        fields = *located(totals, FLOAT64, totals.shape), *located(sums, call.dtype, sums.shape)
        call(self.frame.pack(*fields))
        return (totals,)


class _AddVectors(Emitter):
    def __init__(self, nest: Nest, frame: Pointer, length: int) -> None:
        super().__init__(nest, frame)
        self.given, self.length = AddVectors.frame.read(frame, self.registers.element), length

    def row(self, sweep: Sweep) -> None:
        code, nest, (lanes, step) = (
            self.code,
            self.nest,
            (self.registers.lanes, self.registers.step),
        )
        assert nest.profile.slots is not None
        assert lanes <= _MOST_LANES
        sums, mask = self.given.sums.start, sweep.masking()

        def add(j: Value, values: list[Value], first: Any) -> None:
            variables = [code.variable(value.wide(step)) for value in values]
            mask(j, variables, 0.0)
            for place, variable in enumerate(variables):
                (sums + (first[place] * lanes)).increase(variable.value.sum(lanes))

        starts = np.cumsum([0, *nest.profile.slots.pieces]).tolist()
        with code.loop(0, sweep.width, step, never_empty=True) as j:
            results = emit_each(nest.profile.graph, sweep.inputs(j), nest.constants, nest.caps)
            # Runs of one length share a loop, and so what they have in common.
            for length in dict.fromkeys(nest.profile.slots.pieces):
                own = [p for p, each in enumerate(nest.profile.slots.pieces) if each == length]
                if length == 1:
                    add(j, [results[p] for p in own], [starts[p] for p in own])
                    continue
                with code.loop(0, length, never_empty=True) as k:
                    add(j, [entry_of(results[p], k) for p in own], [k + starts[p] for p in own])
        with code.loop(0, self.length, never_empty=True) as k:
            partial = (sums + k * lanes).load(lanes)
            (self.given.totals.row(sweep.row) + k).increase(partial.sum())
            (sums + k * lanes).store(code.like(0, partial.type))
