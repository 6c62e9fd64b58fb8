from gramian._arrays.libraries import Array, Namespace
from gramian._core.statistics import SquaredDistance, Statistic
from gramian._kernels.distance import slope_of_root
from gramian._kernels.families import Elementary


class Energy(Elementary):
    """−‖x − y‖. It is not positive semidefinite, but `mmd2` with it is the energy distance."""

    decreasing = True
    _signed = True

    def profile(self, r2: Array, xp: Namespace, /) -> Array:
        return -xp.sqrt(r2)

    def profile_derivative(self, r2: Array, xp: Namespace, /) -> Array:
        return -slope_of_root(r2, xp)

    def _statistic(self) -> Statistic:
        return SquaredDistance()
