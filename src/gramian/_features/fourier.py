"""Random Fourier features (Rahimi and Recht, 2007)."""

import functools
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from gramian._arrays import integers
from gramian._arrays.libraries import FLOAT64, Array, frozen, join, known, matmul
from gramian._arrays.magnitudes import about_largest, largest_of
from gramian._arrays.memory import require_memory
from gramian._arrays.placement import Workspace
from gramian._arrays.points import as_points
from gramian._arrays.tensors import uncompiled
from gramian._core.job import leader
from gramian._kernels.base import Kernel, Multiple, Quotient, Restricted, Sum, require_kernel
from gramian._kernels.laplacian import Laplacian
from gramian._kernels.matern import Matern
from gramian._kernels.parameters import whole_number
from gramian._kernels.rbf import RBF
from gramian._matrix.checks import check_parameters, for_columns

_REMEDY = "Lower n_features, or map the rows in batches."
_LARGEST_PHASE = 1e12  # which rounds by 1e-4, far below the error of the features themselves


@dataclass(frozen=True)
class RandomFourier:
    """φ(x) = √(2/D) (cos Wx, sin Wx), with W drawn from the kernel's spectrum and D `n_features`.

    φ(x)·φ(y) is an unbiased estimate of k(x, y), with an error that falls as 1/√D. The kernel is
    RBF, Matern or Laplacian, or multiples and sums of them, whose terms share the features equally.
    The same seed always gives the same W.
    """

    kernel: Kernel
    n_features: int = 2048
    _: KW_ONLY
    seed: int = 0

    @uncompiled
    def __post_init__(self) -> None:
        require_kernel(self.kernel)
        terms = len(_spectra(self.kernel))  # each needs a feature
        vars(self)["n_features"] = whole_number(self.n_features, "n_features", least=terms)
        vars(self)["seed"] = whole_number(self.seed, "seed", least=0)

    @uncompiled
    def __call__(self, X: Any) -> Array:
        """The (n, n_features) features of the rows of X."""
        side = as_points(X, "X", vector_is_point=False)[0]
        kernel, points = for_columns(self.kernel, side), side._array
        lead = leader(kernel, [points])
        home = Workspace.of(lead, [points])
        space = home.holding(points)
        check_parameters(kernel, {"X": points}, space.dtype)
        if space.library != "dask":  # before the frequencies are drawn, which may take long
            _require_phases(kernel, points)
            require_memory((points.shape[0], self.n_features), space.dtype, _REMEDY)
        elif integers.may_outgrow(points, FLOAT64):
            points = points.map_blocks(functools.partial(_require_phases, kernel), meta=points)
        spectra, uses, xp = _spectra(kernel), kernel._uses(), space.xp
        # Equal shares, since the factors may be traced.
        share, spare = divmod(self.n_features, len(spectra))
        counts = [share + (index < spare) for index in range(len(spectra))]
        shapes = tuple(
            ((count + 1) // 2, len(use.features(points.shape[1])), *spectrum.tails)
            for count, use, spectrum in zip(counts, uses, spectra, strict=True)
        )
        draws = _draw(shapes, self.seed)
        with home.scope():
            projections = [
                _projection(own, use.statistic.scale, lead, home.dtype)
                for own, use in zip(draws, uses, strict=True)
            ]
            heights = [
                (spectrum.variance * (2 / count)) ** 0.5
                for spectrum, count in zip(
                    _spectra(kernel._map(home.parameter)), counts, strict=True
                )
            ]

        def of_term(block: Array, index: int) -> Array:
            pairs, unpaired = divmod(counts[index], 2)
            phases = projections[index](uses[index].statistic.embed(block, xp))
            waves = [xp.cos(phases[:, :pairs]), xp.sin(phases[:, :pairs])]
            if unpaired:  # the cross term this adds has mean zero, as the spectrum is symmetric
                waves.append(xp.sin(phases[:, pairs:] + math.pi / 4))
            return xp.concat(waves, axis=1) * heights[index]

        def transform(block: Array) -> Array:
            return join([of_term(block, index) for index in range(len(uses))], 1, xp)

        with space.scope():
            return home.cast(space.map_rows(transform, points, self.n_features, _REMEDY))


def _require_phases(kernel: Kernel, points: Array) -> Array:
    """One map serves every call, so it can take no origin off the points."""
    if integers.outgrows(points, FLOAT64):
        scales = (largest_of(frozen(use.statistic.scale), FLOAT64) for use in kernel._uses())
        if any(known(about_largest(points) * scale > _LARGEST_PHASE) for scale in scales):
            raise ValueError(
                f"X has integers beyond 2⁵³, whose phases under {kernel!r} float64 would round "
                f"away; {integers.REMEDY}"
            )
    return points


def _projection(
    draws: np.ndarray, scale: Any, lead: Array, dtype: np.dtype
) -> Callable[[Array], Array]:
    """From points to their phases in `dtype`.

    Whole turns are dropped in float64, or float32 data far from the origin would lose its digits.
    """
    space, wide = Workspace(lead, dtype), Workspace(lead, FLOAT64)

    def plain(within: Workspace, scale: Any) -> Callable[[Array], Array]:
        with within.scope():
            frequencies = (within.array(draws) * within.parameter(scale)).T
        return lambda block: matmul(within.array(block), frequencies, within.xp)

    if dtype == FLOAT64:
        return plain(space, scale)

    def reduced(project: Callable[[Array], Array], block: Array) -> Array:
        with wide.scope():
            phases = project(block)
            return space.array(phases - 2 * math.pi * wide.xp.round(phases / (2 * math.pi)))

    if space.library != "jax":
        return functools.partial(reduced, plain(wide, scale))

    def with_derivative(block: Array) -> Array:
        # JAX may differentiate outside the scope, so derivatives come from float32.
        precise = plain(wide, frozen(scale))
        narrow = plain(space, scale)(block)
        return reduced(precise, frozen(block)) + (narrow - frozen(narrow))

    return with_derivative


class _Spectrum(NamedTuple):
    tails: tuple[float, bool]  # of a Student's t: its degrees of freedom, and whether it factors
    variance: Any = 1.0


def _spectra(kernel: Kernel) -> list[_Spectrum]:
    """One for each term of the kernel."""
    if isinstance(kernel, Sum):
        return _spectra(kernel.left) + _spectra(kernel.right)
    if isinstance(kernel, Multiple):
        return [_Spectrum(s.tails, s.variance * kernel.factor) for s in _spectra(kernel.kernel)]
    if isinstance(kernel, Quotient):
        return [_Spectrum(s.tails, s.variance / kernel.divisor) for s in _spectra(kernel.kernel)]
    if isinstance(kernel, Restricted):
        return _spectra(kernel.kernel)
    profile = getattr(type(kernel), "profile", None)
    if profile is RBF.profile:
        return [_Spectrum((math.inf, False))]
    if profile is Matern.profile:
        return [_Spectrum((2 * vars(kernel)["nu"], False))]
    if profile is Laplacian.profile:
        return [_Spectrum((1.0, True))]
    raise TypeError(
        "RandomFourier needs RBF, Matern or Laplacian, or multiples and sums of them, "
        f"got {kernel!r}; gramian.Nystroem takes any positive semidefinite kernel"
    )


@functools.lru_cache(maxsize=2)
def _draw(shapes: tuple[tuple[int, int, float, bool], ...], seed: int) -> list[np.ndarray]:
    """For each term, (count, features) frequencies at unit lengthscale."""
    # NumPy freezes this generator's stream, so a pickled map means the same after an upgrade.
    random, terms = np.random.RandomState(np.random.MT19937(seed)), []
    for count, features, freedom, separable in shapes:
        require_memory((count, features), FLOAT64, f"Those are the frequencies. {_REMEDY}")
        draws = random.standard_normal((count, features))
        if freedom < math.inf:
            mixing = random.chisquare(freedom, (count, features if separable else 1))
            draws /= np.sqrt(np.maximum(mixing / freedom, 1e-30))  # a small ν draws exact zeros
        draws.flags.writeable = False
        terms.append(draws)
    return terms
