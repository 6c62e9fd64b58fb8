"""What becomes of each tile: it is stored, or reduced along its rows.

A row reduction turns a tile into a partial result, a tuple of arrays with one row per row of the
tile. Partials of neighbouring column blocks merge, left before right. Reductions are hashable and
hold no arrays: the `operand`, with one row per column of the matrix, travels beside them.
"""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

from gramian._arrays.libraries import Array, Namespace, fold_pairwise, matmul, spans
from gramian._core.formula import Formula

Partial: TypeAlias = tuple[Array, ...]

# Terms this far below a row's peak cannot matter, and exp is slow where it underflows.
_NEGLIGIBLE_LOG = -60.0
_LONGEST_RUN = 1024  # terms that can be added one after another within the promise


@dataclass(frozen=True)
class Reduction:
    def view(self, formula: Formula, statistics: Sequence[Array], xp: Namespace) -> Array:
        """The elementwise function of the statistics that this reduction works on."""
        return formula.values(statistics, xp)


@dataclass(frozen=True)
class Dense(Reduction):
    """The (n, m) matrix."""


@dataclass(frozen=True)
class Paired(Reduction):
    """k(xᵢ, yᵢ) for two sides of equal length."""


@dataclass(frozen=True)
class RowReduction(Reduction):
    masked: ClassVar[float]  # stands in the view for an entry that must not count

    def reduce(self, tile: Array, operand: Array | None, start: Array, xp: Namespace) -> Partial:
        """Reduce a tile of the view whose first column is column `start` of the matrix."""
        raise NotImplementedError

    def merge(self, left: Partial, right: Partial, xp: Namespace) -> Partial:
        raise NotImplementedError

    def finish(self, partial: Partial, formula: Formula, xp: Namespace) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class Product(RowReduction):
    """K @ operand, for an operand of shape (m, r)."""

    masked = 0.0

    def reduce(self, tile: Array, operand: Array | None, start: Array, xp: Namespace) -> Partial:
        assert operand is not None
        # NumPy adds term by term only for one row by several vectors; JAX's engine sizes its sums.
        one_row = tile.shape[0] == 1 and operand.shape[1] > 1
        if xp.__name__ == "jax.numpy" or (xp.__name__ == "numpy" and not one_row):
            return (matmul(tile, operand, xp),)
        runs = spans(tile.shape[1], _LONGEST_RUN)
        return (fold_pairwise(operator.add, (tile[:, run] @ operand[run, :] for run in runs)),)

    def merge(self, left: Partial, right: Partial, xp: Namespace) -> Partial:
        return (left[0] + right[0],)

    def finish(self, partial: Partial, formula: Formula, xp: Namespace) -> Array:
        return partial[0]


@dataclass(frozen=True)
class LogSumExp(RowReduction):
    """log Σⱼ wⱼ Kᵢⱼ, for weights of shape (m,) or None. A partial is (peak, Σ exp(log − peak))."""

    masked = -math.inf

    def view(self, formula: Formula, statistics: Sequence[Array], xp: Namespace) -> Array:
        return formula.logs(statistics, xp)

    def reduce(self, tile: Array, operand: Array | None, start: Array, xp: Namespace) -> Partial:
        if operand is not None:
            tile = tile + log_weights(operand, xp)[None, :]
        peak = xp.max(tile, axis=1)
        shifted = xp.clip(tile - _finite(peak, xp)[:, None], _NEGLIGIBLE_LOG, 1.0)
        return peak, xp.sum(xp.exp(shifted), axis=1)

    def merge(self, left: Partial, right: Partial, xp: Namespace) -> Partial:
        peak = xp.maximum(left[0], right[0])
        shift = _finite(peak, xp)
        return peak, left[1] * xp.exp(left[0] - shift) + right[1] * xp.exp(right[0] - shift)

    def finish(self, partial: Partial, formula: Formula, xp: Namespace) -> Array:
        peak, total = partial
        return peak + xp.log(xp.where(peak == -math.inf, xp.ones_like(total), total))


@dataclass(frozen=True)
class TopK(RowReduction):
    """The largest entries of each row. A partial is (scores, columns), best first."""

    count: int
    masked = -math.inf

    def view(self, formula: Formula, statistics: Sequence[Array], xp: Namespace) -> Array:
        return formula.scores(statistics, xp)

    def reduce(self, tile: Array, operand: Array | None, start: Array, xp: Namespace) -> Partial:
        order = self._best(tile, xp)
        return xp.take_along_axis(tile, order, axis=1), order + start

    def merge(self, left: Partial, right: Partial, xp: Namespace) -> Partial:
        both = [xp.concat([a, b], axis=1) for a, b in zip(left, right, strict=True)]
        order = self._best(both[0], xp)
        return tuple(xp.take_along_axis(part, order, axis=1) for part in both)

    def finish(self, partial: Partial, formula: Formula, xp: Namespace) -> tuple[Array, Array]:
        return formula.values_of_scores(partial[0], xp), partial[1]

    def _best(self, scores: Array, xp: Namespace) -> Array:
        # A stable sort keeps the lowest column first among ties.
        return xp.argsort(-scores, axis=1, stable=True)[:, : min(self.count, scores.shape[1])]


def log_weights(weights: Array, xp: Namespace) -> Array:
    unused = weights == 0
    logs = xp.log(xp.where(unused, xp.ones_like(weights), weights))
    return xp.where(unused, xp.full_like(weights, -math.inf), logs)


def _finite(peak: Array, xp: Namespace) -> Array:
    return xp.where(peak == -math.inf, xp.zeros_like(peak), peak)
