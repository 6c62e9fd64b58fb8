"""The interface of a reducer."""

from dataclasses import dataclass
from typing import Any, ClassVar

from gramian._core.reductions import Partial
from gramian._engines.host.compiled.call import Call
from gramian._engines.host.compiled.frames import Frame, Matrix
from gramian._engines.host.compiled.ir import Pointer, Value, Variable
from gramian._engines.host.compiled.nest import Emitter, Nest
from gramian._engines.host.compiled.registers import Registers
from gramian._engines.host.compiled.transposing import each_column
from gramian._engines.host.schedule import Appetite


@dataclass(frozen=True)
class Reducer:
    """Equal reducers share their code, so a size that is an operand must not be compared."""

    frame: ClassVar[Frame]
    emitter: ClassVar[type[Emitter]]
    uses_blas: ClassVar[bool] = False

    @property
    def code(self) -> "Reducer":
        """The reducer whose code this one runs."""
        return self

    def appetite(self, registers: Registers) -> Appetite:
        raise NotImplementedError

    def reduce(self, call: Call, operand: Any) -> Partial:
        """The partial of the call's columns, given their part of a row reduction's operand."""
        raise NotImplementedError


def add_products(sums: list[Variable], values: Value, vectors: list[Pointer]) -> None:
    """Adds `values` times each vector to its sum, which may be narrower than they are."""
    for total, vector in zip(sums, vectors, strict=True):
        lanes = total.value.type.lanes
        for start in range(0, values.type.lanes, lanes):
            total.value += values.pick(range(start, start + lanes)) * (vector + start).load(lanes)


def pack_operand(
    nest: Nest, operand: Matrix, columns: Any, packed: Matrix, first: Value, width: Value
) -> None:
    """packed[k, j] = operand[first + j, k], up to a whole step."""
    code, lanes, step = nest.code, nest.registers.lanes, nest.registers.step
    with code.loop(0, (width + (step - 1)) & -step, lanes, never_empty=True) as j:

        def keep(k: Value, column: Value) -> None:
            (packed.row(k) + j).store(column)

        each_column(code, operand, first + j, first + width - 1, (0, columns), lanes, keep)
