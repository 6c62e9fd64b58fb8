from gramian._arrays.libraries import Array, Namespace
from gramian._core.monomials import Power
from gramian._kernels.polynomial import Factorable


class Linear(Factorable):
    """x·y."""

    _signed = True

    def profile(self, dot: Array, xp: Namespace, /) -> Array:
        return dot

    def _power(self) -> Power | None:
        return Power(degree=1) if type(self).profile is Linear.profile else None
