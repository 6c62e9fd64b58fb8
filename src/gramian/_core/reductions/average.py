import math
from dataclasses import dataclass

from gramian._arrays.inputs import require_finite
from gramian._arrays.libraries import Array, Namespace, device_of
from gramian._core.formula import Formula
from gramian._core.reductions.base import Multiply, Part, Partial
from gramian._core.reductions.logsumexp import NEGLIGIBLE_LOG, LogSumExp
from gramian._core.reductions.product import multiply


@dataclass(frozen=True)
class Average(LogSumExp):
    """Σⱼ wⱼ Kᵢⱼ Vⱼ / Σⱼ wⱼ Kᵢⱼ. A partial is (peak, Σ exp(log − peak) [1, V]).

    The operand is V, after a first column of weights if `weighted`.
    """

    weighted: bool = False

    is_sum = True

    def parts(self, vectors: int) -> tuple[Part, ...]:
        return Part((), -math.inf), Part((vectors + 1 - self.weighted,), 0)

    def split(self, operand: Array | None) -> tuple[Array | None, Array | None]:
        assert operand is not None
        return (operand[:, 0], operand[:, 1:]) if self.weighted else (None, operand)

    def summed(self, operand: Array | None, xp: Namespace) -> Array:
        """[1, V]"""
        vectors: Array = self.split(operand)[1]
        ones = xp.ones((vectors.shape[0], 1), dtype=vectors.dtype, device=device_of(vectors))
        return xp.concat([ones, vectors], axis=1)

    def reduce(
        self,
        tile: Array,
        operand: Array | None,
        start: Array,
        xp: Namespace,
        multiply: Multiply = multiply,
    ) -> Partial:
        peak, shifted = self.below_peak(tile, operand, xp)
        # Exactly 0, so that nothing of a column without weight gets through, however large.
        shares = xp.where(shifted == NEGLIGIBLE_LOG, xp.zeros_like(shifted), xp.exp(shifted))
        return peak, multiply(shares, self.summed(operand, xp), xp)

    def finish(self, partial: Partial, formula: Formula, xp: Namespace) -> Array:
        unweighted = partial[0][:, None] == -math.inf
        total = partial[1][:, :1]
        sums = partial[1][:, 1:]
        means = sums / xp.where(unweighted, xp.ones_like(total), total)
        return xp.where(unweighted, xp.full_like(means, math.nan), means)

    def summand(
        self, tile: Array, operand: Array | None, fixed: Partial, xp: Namespace, multiply: Multiply
    ) -> Array:
        return multiply(self.shares(tile, operand, fixed[0], xp), self.summed(operand, xp), xp)

    def pulled(self, partial: Partial, cotangent: Array, xp: Namespace) -> Array:
        total, sums = partial[1][:, :1], partial[1][:, 1:]
        by_sums = cotangent / total
        return xp.concat([-xp.sum(by_sums * sums, axis=1, keepdims=True) / total, by_sums], axis=1)

    def check(self, operand: Array, first_row: int = 0) -> None:
        weights, vectors = self.split(operand)
        require_finite(vectors, "V", first_row)
        if weights is not None:
            super().check(weights, first_row)

    def floors(self, partial: Partial, formula: Formula, xp: Namespace) -> Array:
        return super().finish((partial[0], partial[1][:, 0]), formula, xp)[:, None]
