"""Any row reduction: compiled code stores a tile, and the reduction's own arithmetic takes it.

For a product with a wide V, that arithmetic is BLAS.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gramian._core.reductions import Partial, RowReduction
from gramian._engines.host.compiled.call import Call
from gramian._engines.host.compiled.reducers.base import Reducer
from gramian._engines.host.compiled.reducers.dense import Store
from gramian._engines.host.compiled.registers import Registers
from gramian._engines.host.schedule import Appetite


@dataclass(frozen=True)
class ByTiles(Reducer):
    reduction: RowReduction
    outputs: int  # numbers in a row of the operand

    uses_blas = True

    @property
    def code(self) -> Store:
        return Store()

    def appetite(self, registers: Registers) -> Appetite:
        return Appetite(
            pair_nanoseconds=registers.nanoseconds(8 + 1.5 * self.outputs),
            row_bytes=16 * registers.itemsize * self.outputs,
            tile_entries=1 << 19,
            entry_bytes=3 * registers.itemsize,
        )

    def reduce(self, call: Call, operand: Any) -> Partial:
        tile = np.empty(call.shape, call.dtype)
        Store.store(call, tile, masked=self.reduction.masked)
        return self.reduction.reduce(tile, operand, call.columns.start, np)
