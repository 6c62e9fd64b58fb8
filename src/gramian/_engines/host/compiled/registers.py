"""How the loops fill a target's vector registers."""

import functools
from typing import NamedTuple

import numpy as np

from gramian._engines.host.compiled.ir import Module, Type
from gramian._engines.host.compiled.target import Target


class Registers(NamedTuple):
    """A statistic is summed for `rows` × `panel` pairs at once; a profile takes `step` at once."""

    element: str
    lanes: int
    rows: int
    panel: int
    step: int  # several vectors, so that their long chains of instructions overlap
    constraint: str  # a vector register as an operand of inline assembly, for `Value.in_step`

    @classmethod
    @functools.cache
    def of(cls, target: Target, dtype: np.dtype) -> "Registers":
        lanes = target.vector_bytes // dtype.itemsize
        panel = lanes * target.registers // 8
        constraint = "" if target.registers > 16 else "x"  # with more, LLVM needs no help
        return cls(Type.of(dtype).element, lanes, 6, panel, 4 * lanes, constraint)

    def module(self) -> Module:
        return Module((8 * self.itemsize * self.lanes, self.constraint))

    @property
    def itemsize(self) -> int:
        return 4 if self.element == "float" else 8

    @property
    def most_features(self) -> int:
        """Beyond this a panel outgrows the L2 cache, or two levels of sums lose digits."""
        return min(6144, (512 << 10) // (self.panel * self.itemsize))

    def nanoseconds(self, operations: float) -> float:
        """For one pair, at about three vector instructions a cycle."""
        return operations / self.lanes / 8

    def vector(self, lanes: int) -> Type:
        return Type(self.element, lanes)
