from typing import Any

from gramian._arrays.libraries import Array, Namespace
from gramian._kernels.families import DotProduct


class Sigmoid(DotProduct):
    """tanh(γ x·y + c), with c = `coef0`. It is not positive semidefinite in general."""

    gamma: Any
    coef0: Any = 1.0

    _signed = True
    _above_zero, _any_sign = ("gamma",), ("coef0",)

    def profile(self, dot: Array, xp: Namespace, /) -> Array:
        return xp.tanh(dot * self.gamma + self.coef0)
