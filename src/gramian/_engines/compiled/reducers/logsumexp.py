"""log Σⱼ wⱼ Kᵢⱼ: each row keeps its peak, and its sum relative to that peak."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramian._arrays.libraries import FLOAT64
from gramian._core.reductions import Partial, log_weights
from gramian._engines.compiled.call import Call
from gramian._engines.compiled.frames import ABSENT, MATRIX, WIDE_MATRIX, Frame, located
from gramian._engines.compiled.ir import Pointer, Value
from gramian._engines.compiled.maths.exponential import exp_of_minus
from gramian._engines.compiled.nest import Emitter, Nest, Sweep
from gramian._engines.compiled.reducers.base import Reducer, pack_operand
from gramian._engines.compiled.registers import Registers
from gramian._engines.compiled.schedule import Appetite


@dataclass(frozen=True)
class SumExponentials(Reducer):
    frame = Frame(state=WIDE_MATRIX, logs=MATRIX, weights=MATRIX, packed=MATRIX)

    def emitter(self, nest: Nest, frame: Pointer) -> Emitter:
        return _SumExponentials(nest, frame)

    def appetite(self, registers: Registers) -> Appetite:
        return Appetite(
            pair_nanoseconds=registers.nanoseconds(20),
            row_nanoseconds=40,
            streamed_numbers=1,
            block_numbers=2,
            row_bytes=256,
        )

    def reduce(self, call: Call, operand: Any) -> Partial:
        n, m = call.shape
        state = np.zeros((n, 2))
        state[:, 0] = -math.inf
        logs = None if operand is None else log_weights(operand, np)[:, None]
        weights = ABSENT if logs is None else located(logs, call.dtype, (m, 1))
        rows = located(state, FLOAT64, (n, 2))
        call(self.frame.pack(*rows, *call.scratch(1), *weights, *call.scratch(1)))
        peak, total = state.T
        return np.where(np.isnan(total), total, peak), total


class _SumExponentials(Emitter):
    def __init__(self, nest: Nest, frame: Pointer) -> None:
        super().__init__(nest, frame)
        self.given = SumExponentials.frame.read(frame, self.registers.element)

    def begin_block(self, first: Value, width: Value) -> None:
        with self.code.branch(self.given.weights.is_given):
            pack_operand(self.nest, self.given.weights, 1, self.given.packed, first, width)

    def row(self, sweep: Sweep) -> None:
        code, given, step = self.code, self.given, self.registers.step
        vector, state = self.registers.vector(step), given.state.row(sweep.row)
        before = state.load()
        peaks = code.variable(before.to(vector.element), vector)
        with sweep.steps(-math.inf) as (j, values):
            logs = code.variable(values)
            with code.branch(given.weights.is_given):
                logs.value += (given.packed.start + (sweep.offset + j)).load(step)
            (given.logs.start + j).store(logs.value)
            peaks.value = peaks.value.at_least(logs.value)
        peak = peaks.value.folded(Value.at_least)
        shift, sums = (peak == -math.inf).select(0, peak), code.variable(0, vector)
        with code.loop(0, sweep.width, step, never_empty=True) as j:
            sums.value += exp_of_minus(shift - (given.logs.start + j).load(step))
        total, peak = code.variable((state + 1).load()), peak.to("double")
        with code.branch(peak > before):
            total.value *= exp_of_minus(peak - before)
            state.store(peak)
        (state + 1).store(total.value + sums.value.sum().to("double"))
