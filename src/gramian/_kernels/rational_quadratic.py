from typing import Any

from gramian._arrays.libraries import Array, Namespace
from gramian._kernels.families import Radial

_MODERATE = 1e-3, 1e20  # no capped distance overflows r²/2α, and none that matters underflows it


class RationalQuadratic(Radial):
    """(1 + r²/2αℓ²)^−α: a mixture of RBF kernels, which tends to one as α grows.

    `lengthscale` is a number or one per feature.
    """

    alpha: Any

    decreasing = _positive = _has_long_tail = True
    _log_slope = 0.5
    _above_zero = ("alpha",)

    def profile(self, r2: Array, xp: Namespace, /) -> Array:
        return xp.exp(self._exponent(r2, xp))

    def _exponent(self, r2: Array, xp: Namespace) -> Array:
        alpha = self.alpha
        if isinstance(alpha, float) and _MODERATE[0] <= alpha <= _MODERATE[1]:
            return xp.log1p(r2 * (0.5 / alpha)) * -alpha
        # Beyond these bounds the kernel no longer changes, and within them nothing overflows.
        tiny = float(xp.finfo(r2.dtype).smallest_normal)
        least, most = 1e8 * tiny, 0.25 / tiny
        alpha = (
            min(max(alpha, least), most)
            if isinstance(alpha, float)
            else xp.clip(alpha, least, most)
        )
        ratio = xp.clip(r2 * (0.5 / alpha), max=2 / tiny)
        return xp.where(ratio < 1e-20, -0.5 * r2, xp.log1p(ratio) * -alpha)  # it may underflow
