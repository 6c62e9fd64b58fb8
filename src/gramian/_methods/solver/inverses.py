"""What a preconditioner P of A = K + ridge I offers, and the simplest one."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from gramian._arrays.libraries import Array, Namespace, namespace_of


class Preconditioner(Protocol):
    """`Diagonal`, `SparseFactor`, or `LowRank` on top of either."""

    @property
    def sources(self) -> int:
        """The columns of a root R, with RRᵀ = P."""

    @property
    def sets(self) -> np.ndarray | None:
        """Those of its sparse factor."""

    def solve(self, vectors: Array) -> Array: ...
    def log_determinant(self) -> Array: ...
    def draws(self, signs: Array) -> Array:
        """R signs."""

    def diagonal(self) -> Array:
        """Of P⁻¹."""


class Diagonal(NamedTuple):
    values: Array  # a column

    @property
    def sources(self) -> int:
        return len(self.values)

    @property
    def sets(self) -> None:
        return None

    def solve(self, vectors: Array) -> Array:
        return vectors / self.values

    def log_determinant(self) -> Array:
        xp = namespace_of(self.values)
        return xp.sum(xp.log(self.values))

    def draws(self, signs: Array) -> Array:
        return namespace_of(self.values).sqrt(self.values) * signs

    def diagonal(self) -> Array:
        return 1 / self.values[:, 0]


def jitter(diagonal: Array, xp: Namespace) -> Array:
    """The least ridge at which rounding cannot make a factorisation indefinite."""
    limits = xp.finfo(diagonal.dtype)
    return 2 * limits.eps * xp.sum(diagonal) + math.sqrt(limits.tiny)
