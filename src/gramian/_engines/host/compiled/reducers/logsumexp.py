"""`logsumexp` and `average`: each row keeps its peak, and its sums relative to that peak."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gramian._arrays.libraries import FLOAT64, length
from gramian._core.reductions import LogSumExp, Partial
from gramian._engines.host.compiled.call import Call
from gramian._engines.host.compiled.frames import (
    ABSENT,
    MATRIX,
    WIDE_MATRIX,
    Frame,
    Matrix,
    located,
)
from gramian._engines.host.compiled.ir import Value
from gramian._engines.host.compiled.maths.exponential import exp_of_minus
from gramian._engines.host.compiled.nest import Emitter, Sweep
from gramian._engines.host.compiled.reducers.base import Reducer, add_products, pack_operand
from gramian._engines.host.compiled.registers import Registers
from gramian._engines.host.schedule import Appetite


class _SumExponentials(Emitter):
    def begin_block(self, first: Value, width: Value) -> None:
        with self.code.branch(self.given.weights.is_given):
            pack_operand(self.nest, self.given.weights, 1, self.given.packed, first, width)
        if columns := self.reducer.columns:
            below = Matrix(self.given.packed.row(1), self.given.packed.stride)
            pack_operand(self.nest, self.given.vectors, columns, below, first, width)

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
        shift, lanes = (peak == -math.inf).select(0, peak), self.registers.lanes
        vectors = [given.packed.row(1 + k) + sweep.offset for k in range(self.reducer.columns)]
        sums = [code.variable(0, self.registers.vector(lanes)) for _ in range(1 + len(vectors))]
        with code.loop(0, sweep.width, step, never_empty=True) as j:
            shares = exp_of_minus(shift - (given.logs.start + j).load(step))
            sums[0].value += shares.sum(lanes)
            add_products(sums[1:], shares, [vector + j for vector in vectors])
        peak = peak.to("double")
        with code.branch(peak > before):
            shrinking = exp_of_minus(peak - before)
            state.store(peak)
            with code.loop(1, 1 + len(sums), never_empty=True) as at:
                (state + at).store((state + at).load() * shrinking)
        for k, total in enumerate(sums, 1):
            (state + k).increase(total.value.sum())


@dataclass(frozen=True)
class SumExponentials(Reducer):
    reduction: LogSumExp = field(compare=False)
    columns: int = 0  # of V, if it is averaged

    frame = Frame(state=WIDE_MATRIX, weights=MATRIX, vectors=MATRIX, logs=MATRIX, packed=MATRIX)
    emitter = _SumExponentials

    def appetite(self, registers: Registers) -> Appetite:
        return Appetite(
            pair_nanoseconds=registers.nanoseconds(20 + 1.5 * self.columns),
            row_nanoseconds=40 + 2 * self.columns,
            streamed_numbers=1 + self.columns,
            operand_numbers=2 + self.columns,
            block_numbers=2 + self.columns,
            row_bytes=128 * (2 + self.columns),
        )

    def reduce(self, call: Call, operand: Any) -> Partial:
        n, m, r, dtype = call.shape[0], length(call.points), self.columns, call.dtype
        state = np.zeros((n, 2 + r))
        state[:, 0] = -math.inf
        logs, vectors = self.reduction.log_weights(operand, np), self.reduction.split(operand)[1]
        weights = ABSENT if logs is None else located(logs[:, None], dtype, (m, 1))
        averaged = ABSENT if vectors is None else located(vectors, dtype, (m, r))
        fields = *located(state, FLOAT64, (n, 2 + r)), *weights, *averaged
        call.run(self.frame.pack(*fields, *call.scratch(1), *call.scratch(1 + r)))
        peak, total = state[:, 0], state[:, 1]
        return np.where(np.isnan(total), total, peak), total if vectors is None else state[:, 1:]
