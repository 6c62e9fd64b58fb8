import math
import numbers

from gramian._arrays.libraries import Array, Namespace
from gramian._kernels.families import Radial

_LOG_SLOPES = {0.5: math.inf, 1.5: 1.5, 2.5: 5 / 6, math.inf: 0.5}


class Matern(Radial):
    """p(s) exp(−s), with s = √(2ν) r/ℓ and p = 1, 1 + s or 1 + s + s²/3 for ν = 0.5, 1.5 or 2.5.

    ν = inf is the RBF kernel. `lengthscale` is a number or one per feature.
    """

    nu: float

    decreasing = True
    _static = frozenset({"nu"})

    def profile(self, r2: Array, xp: Namespace, /) -> Array:
        if self.nu == math.inf:
            return xp.exp(-0.5 * r2)
        s = xp.sqrt(2 * self.nu * r2)
        return xp.exp(-s) if self.nu == 0.5 else self._polynomial(s) * xp.exp(-s)

    def log_profile(self, r2: Array, xp: Namespace, /) -> Array:
        if self.nu == math.inf:
            return -0.5 * r2
        s = xp.sqrt(2 * self.nu * r2)
        return -s if self.nu == 0.5 else xp.log(self._polynomial(s)) - s

    def profile_derivative(self, r2: Array, xp: Namespace, /) -> Array:
        if self.nu == math.inf:
            return -0.5 * xp.exp(-0.5 * r2)
        # The root is kept away from zero so that this can be differentiated in turn.
        at_zero, zero = r2 == 0, xp.zeros_like(r2)
        root = xp.sqrt(2 * self.nu * xp.where(at_zero, xp.ones_like(r2), r2))
        if self.nu == 0.5:
            return xp.where(at_zero, zero, -0.5 * xp.exp(-root) / root)
        if self.nu == 1.5:
            return -1.5 * xp.exp(-xp.where(at_zero, zero, root))
        return (-5 / 6) * xp.where(at_zero, 1 - 2.5 * r2, (1 + root) * xp.exp(-root))

    def _polynomial(self, s: Array) -> Array:
        return 1 + s if self.nu == 1.5 else 1 + s * (1 + s * (1 / 3))

    @property
    def _log_slope(self) -> float:
        return _LOG_SLOPES[self.nu]

    def _validate(self) -> None:
        super()._validate()
        if not isinstance(self.nu, numbers.Real) or self.nu not in _LOG_SLOPES:
            raise ValueError(f"Matern's nu must be 0.5, 1.5, 2.5 or inf, got {self.nu!r}")
        vars(self)["nu"] = float(self.nu)
