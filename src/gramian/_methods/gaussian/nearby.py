"""Posterior variances from each point's nearest rows of X.

Fewer rows give a larger variance, by rᵀA⁻¹r for the residual r = b − As of their weights s. That is
the variance of bᵀw − sᵀAw over draws w with covariance A⁻¹. A few draws from P⁻¹ gauge that
for all points at once. A point whose excess may be too large takes more rows.
"""

from collections.abc import Callable, Iterator

import numpy as np

from gramian._arrays.libraries import rounded_up, spans
from gramian._arrays.moving import to_host
from gramian._engines.drivers.skipping.leaves import sort_into_leaves
from gramian._engines.threads import map_in_threads
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.solver.neighbourhoods import places_of
from gramian._methods.solver.stacks import ENTRIES_AT_ONCE, STEP, Stacks, host_copy
from gramian._methods.solver.system import System

_DRAWS = 16
# Their mean square is below a tenth of its mean once in 500,000. Where P is far above A in a few
# directions, it is also rare for a residual to lie in just those, and a quarter is safe.
_SAFETY, _SAFETY_AT_WORST = 10, 4
_ROWS = 32, 64, 112, 176, 256, 352, 496, 704, 1024, 1440, 2048  # that a point takes in turn
_MOST_TOGETHER = 64  # points that share a factorisation
_NEIGHBOURS_AT_ONCE = 1 << 22
_BYTES_PER_NEIGHBOUR = _BYTES_PER_ENTRY = 64


class Nearby:
    """It serves all later calls of one system."""

    def __init__(self, system: System, excess: float) -> None:
        """P is at most `excess` times A."""
        from scipy.spatial import KDTree

        self._matrix, self._ridge = host_copy(system.matrix), system.ridge
        self._safety = max(_SAFETY, _SAFETY_AT_WORST * excess)
        self._tolerance = system.working.options.tolerance
        self._workspace = system.strategy.workspace
        self._tree = KDTree(places_of(self._matrix, self._matrix.x), balanced_tree=False)
        random, inverse = np.random.default_rng([system.strategy.seed, 0, 1]), system.inverse
        self._draws, self._images = np.empty((2, len(system.ridge), _DRAWS))
        for part in spans(_DRAWS, system.strategy.columns):
            normals = random.standard_normal((inverse.sources, part.stop - part.start))
            self._draws[:, part] = inverse.solve(inverse.draws(normals))
            self._images[:, part] = system.multiply(self._draws[:, part])

    def variances(
        self,
        cross: KernelMatrix,
        prior: np.ndarray,
        allowed: Callable[[np.ndarray, np.ndarray], np.ndarray],
        advance: Callable[[float], None],
    ) -> np.ndarray:
        """NaN where no neighbourhood brings the excess within `allowed(variance, prior)`."""
        matrix, new, known = self._matrix, to_host(cross.x), len(self._ridge)
        joint = matrix.on_points(np.concat([matrix.x, new]))
        # Any ridge on the new points only keeps their corner of a block definite.
        stacks = Stacks(joint, np.r_[self._ridge, prior + self._ridge.max()])
        places, result = places_of(matrix, new), np.full(len(new), np.nan)
        wanted = to_host(cross.with_options(tolerance=self._tolerance) @ self._draws)
        left = sort_into_leaves(places, 1, np.ones(places.shape[1]), places.dtype).order.ravel()
        left = left[np.isfinite(np.c_[places, wanted]).all(axis=1)[left]]  # tensors are not checked
        most = min(known, _ROWS[-1], (self._workspace / stacks.threads / _BYTES_PER_ENTRY) ** 0.5)

        def settle(groups: tuple[np.ndarray, np.ndarray]) -> int:
            (rows, members), real = groups, groups[1] >= 0
            explained, means = self._conditioned(stacks, rows, members + known * real)
            points = members[real]
            upper = prior[points] - explained[real]
            excess = self._safety * np.mean((wanted[points] - means[real]) ** 2, axis=1)
            enough = excess <= allowed(upper, prior[points])
            result[points[enough]] = upper[enough]
            return int(enough.sum())

        for count in (count for count in _ROWS if count <= most):
            step = min(self._workspace // (2 * _BYTES_PER_NEIGHBOUR), _NEIGHBOURS_AT_ONCE) // count
            for part in spans(len(left), max(_MOST_TOGETHER, step)):
                near = self._tree.query(places[left[part]], count, workers=stacks.threads)[1]
                groups = list(_shared(near, left[part], most))
                advance(sum(map_in_threads(settle, groups, stacks.threads)))
            left = left[np.isnan(result[left])]
        return result

    def _conditioned(
        self, stacks: Stacks, rows: np.ndarray, members: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each member of each group, bᵀs and sᵀAw."""
        (count, size), together = rows.shape, members.shape[1]
        sets = np.hstack([rows, members, np.full((count, -together % STEP), -1)])
        upper = stacks.factorised(sets)
        seen = upper[:, :size, size : size + together]
        images = stacks.solved(upper, self._images.take(sets, 0, mode="clip"), transposed=True)
        return np.sum(seen**2, axis=1), seen.mT @ images[:, :size]


def _shared(
    near: np.ndarray, points: np.ndarray, most: float
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Runs of the points that are cheaper together, with at most so many neighbours among them.

    A stack of one size at a time: the runs' neighbours and their points, filled up with −1.
    """
    count, together, padding = near.shape[1], _MOST_TOGETHER, -len(near) % _MOST_TOGETHER
    near = np.pad(near.astype(np.int32), ((0, padding), (0, 0)), "edge")
    points = np.pad(points, (0, padding), constant_values=-1)
    while len(points):
        near, points = near.reshape(-1, together * count), points.reshape(-1, together)
        rows = np.sort(near)
        rows[np.diff(rows, prepend=-1) == 0] = -1
        sizes = np.count_nonzero(rows >= 0, axis=1)
        fits = sizes <= min(most, count * min(2, together**0.4))  # a cost between square and cube
        widths = np.where(fits & (points[:, 0] >= 0), rounded_up(sizes, STEP), 0)
        for width in np.unique(widths[widths > 0]):
            chosen = np.flatnonzero(widths == width)
            for part in spans(len(chosen), max(1, ENTRIES_AT_ONCE // (width + STEP) ** 2)):
                yield np.sort(rows[chosen[part]])[:, -width:], points[chosen[part]]
        near, points, together = near[~fits], points[~fits], together // 2
