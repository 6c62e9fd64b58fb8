import math
import numbers

from gramian._arrays.libraries import Array, Namespace
from gramian._kernels.bessel import bessel
from gramian._kernels.families import Radial

_CLOSED_FORMS = 0.5, 1.5, 2.5, math.inf
_LARGEST_NU = 1e6


class Matern(Radial):
    """2 (s/2)^ν K_ν(s)/Γ(ν), with s = √(2ν) r/ℓ and K_ν the modified Bessel function.

    `nu` is any positive number up to 10⁶, or inf for the RBF kernel. The fastest are 0.5, 1.5 and
    2.5, which give exp(−s) times 1, 1 + s and 1 + s + s²/3. `lengthscale` is a number or one per
    feature.
    """

    nu: float

    decreasing = True
    _static = frozenset({"nu"})

    def profile(self, r2: Array, xp: Namespace, /) -> Array:
        if self.nu not in _CLOSED_FORMS:
            return bessel(self.nu, self.nu / 2, self.nu, xp.finfo(r2.dtype).bits).values(r2, xp)
        if self.nu == math.inf:
            return xp.exp(-0.5 * r2)
        s = xp.sqrt(2 * self.nu * r2)
        return xp.exp(-s) if self.nu == 0.5 else self._polynomial(s) * xp.exp(-s)

    def log_profile(self, r2: Array, xp: Namespace, /) -> Array:
        if self.nu not in _CLOSED_FORMS:
            return bessel(self.nu, self.nu / 2, self.nu, xp.finfo(r2.dtype).bits).logs(r2, xp)
        if self.nu == math.inf:
            return -0.5 * r2
        s = xp.sqrt(2 * self.nu * r2)
        return -s if self.nu == 0.5 else xp.log(self._polynomial(s)) - s

    def profile_derivative(self, r2: Array, xp: Namespace, /) -> Array:
        if self.nu == math.inf:
            return -0.5 * xp.exp(-0.5 * r2)
        # Zero is kept out of roots and logs, so that this can be differentiated in turn.
        nu, at_zero = self.nu, r2 == 0
        slopes = self._slopes(xp.where(at_zero, xp.ones_like(r2), r2), xp)
        if nu <= 1:
            return xp.where(at_zero, 0.0, slopes)
        bend = nu / (2 * (nu - 2)) if nu > 2 else 0.0
        return xp.where(at_zero, self._log_slope * (bend * r2 - 1), slopes)

    def _slopes(self, r2: Array, xp: Namespace) -> Array:
        """Away from zero. They come from K of order ν − 1, which is that of order 1 − ν."""
        nu, bits = self.nu, xp.finfo(r2.dtype).bits
        if nu in _CLOSED_FORMS:
            s = xp.sqrt(2 * nu * r2)
            return xp.exp(-s) * (-0.5 / s if nu == 0.5 else -1.5 if nu == 1.5 else (1 + s) / -1.2)
        if nu >= 1:
            return -bessel(nu - 1, nu / 2, nu / 2, bits).values(r2, xp)
        scale = (nu / 2) ** nu * math.gamma(2 - nu) * nu / math.gamma(1 + nu)
        return -bessel(1 - nu, nu / 2, scale, bits).values(r2, xp) * xp.exp((nu - 1) * xp.log(r2))

    def _polynomial(self, s: Array) -> Array:
        return 1 + s if self.nu == 1.5 else 1 + s * (1 + s * (1 / 3))

    @property
    def _log_slope(self) -> float:
        return 0.5 / (1 - 1 / self.nu) if self.nu > 1 else math.inf

    @property
    def _is_steep(self) -> bool:
        return self.nu < 0.2

    def _validate(self) -> None:
        super()._validate()
        nu = self.nu
        if not isinstance(nu, numbers.Real) or not (0 < float(nu) <= _LARGEST_NU or nu == math.inf):
            raise ValueError(
                f"Matern's nu must be one positive number of at most 1e6, or inf for the limit "
                f"beyond that, got {nu!r}; it has no gradient, so it cannot be an array"
            )
        vars(self)["nu"] = float(nu)
