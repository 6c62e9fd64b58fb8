"""Posterior variances, k(x, x) − bᵀA⁻¹b with b = k(X, x).

Past the direct range, any s gives k(x, x) − sᵀ(2b − As), which is too large by rᵀA⁻¹r for the
residual r, and the preconditioner bounds that. All points search one shared subspace, which grows
only in the directions that some of them still need. So a point near earlier ones costs no pass.
Where neighbours precondition well, nearly all points are settled by their neighbours beforehand.
"""

import math
import warnings
import weakref
from collections.abc import Callable

import numpy as np

from gramian._arrays.libraries import library_of, spans
from gramian._arrays.moving import to_host
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.gaussian.nearby import Nearby
from gramian._methods.solver.system import System
from gramian._methods.solver.tolerance import VARIANCE_MARGIN

_RTOL = 0.0088
_FLOOR = 1e-12  # of k(x, x): rounding hides a smaller variance, or a smaller noise
_ARRAYS_ALIVE = 8
_MOST_AT_ONCE = 512
_NEGLECTED = 1e-3  # of a point's excess, which a step need not reach

_nearby: weakref.WeakKeyDictionary[System, Nearby] = weakref.WeakKeyDictionary()


def variances(
    system: System,
    cross: KernelMatrix,
    prior: np.ndarray,
    advance: Callable[[float], None] = lambda points: None,
) -> np.ndarray:
    """`cross` is k(new points, X), and `prior` is their k(x, x)."""
    from scipy.linalg import solve_triangular

    result = np.full(len(prior), np.nan)
    if len(prior) and system.pattern.sets is not None:
        if system not in _nearby:
            _nearby[system] = Nearby(system, _excess(system))
        result = _nearby[system].variances(cross, prior, _allowed, advance)
    rows = system.strategy.workspace // (8 * len(system.ridge))
    left = np.flatnonzero(np.isnan(result))
    step = max(1, min(_MOST_AT_ONCE, rows // 2 // (1 if system.is_direct else _ARRAYS_ALIVE)))
    iterates = len(left) and not system.is_direct
    subspace = _Subspace(system, min(rows // 4, 8 * len(left))) if iterates else None
    for span in spans(len(left), step):
        part = span if len(left) == len(prior) else left[span]
        block = np.require(to_host(cross[part, :]), requirements=["C", "W"])
        if subspace is None:
            block = solve_triangular(
                system.inverse.lower, block.T, lower=True, overwrite_b=True, check_finite=False
            ).T
            result[part] = prior[part] - _dots(block, block)
        else:
            result[part] = subspace.variances(block, prior[part])
        advance(len(block))
    return np.maximum(result, 0)


def _allowed(upper: np.ndarray, prior: np.ndarray) -> np.ndarray:
    return np.maximum(_RTOL * upper, _FLOOR * prior)


def _excess(system: System) -> float:
    """P is at most this times A. Without a sparse factor that follows from FᵀF ≤ K."""
    if system.pattern.sets is not None:
        return 1 / max(float(system.least_eigenvalue), _FLOOR)
    least = np.maximum(system.ridge, _FLOOR * system.diagonal)
    return float(np.max(1 / (system.inverse.base.diagonal() * least)))


class _Subspace:
    """Rows that are orthonormal under A, and their images. The first `capacity` of them stay."""

    def __init__(self, system: System, capacity: int) -> None:
        self._system, self._count = system, 0
        self._kept = np.empty((2, capacity, len(system.ridge)))
        self._excess_per_energy = _excess(system)
        self._matrix = system.tolerances.for_variances
        self._margin = 1 + VARIANCE_MARGIN * (self._matrix.options.tolerance is not None)

    def variances(self, residuals: np.ndarray, prior: np.ndarray) -> np.ndarray:
        """Overwrites `residuals`, which has a row b for each point."""
        system, unfinished = self._system, np.arange(len(prior))
        upper = prior - _descend(residuals, *self._kept[:, : self._count])
        last = self._kept[:, :0]
        for _ in range(system.strategy.max_iterations):
            searches = system.precondition(residuals.T).T
            excess = self._excess_per_energy * _dots(residuals, searches)
            allowed = _allowed(upper, prior)[unfinished]
            short = (excess > allowed) & (allowed > 0) & (upper[unfinished] > allowed)
            if not short.any():
                return upper * self._margin
            if not short.all():
                unfinished = unfinished[short]
                residuals, searches = residuals[short], searches[short]
            scales = np.sqrt(self._excess_per_energy / allowed[short])
            directions = _combinations(residuals, searches, scales) @ searches
            del searches
            directions, images = self._orthonormal(directions, last)
            if not len(directions):
                break
            upper[unfinished] -= _descend(residuals, directions, images)
            last = self._keep(directions, images)
        warnings.warn(
            f"the variances of {len(unfinished)} point(s) did not converge, and may be too large; "
            "raise noise, or the preconditioner's rank (and max_memory)",
            RuntimeWarning,
            stacklevel=5,
        )
        return upper * self._margin

    def _orthonormal(self, directions: np.ndarray, last: np.ndarray) -> list[np.ndarray]:
        for earlier, images in (self._kept[:, : self._count], last):
            if len(earlier):
                directions -= (directions @ images.T) @ earlier
        images = self._images(directions)
        gram = directions @ images.T
        roots = np.sqrt(np.maximum(gram.diagonal(), np.finfo(float).tiny))
        values, vectors = np.linalg.eigh(gram / roots / roots[:, None])
        sound = values > 1e-8 * max(1, values[-1])
        basis = (vectors[:, sound] / np.sqrt(values[sound])).T / roots
        return [basis @ directions, basis @ images]

    def _images(self, directions: np.ndarray) -> np.ndarray:
        count, matrix = len(directions), self._matrix
        if matrix.options.asks_for_jax or library_of(matrix.x) == "jax":
            padding = (1 << math.ceil(math.log2(count))) - count  # each width is compiled
            directions = np.pad(directions, ((0, padding), (0, 0)))
        images = to_host(matrix @ np.ascontiguousarray(directions.T)).T
        return (images + self._system.ridge * directions)[:count]

    def _keep(self, directions: np.ndarray, images: np.ndarray) -> np.ndarray:
        """Returns those for which there is no room."""
        room = self._kept[:, self._count : self._count + len(directions)]
        count = room.shape[1]
        room[0], room[1], self._count = directions[:count], images[:count], self._count + count
        return np.stack([directions[count:], images[count:]])


def _combinations(residuals: np.ndarray, searches: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """The fewest mixtures of the points' searches that leave none of them much to be desired.

    `scales` bring what is allowed to each point to 1.
    """
    values, vectors = np.linalg.eigh(residuals @ searches.T * scales * scales[:, None])
    left = np.cumsum(vectors**2 * np.maximum(values, 0), axis=1)  # if the first ones are dropped
    dropped = np.all(left <= np.maximum(0.5, _NEGLECTED * left[:, -1:]), axis=0)
    return vectors[:, ~dropped].T * scales


def _descend(residuals: np.ndarray, directions: np.ndarray, images: np.ndarray) -> np.ndarray:
    """Steps along the directions, in place. The gain is right even if they are not orthogonal."""
    if not len(directions):
        return np.zeros(len(residuals))
    lengths = residuals @ directions.T
    residuals -= lengths @ images
    return _dots(lengths, lengths + residuals @ directions.T)


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", a, b)
