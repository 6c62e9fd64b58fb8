from gramian._arrays import Array, Namespace
from gramian._kernels.polynomial import Factorable
from gramian._monomials import Power


class Linear(Factorable):
    """x·y."""

    _signed = True

    def profile(self, dot: Array, xp: Namespace, /) -> Array:
        return dot

    def _power(self) -> Power | None:
        return Power(degree=1) if type(self).profile is Linear.profile else None
