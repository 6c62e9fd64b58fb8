from typing import Any

from gramian._arrays.libraries import Array, Namespace
from gramian._core.monomials import Power
from gramian._core.pairs.binding import Setting
from gramian._core.pairs.tracing import bound
from gramian._core.statistics import Dot, Statistic
from gramian._kernels.base import Kernel
from gramian._kernels.families import Elementary


class Constant(Elementary):
    """The same positive `value` for every pair. `k + c` is `k + Constant(value=c)`."""

    value: Any = 1.0

    decreasing = _positive = True
    _is_constant = True
    _log_slope = 0.0
    _above_zero = ("value",)

    def profile(self, statistic: Array, xp: Namespace, /) -> Array:
        return xp.zeros_like(statistic) + self.value

    def _statistic(self) -> Statistic:
        return Dot()  # not a distance, by which topk would break the ties

    def _bound(self, setting: Setting) -> Kernel:
        """Beside a pair formula there may be no tile to take a shape from."""
        if not self._is_constant:
            return super()._bound(setting)
        binding = bound(self, lambda kernel, x, y, xp: kernel.value, setting, is_symmetric=True)
        return self._written(self, binding)

    def _power(self) -> Power | None:
        """As (0 x·y + value)¹, which keeps products with `Linear() + 1` in linear time."""
        return Power(1, 0.0, self.value) if self._is_constant else None
