import math
from typing import Any, ClassVar, Self, Unpack

from gramian._arrays.libraries import Array, Namespace
from gramian._core.options import DenseOptions
from gramian._core.statistics import SquaredDistance, Statistic
from gramian._kernels.families import Elementary


class SquaredEuclidean(Elementary):
    """‖x − y‖², run as a kernel but held to a relative tolerance."""

    _is_distance = True

    def profile(self, r2: Array, xp: Namespace, /) -> Array:
        return r2

    def _statistic(self) -> Statistic:
        return SquaredDistance()


class Length(Elementary):
    """`_sign` × ‖x − y‖. Its square may be taken in any `_unit`, which keeps that in range."""

    _sign: ClassVar[float] = 1.0
    _unit: ClassVar[Any] = 1.0  # unless an instance has its own
    _is_length = _has_long_tail = True

    def profile(self, r2: Array, xp: Namespace, /) -> Array:
        return xp.sqrt(r2) * (self._sign * self._unit)

    def _statistic(self) -> Statistic:
        return SquaredDistance(1 / self._unit)

    def _in_units(self, unit: Any) -> Self:
        return self._changed({"_unit": unit})


class Euclidean(Length):
    """‖x − y‖, held to a relative tolerance."""

    _is_distance = True


class Nearness(Euclidean):
    """−‖x − y‖, likewise."""

    _sign = -1.0
    decreasing = _signed = _is_length = True

    def profile(self, r2: Array, xp: Namespace, /) -> Array:
        # Squares that overflow were capped, and must not pass for distances.
        is_capped = r2 > float(xp.finfo(r2.dtype).max) * (1 - 1e-6)
        return xp.where(is_capped, -math.inf, Length.profile(self, r2, xp))


def sqdist(X: Any, Y: Any = None, **options: Unpack[DenseOptions]) -> Array:
    """Squared Euclidean distances between the rows of X and Y, with the options of `k(X, Y)`."""
    return SquaredEuclidean()(X, Y, **options)
