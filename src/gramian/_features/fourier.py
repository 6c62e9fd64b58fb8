"""Random Fourier features (Rahimi and Recht, 2007)."""

import functools
import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from gramian._arrays.libraries import FLOAT64, Array, matmul
from gramian._arrays.memory import require_memory
from gramian._arrays.placement import Workspace
from gramian._arrays.points import as_points
from gramian._engines.route import leader
from gramian._features.arguments import require_kernel
from gramian._kernels.base import Kernel, Multiple
from gramian._kernels.laplacian import Laplacian
from gramian._kernels.matern import Matern
from gramian._kernels.parameters import whole_number
from gramian._kernels.rbf import RBF
from gramian._matrix.checks import check_parameters

_REMEDY = "Lower n_features, or map the rows in batches."


@dataclass(frozen=True)
class RandomFourier:
    """φ(x) = √(2/D) (cos Wx, sin Wx), with W drawn from the kernel's spectrum and D `n_features`.

    φ(x)·φ(y) is an unbiased estimate of k(x, y), with an error that falls as 1/√D. The kernel is
    RBF, Matern or Laplacian, or a multiple of one. The same seed always gives the same W.
    """

    kernel: Kernel
    n_features: int = 2048
    _: KW_ONLY
    seed: int = 0

    def __post_init__(self) -> None:
        require_kernel(self.kernel)
        _spectrum(self.kernel)
        vars(self)["n_features"] = whole_number(self.n_features, "n_features", least=1)
        vars(self)["seed"] = whole_number(self.seed, "seed", least=0)

    def __call__(self, X: Any) -> Array:
        """The (n, n_features) features of the rows of X."""
        points = as_points(X, "X", vector_is_point=False)[0]._array
        space = Workspace.of(leader(self.kernel, [points]), [points])
        check_parameters(self.kernel, {"X": points}, space.dtype)
        if space.library != "dask":  # before the frequencies are drawn, which may take long
            require_memory((points.shape[0], self.n_features), space.dtype, _REMEDY)
        term, tails, variance = _spectrum(self.kernel)
        xp, (pairs, unpaired) = space.xp, divmod(self.n_features, 2)
        # The host takes phases in float64, which spares float32 data far from the origin.
        wide = Workspace(None, FLOAT64) if space.on_host else space
        with space.scope():
            draws = wide.array(_draw(points.shape[1], pairs + unpaired, *tails, self.seed))
            frequencies = (draws * wide.parameter(term._statistic().scale)).T
            height = (space.parameter(variance) * (2 / self.n_features)) ** 0.5

        def transform(block: Array) -> Array:
            phases = matmul(block, frequencies, xp)
            if wide.dtype != space.dtype:
                phases = space.array(phases - 2 * math.pi * np.rint(phases / (2 * math.pi)))
            waves = [xp.cos(phases[:, :pairs]), xp.sin(phases[:, :pairs])]
            if unpaired:  # the cross term this adds has mean zero, as the spectrum is symmetric
                waves.append(xp.sin(phases[:, pairs:] + math.pi / 4))
            return xp.concat(waves, axis=1) * height

        return space.map_rows(transform, points, self.n_features, _REMEDY)


def _spectrum(kernel: Kernel) -> tuple[Any, tuple[float, bool], Any]:
    """The elementary kernel, the Student's t that is its spectrum, and the factor in front."""
    if isinstance(kernel, Multiple):
        term, tails, variance = _spectrum(kernel.kernel)
        return term, tails, variance * kernel.factor
    profile = getattr(type(kernel), "profile", None)
    if profile is RBF.profile:
        return kernel, (math.inf, False), 1.0
    if profile is Matern.profile:
        return kernel, (2 * vars(kernel)["nu"], False), 1.0
    if profile is Laplacian.profile:
        return kernel, (1.0, True), 1.0
    raise TypeError(
        f"RandomFourier needs RBF, Matern or Laplacian, or a multiple of one, got {kernel!r}; "
        "gramian.Nystroem takes any positive semidefinite kernel"
    )


@functools.lru_cache(maxsize=2)
def _draw(features: int, count: int, freedom: float, separable: bool, seed: int) -> np.ndarray:
    """(count, features) frequencies at unit lengthscale."""
    require_memory((count, features), FLOAT64, f"Those are the frequencies. {_REMEDY}")
    # NumPy freezes this generator's stream, so a pickled map means the same after an upgrade.
    random = np.random.RandomState(np.random.MT19937(seed))
    draws = random.standard_normal((count, features))
    if freedom < math.inf:
        draws /= np.sqrt(random.chisquare(freedom, (count, features if separable else 1)) / freedom)
    draws.flags.writeable = False
    return draws
