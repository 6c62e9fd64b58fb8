import operator
from dataclasses import dataclass

import numpy as np

from gramian._arrays.inputs import require_finite
from gramian._arrays.libraries import Array, Namespace, fold_pairwise, matmul, spans
from gramian._arrays.summation import is_openblas
from gramian._core.formula import Formula
from gramian._core.reductions.base import Multiply, Part, Partial, RowReduction
from gramian._core.reductions.logsumexp import log_of
from gramian._core.stack import by_member

_LONGEST_RUN = 1024  # terms that can be added one after another within the promise


def multiply(tile: Array, vectors: Array, xp: Namespace) -> Array:
    """For the tile of a stack, `vectors` has each member's rows in turn."""
    if vectors.shape[0] == tile.shape[1]:
        return _multiply(tile, vectors, xp)
    members, shape = vectors.shape[0] // tile.shape[1], (tile.shape[0], vectors.shape[1])
    tiles, vectors = (by_member(array, members, xp) for array in (tile, vectors))
    return xp.reshape(_multiply(tiles, vectors, xp), shape)


def _multiply(tile: Array, vectors: Array, xp: Namespace) -> Array:
    # OpenBLAS adds term by term only for one row by several vectors; JAX's engine sizes its sums.
    one_row = tile.shape[-2] == 1 and vectors.shape[-1] > 1
    if xp.__name__ == "jax.numpy" or (xp.__name__ == "numpy" and not one_row and is_openblas()):
        return matmul(tile, vectors, xp)
    runs = spans(tile.shape[-1], _LONGEST_RUN)
    parts = (matmul(tile[..., run], vectors[..., run, :], xp) for run in runs)
    return fold_pairwise(operator.add, parts)


@dataclass(frozen=True)
class Product(RowReduction):
    """K @ operand, for an operand of shape (m, r)."""

    masked = 0.0
    may_drop = underflows = is_sum = True

    def allowance(self, formula: Formula) -> tuple[float, float]:
        # −log k is concave in r² for mixtures of Gaussians, so r² |d log k| ≤ |log k|.
        return 5, 5

    def parts(self, vectors: int) -> tuple[Part, ...]:
        return (Part((vectors,), 0),)

    def reduce(self, tile: Array, operand: Array | None, start: Array, xp: Namespace) -> Partial:
        return (multiply(tile, operand, xp),)

    def merge(self, a: Partial, b: Partial, xp: Namespace) -> Partial:
        return (a[0] + b[0],)

    def finish(self, partial: Partial, formula: Formula, xp: Namespace) -> Array:
        return partial[0]

    def summand(
        self, tile: Array, operand: Array | None, fixed: Partial, xp: Namespace, multiply: Multiply
    ) -> Array:
        return multiply(tile, operand, xp)

    def check(self, operand: Array, first_row: int = 0) -> None:
        require_finite(operand, "V", first_row)

    def floors(self, partial: Partial, formula: Formula, xp: Namespace) -> Array:
        return log_of(xp.minimum(partial[0], np.finfo(partial[0].dtype).max), xp)

    def log_masses(self, operand: Array | None, xp: Namespace) -> Array:
        return log_of(xp.abs(operand), xp)

    def without_cancelling(self, operand: Array | None, xp: Namespace) -> Array:
        return xp.abs(operand)
