from typing import Any

from gramian._arrays import Array, Namespace
from gramian._kernels.families import DotProduct
from gramian._kernels.parameters import require_number, whole_number


class Polynomial(DotProduct):
    """(γ x·y + c)^degree, for a whole degree, with c = `coef0`."""

    degree: int
    gamma: Any = 1.0
    coef0: Any = 1.0

    def profile(self, dot: Array, xp: Namespace, /) -> Array:
        # Repeated squaring: faster than a general power, which fused GPU kernels also lack.
        power = base = dot * self.gamma + self.coef0
        for bit in f"{self.degree:b}"[1:]:
            power = power * power * base if bit == "1" else power * power
        return power

    def _validate(self) -> None:
        vars(self)["degree"] = whole_number(self.degree, "Polynomial's degree", least=1)
        require_number(self, "gamma")
        require_number(self, "coef0", positive=False)
