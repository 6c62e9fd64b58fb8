from collections.abc import Callable
from typing import Any, Self

from gramian._arrays.libraries import Array, Namespace
from gramian._core.statistics import SquaredDistance, Statistic
from gramian._kernels.families import Radial
from gramian._kernels.parameters import require_number

_CONVENTIONS = "give lengthscale=ℓ for exp(−r²/2ℓ²) or gamma=γ for exp(−γr²)"


class _Derived:
    """A field that defaults to None, and is computed from the other one unless it was given."""

    def __init__(self, compute: Callable[["RBF"], Any]) -> None:
        self._compute = compute

    def __get__(self, kernel: "RBF | None", owner: type) -> Any:
        return None if kernel is None else self._compute(kernel)


class RBF(Radial):
    """exp(−r²/2ℓ²) = exp(−γr²), with r = ‖x − y‖.

    Give exactly one of `lengthscale` and `gamma`, as a number or one per feature. Both read back.
    """

    lengthscale: Any = _Derived(lambda kernel: (2 * kernel.gamma) ** -0.5)
    gamma: Any = _Derived(lambda kernel: 0.5 / kernel.lengthscale / kernel.lengthscale)

    decreasing = _positive = True
    _log_slope = 0.5
    _per_feature = ("lengthscale", "gamma")
    _positional_hint = _CONVENTIONS

    def profile(self, r2: Array, xp: Namespace, /) -> Array:
        return xp.exp(-0.5 * r2)

    def _statistic(self) -> Statistic:
        if "gamma" in vars(self):
            return SquaredDistance((2 * self.gamma) ** 0.5)
        return super()._statistic()

    def _validate(self) -> None:
        given = [name for name in self._per_feature if vars(self)[name] is not None]
        if len(given) != 1:
            raise TypeError(
                f"RBF got {'both' if given else 'neither'} of its widths: {_CONVENTIONS}"
            )
        del vars(self)["gamma" if given == ["lengthscale"] else "lengthscale"]
        require_number(self, given[0], per_feature=True)

    def replace(self, **changes: Any) -> Self:
        if changes.keys() & self._per_feature:
            changes = {"lengthscale": None, "gamma": None, **changes}
        return super().replace(**changes)
