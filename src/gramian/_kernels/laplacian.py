from typing import Any

from gramian._arrays.libraries import Array, Namespace
from gramian._core.statistics import Manhattan, Statistic
from gramian._kernels.families import Elementary


class Laplacian(Elementary):
    """exp(−γ‖x − y‖₁). `gamma` is a number or one per feature."""

    gamma: Any

    decreasing = _positive = True
    _per_feature = ("gamma",)

    def profile(self, distance: Array, xp: Namespace, /) -> Array:
        return xp.exp(-distance)

    def _statistic(self) -> Statistic:
        return Manhattan(self.gamma)
