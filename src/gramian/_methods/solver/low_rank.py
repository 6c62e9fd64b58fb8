"""P = FᵀF + B, with F from some pivots' rows of K, and B a preconditioner of what they leave."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gramian._arrays.libraries import Array, Namespace, matmul, namespace_of, spans
from gramian._features.factors import block_size
from gramian._methods.solver.inverses import Diagonal, Preconditioner, jitter

# K's residual has its trace spread over many eigenvalues, so each is by then near the ridge.
TRACE_PER_RIDGE = 30


class LowRank(NamedTuple):
    factor: Array  # F
    base: Preconditioner
    whiten: Array  # lower triangular, with whitenᵀ whiten = (F B⁻¹Fᵀ + I)⁻¹
    pivots: Array

    @property
    def sources(self) -> int:
        return self.base.sources + len(self.factor)

    @property
    def sets(self) -> np.ndarray | None:
        return self.base.sets

    def solve(self, vectors: Array) -> Array:
        """By Woodbury's identity."""
        xp = namespace_of(self.factor)
        weights = matmul(self.whiten, matmul(self.factor, self.base.solve(vectors), xp), xp)
        weights = matmul(weights.T, self.whiten, xp)
        return self.base.solve(vectors - matmul(weights, self.factor, xp).T)

    def log_determinant(self) -> Array:
        xp = namespace_of(self.factor)
        return self.base.log_determinant() - 2 * xp.sum(xp.log(xp.linalg.diagonal(self.whiten)))

    def draws(self, signs: Array) -> Array:
        own, rest = signs[self.base.sources :], signs[: self.base.sources]
        return self.base.draws(rest) + matmul(own.T, self.factor, namespace_of(signs)).T

    def diagonal(self) -> Array:
        xp = namespace_of(self.factor)
        return self.base.diagonal() - sum(xp.sum(part**2, axis=1) for part in self.corrections())

    def corrections(self) -> Iterator[Array]:
        """Some columns at a time, of the C for which P⁻¹ = B⁻¹ − CCᵀ."""
        xp, rank = namespace_of(self.factor), len(self.factor)
        for rows in spans(rank, block_size(rank)):
            whitened = matmul(self.whiten[rows, : rows.stop], self.factor[: rows.stop], xp)
            yield self.base.solve(whitened.T)


def nugget(factor: Array, residual: Array, ridge: Array, xp: Namespace) -> Diagonal:
    """The base that is only the ridge, unless that is tiny. `residual` is K − FᵀF's diagonal."""
    captured = xp.einsum("ij,ij->j", factor, factor)
    return Diagonal(xp.maximum(ridge, xp.maximum(xp.mean(residual), jitter(captured, xp)))[:, None])
