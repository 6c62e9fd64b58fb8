import math
from collections.abc import Sequence
from dataclasses import dataclass

from gramian._arrays.inputs import require_finite, require_nonnegative, require_not_above_finite
from gramian._arrays.libraries import Array, Namespace, device_of, frozen
from gramian._core.formula import Formula
from gramian._core.reductions.base import Multiply, Part, Partial, RowReduction
from gramian._core.stack import by_column

# Terms this far below a row's peak cannot matter, and exp is slow where it underflows.
NEGLIGIBLE_LOG = -60.0


def log_of(weights: Array, xp: Namespace) -> Array:
    """The log, with no warning and no infinite slope at 0."""
    unused = weights == 0
    logs = xp.log(xp.where(unused, xp.ones_like(weights), weights))
    return xp.where(unused, xp.full_like(weights, -math.inf), logs)


def finite(peak: Array, xp: Namespace) -> Array:
    return xp.where(peak == -math.inf, xp.zeros_like(peak), peak)


@dataclass(frozen=True)
class LogSumExp(RowReduction):
    """log Σⱼ wⱼ Kᵢⱼ. A partial is (peak, Σ exp(log − peak)).

    The operand is None or has shape (m,): the weights, or their logs if `logarithmic`.
    """

    logarithmic: bool = False

    masked = -math.inf
    may_drop = is_sum = True

    def view(self, formula: Formula, statistics: Sequence[Array], xp: Namespace) -> Array:
        return formula.logs(statistics, xp)

    def allowance(self, formula: Formula) -> tuple[float, float]:
        return 5, 0.8 * math.e

    def parts(self, vectors: int) -> tuple[Part, ...]:
        return Part((), -math.inf), Part((), 0)

    def split(self, operand: Array | None) -> tuple[Array | None, Array | None]:
        """The weights as they were given, and the vectors that are summed besides."""
        return operand, None

    def log_weights(self, operand: Array | None, xp: Namespace) -> Array | None:
        weights = self.split(operand)[0]
        return weights if weights is None or self.logarithmic else log_of(weights, xp)

    def below_peak(self, tile: Array, operand: Array | None, xp: Namespace) -> Partial:
        """Each row's peak, and its weighted logs less that."""
        logs = self.log_weights(operand, xp)
        tile = tile if logs is None else tile + by_column(logs, tile, xp)
        peak = xp.max(tile, axis=1)
        return peak, xp.clip(tile - finite(peak, xp)[:, None], NEGLIGIBLE_LOG, 1.0)

    def reduce(self, tile: Array, operand: Array | None, start: Array, xp: Namespace) -> Partial:
        peak, shifted = self.below_peak(tile, operand, xp)
        return peak, xp.sum(xp.exp(shifted), axis=1)

    def merge(self, a: Partial, b: Partial, xp: Namespace) -> Partial:
        peak = xp.maximum(a[0], b[0])
        shift, each = finite(peak, xp), (..., None)[: a[1].ndim]
        return peak, a[1] * xp.exp(a[0] - shift)[each] + b[1] * xp.exp(b[0] - shift)[each]

    def finish(self, partial: Partial, formula: Formula, xp: Namespace) -> Array:
        peak, total = partial
        return peak + xp.log(xp.where(peak == -math.inf, xp.ones_like(total), total))

    def shares(self, tile: Array, operand: Array | None, peak: Array, xp: Namespace) -> Array:
        """w exp(log − peak), which is linear in w also where that is 0."""
        weights, peak = self.split(operand)[0], finite(peak, xp)[:, None]
        if weights is None or self.logarithmic:
            return xp.exp((tile if weights is None else tile + by_column(weights, tile, xp)) - peak)
        usual = xp.where(weights == 0, xp.ones_like(weights), frozen(weights))
        logs = tile + by_column(xp.log(usual), tile, xp) - peak
        # Only a term without weight can lie far above the peak.
        largest = math.log(xp.finfo(tile.dtype).max) - 1
        logs = xp.where(logs > largest, xp.full_like(logs, largest), logs)
        return xp.exp(logs) * by_column(weights / usual, tile, xp)

    def summand(
        self, tile: Array, operand: Array | None, fixed: Partial, xp: Namespace, multiply: Multiply
    ) -> Array:
        ones = xp.ones((tile.shape[1], 1), dtype=tile.dtype, device=device_of(tile))
        return multiply(self.shares(tile, operand, fixed[0], xp), ones, xp)[:, 0]

    def pulled(self, partial: Partial, cotangent: Array, xp: Namespace) -> Array:
        """The cotangent of the sums, as (rows, sums), for an engine that derives nothing itself."""
        return (cotangent / partial[1])[:, None]

    def check(self, operand: Array, first_row: int = 0) -> None:
        if self.logarithmic:
            require_not_above_finite(operand, "log_weights", first_row)
        else:
            require_finite(operand, "weights", first_row)
            require_nonnegative(operand, "weights", "use K @ weights for signed ones", first_row)

    def floors(self, partial: Partial, formula: Formula, xp: Namespace) -> Array:
        return self.finish(partial, formula, xp)[:, None]

    def log_masses(self, operand: Array | None, xp: Namespace) -> Array | None:
        logs = self.log_weights(operand, xp)
        return None if logs is None else logs[:, None]
