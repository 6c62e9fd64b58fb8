from typing import Any

from gramian._arrays.libraries import Array, Namespace, namespace_of
from gramian._core.embeddings import Circle
from gramian._core.statistics import SquaredDistance, Statistic
from gramian._kernels.families import Elementary
from gramian._kernels.parameters import inverse


class Periodic(Elementary):
    """exp(−2 Σᵢ sin²(π(xᵢ − yᵢ)/p)/ℓ²): the RBF kernel with each feature wrapped round a circle.

    `period` and `lengthscale` are each a number or one per feature.
    """

    period: Any
    lengthscale: Any = 1.0

    decreasing = _positive = True
    _log_slope = 0.5
    _per_feature = ("period", "lengthscale")

    def profile(self, r2: Array, xp: Namespace, /) -> Array:
        return xp.exp(-0.5 * r2)

    def _statistic(self) -> Statistic:
        scale = inverse(self.lengthscale)
        if getattr(scale, "ndim", 0):
            scale = namespace_of(scale).concat([scale, scale])
        return SquaredDistance(scale, Circle(self.period))
