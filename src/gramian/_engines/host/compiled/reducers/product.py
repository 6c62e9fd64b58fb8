"""K @ V for a few columns of V, and with it Kᵀ @ U from the same values."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gramian._arrays.libraries import FLOAT64, length, rounded_up
from gramian._core.reductions import Partial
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
from gramian._engines.host.compiled.nest import Emitter, Nest, Sweep
from gramian._engines.host.compiled.reducers.base import Reducer, add_products, pack_operand
from gramian._engines.host.compiled.registers import Registers
from gramian._engines.host.schedule import Appetite

MOST_COLUMNS = 16  # beyond this a matrix product with the stored tile is faster


class _Multiply(Emitter):
    def begin_block(self, first: Value, width: Value) -> None:
        given = self.given
        pack_operand(self.nest, given.vectors, self.reducer.columns, given.packed, first, width)
        if self.reducer.both_ways:
            clear_sums(self.nest, given.column_sums, self.reducer.columns, width)

    def row(self, sweep: Sweep) -> None:
        code, given = self.code, self.given
        lanes = self.registers.lanes * (2 if self.reducer.columns < 3 else 1)
        each = range(self.reducer.columns)
        sums = [code.variable(0, self.registers.vector(lanes)) for _ in each]
        vectors = [given.packed.row(k) + sweep.offset for k in each]
        mirrors = [
            (given.column_sums.row(k) + sweep.offset, (given.row_vectors.row(sweep.row) + k).load())
            for k in each
            if self.reducer.both_ways
        ]
        with sweep.steps(0.0) as (j, values):
            add_products(sums, values, [vector + j for vector in vectors])
            for column_sums, weight in mirrors:
                (column_sums + j).increase(values * weight)
        for k, total in enumerate(sums):
            (given.totals.row(sweep.row) + k).increase(total.value.sum())

    def end_block(self, first: Value, width: Value) -> None:
        if self.reducer.both_ways:
            sums, totals = self.given.column_sums, self.given.column_totals
            with self.code.branch(totals.is_given):
                add_to_totals(self.nest, sums, self.reducer.columns, totals, first, width)


@dataclass(frozen=True)
class Multiply(Reducer):
    """A short sum in each lane, added to the row's total in float64 after each tile."""

    columns: int
    both_ways: bool = False

    frame = Frame(
        totals=WIDE_MATRIX,
        vectors=MATRIX,
        packed=MATRIX,
        row_vectors=MATRIX,
        column_sums=MATRIX,
        column_totals=WIDE_MATRIX,
    )
    emitter = _Multiply

    def appetite(self, registers: Registers) -> Appetite:
        ways = self.columns * (1 + self.both_ways)
        return Appetite(
            pair_nanoseconds=registers.nanoseconds(1.5 * ways),
            row_nanoseconds=5 + 2 * self.columns,
            streamed_numbers=ways,
            operand_numbers=ways,
            block_numbers=ways,
            sums_columns=self.both_ways,
            row_bytes=128 * self.columns,
        )

    def reduce(
        self, call: Call, operand: Any, row_operand: Any = None, mirrored: np.ndarray | None = None
    ) -> Partial:
        """Both ways, (Kᵀ @ row_operand)ᵀ is added to `mirrored` if that is given."""
        n, m, r, dtype = call.shape[0], length(call.points), self.columns, call.dtype
        totals = np.zeros((n, r))
        fields = *located(totals, FLOAT64, (n, r)), *located(operand, dtype, (m, r))
        backward: tuple[int, ...] = ABSENT * 3
        if self.both_ways:
            image = ABSENT if mirrored is None else located(mirrored, FLOAT64, (r, m))
            backward = *located(row_operand, dtype, (n, r)), *call.scratch(r), *image
        call.run(self.frame.pack(*fields, *call.scratch(r), *backward))
        return (totals,)


def clear_sums(nest: Nest, sums: Matrix, rows: Any, width: Value) -> None:
    """Those down the columns of a block."""
    code, step = nest.code, nest.registers.step
    with code.loop(0, rows) as k, code.loop(0, rounded_up(width, step), step) as j:
        (sums.row(k) + j).store(code.like(0, nest.registers.vector(step)))


def add_to_totals(
    nest: Nest, sums: Matrix, rows: Any, totals: Matrix, first: Value, width: Value
) -> None:
    code, lanes = nest.code, nest.registers.lanes
    with code.loop(0, rows) as k:
        row, row_totals = sums.row(k), totals.row(k) + first
        with code.loop(0, width & -lanes, lanes) as j:
            (row_totals + j).increase((row + j).load(lanes))
        with code.loop(width & -lanes, width) as j:
            (row_totals + j).increase((row + j).load())
