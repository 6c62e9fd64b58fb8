from typing import Any

from gramian._arrays.libraries import Array, Namespace
from gramian._kernels.families import Radial
from gramian._kernels.parameters import require_number


class RationalQuadratic(Radial):
    """(1 + r²/2αℓ²)^−α: a mixture of RBF kernels, which tends to one as α grows.

    `lengthscale` is a number or one per feature.
    """

    alpha: Any

    decreasing = True
    _log_slope = 0.5

    def profile(self, r2: Array, xp: Namespace, /) -> Array:
        return xp.exp(self.log_profile(r2, xp))

    def log_profile(self, r2: Array, xp: Namespace, /) -> Array:
        return xp.log1p(r2 * (0.5 / self.alpha)) * -self.alpha

    def _validate(self) -> None:
        super()._validate()
        require_number(self, "alpha")
