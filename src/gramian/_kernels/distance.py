from typing import Any, Unpack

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


class Euclidean(SquaredEuclidean):
    """‖x − y‖."""

    def profile(self, r2: Array, xp: Namespace, /) -> Array:
        return xp.sqrt(r2)

    def profile_derivative(self, r2: Array, xp: Namespace, /) -> Array:
        return slope_of_root(r2, xp)


def slope_of_root(r2: Array, xp: Namespace) -> Array:
    at_zero = r2 == 0  # a cusp, where the slope counts as 0
    root = xp.sqrt(xp.where(at_zero, xp.ones_like(r2), r2))
    return xp.where(at_zero, xp.zeros_like(r2), 0.5 / root)


def sqdist(X: Any, Y: Any = None, **options: Unpack[DenseOptions]) -> Array:
    """Squared Euclidean distances between the rows of X and Y, with the options of `k(X, Y)`."""
    return SquaredEuclidean()(X, Y, **options)
