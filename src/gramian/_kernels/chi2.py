from typing import Any

from gramian._arrays.libraries import Array, Namespace
from gramian._core.statistics import ChiSquared, Statistic
from gramian._kernels.families import Elementary


class Chi2(Elementary):
    """exp(−γ Σᵢ (xᵢ − yᵢ)²/(xᵢ + yᵢ)), for data that is not negative."""

    gamma: Any = 1.0

    decreasing = _positive = True
    _above_zero = ("gamma",)

    def profile(self, chi2: Array, xp: Namespace, /) -> Array:
        return xp.exp(chi2 * -self.gamma)

    def _statistic(self) -> Statistic:
        return ChiSquared()


class AdditiveChi2(Elementary):
    """−Σᵢ (xᵢ − yᵢ)²/(xᵢ + yᵢ), for data that is not negative."""

    decreasing = True
    _signed = _has_long_tail = True

    def profile(self, chi2: Array, xp: Namespace, /) -> Array:
        return -chi2

    def _statistic(self) -> Statistic:
        return ChiSquared()
