from gramian._arrays import Array, Namespace
from gramian._kernels.families import DotProduct


class Linear(DotProduct):
    """x·y."""

    def profile(self, dot: Array, xp: Namespace, /) -> Array:
        return dot
