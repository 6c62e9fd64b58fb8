"""Draws from the posterior.

For few points they come from their covariance. For many, a draw from the prior at old and new
points together is corrected by a solve (Matheron's rule), and nothing of the size of K is stored.
"""

import math
import warnings
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from gramian._arrays.libraries import FLOAT64, spans
from gramian._arrays.moving import to_host
from gramian._arrays.placement import Workspace
from gramian._core.progress import progress_bar
from gramian._features.factors import StoredFactor
from gramian._features.pivoting import for_reuse, pivoted_cholesky
from gramian._matrix.indexing import select_rows
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.gaussian.posterior import (
    Posterior,
    covariance,
    solved,
    solved_at_once,
    symmetrised,
)
from gramian._methods.gaussian.variances import variances
from gramian._methods.solver.system import System

Advance = Callable[[float], None]  # takes shares of the work

_MOST_DENSE = 2048
_SOLVES_PER_DRAW = 8  # about what Matheron's rule costs
_COVARIANCE_RTOL = 0.01  # beside a typical posterior variance
_GAUGED = 16  # points whose variances say what is typical
_RANK_PER_ROOT = 16
_MOST_DEGREE = 2000


def drawn(
    posterior: Posterior, system: System, cross: KernelMatrix, count: int, seed: int, shown: bool
) -> np.ndarray:
    """Of shape (count, new points, targets). `cross` is k(new points, X)."""
    (means, doubts), random = posterior.means(cross), np.random.default_rng(seed)
    # A covariance is a small difference, as a residual is.
    close = cross.with_options(tolerance=system.tolerances.close.options.tolerance)
    size, draws = len(means), np.empty((count * means.shape[1], len(means)))
    is_few = size <= _MOST_DENSE and (system.is_direct or size <= _SOLVES_PER_DRAW * len(draws))
    fits = 64 * size * size <= system.strategy.workspace
    with progress_bar(shown, 1.0, "samples") as advance:
        (_by_covariance if is_few and fits else _corrected)(draws, system, close, random, advance)
    if doubts.size:
        draws += random.standard_normal((len(draws), doubts.shape[1])) @ doubts.T
    draws = draws.reshape(count, *means.T.shape).swapaxes(1, 2)
    draws += means
    return draws


def _by_covariance(
    draws: np.ndarray, system: System, cross: KernelMatrix, random: Generator, advance: Advance
) -> None:
    """Fills the rows of `draws`, without the mean and the trend."""
    values, vectors = np.linalg.eigh(symmetrised(covariance(system, cross, advance)))
    vectors *= np.sqrt(np.maximum(values, 0))
    for part in spans(*draws.shape):
        draws[part] = random.standard_normal(draws[part].shape) @ vectors.T


def _corrected(
    draws: np.ndarray, system: System, cross: KernelMatrix, random: Generator, advance: Advance
) -> None:
    (size, known), count, memory = cross.shape, len(draws), system.strategy.workspace // 2
    gauged = select_rows(cross.rows, range(0, size, math.ceil(size / _GAUGED)))
    heights = to_host(cross.on_points(gauged).diagonal())
    towards = cross.on_points(gauged, cross.columns)
    typical = np.median(np.maximum(variances(system, towards, heights), 1e-9 * heights))
    prior = _Prior(_joint(cross), _COVARIANCE_RTOL * typical, memory, random)
    for part in spans(count, solved_at_once(system, known + size)):
        old, new = np.split(prior.draws(part.stop - part.start), [known])
        old += np.sqrt(system.ridge)[:, None] * random.standard_normal(old.shape)
        draws[part] = (new - to_host(cross @ solved(system, old))).T
        advance((part.stop - part.start) / count)


class _Prior:
    """K = FᵀF + R. A draw is Fᵀε + p(R)ε′, for a polynomial whose square is within `tolerance` of
    the identity on R's spectrum."""

    def __init__(
        self, matrix: KernelMatrix, tolerance: float, memory: int, random: Generator
    ) -> None:
        size = matrix.shape[0]
        rank = StoredFactor.most_within(memory, size, FLOAT64)
        factor = StoredFactor(matrix, min(rank, round(_RANK_PER_ROOT * size**0.5)), FLOAT64)
        left = pivoted_cholesky(matrix, factor, int(random.integers(2**31)), enough=tolerance)
        self._matrix, self._factor, self._random = matrix, factor.rows, random
        self._top = left.diagonal.sum()
        if self._top > tolerance:
            self._top = min(self._top, self._largest_eigenvalue())
        self._degree = 0
        if self._top > tolerance:
            self._degree = math.ceil(2 * math.sqrt(self._top / tolerance))
        if self._degree > _MOST_DEGREE:
            warnings.warn(
                "the samples' covariance may be off by more than 1% of the posterior variance, "
                "which is tiny beside the prior's; raise max_memory, or sample at fewer points",
                RuntimeWarning,
                stacklevel=5,
            )
            self._degree = _MOST_DEGREE

    def draws(self, count: int) -> np.ndarray:
        from scipy.fft import dct

        rank, size = self._factor.shape
        draws = (self._random.standard_normal((count, rank)) @ self._factor).T
        if not (degree := self._degree):
            return draws
        # Chebyshev's extreme points include 0, where most of R's eigenvalues lie.
        roots = np.sqrt(self._top) * np.cos(np.linspace(0, np.pi / 2, degree + 1))
        coefficients = dct(roots, type=1) / degree
        coefficients[[0, -1]] /= 2
        before = now = self._random.standard_normal((size, count))
        draws += coefficients[0] * now
        for order, coefficient in enumerate(coefficients[1:]):
            mapped = self._remainder(now) * (2 / self._top) - now
            before, now = now, (2 * mapped - before if order else mapped)
            draws += coefficient * now
        return draws

    def _remainder(self, vectors: np.ndarray) -> np.ndarray:
        return to_host(self._matrix @ vectors) - ((self._factor @ vectors).T @ self._factor).T

    def _largest_eigenvalue(self) -> float:
        """With a margin, since the polynomial explodes beyond it."""
        from scipy.sparse.linalg import LinearOperator, eigsh

        size = self._matrix.shape[0]
        operator = LinearOperator((size, size), self._remainder, dtype=FLOAT64)
        start = self._random.standard_normal(size)
        return 1.25 * eigsh(operator, 1, which="LA", v0=start, ncv=min(size, 12), tol=0.02)[0][0]


def _joint(cross: KernelMatrix) -> KernelMatrix:
    space = Workspace(cross.lead(), FLOAT64)
    with space.scope():
        points = space.xp.concat([space.array(cross.y), space.array(cross.x)], axis=0)
    return for_reuse(cross.on_points(points))
