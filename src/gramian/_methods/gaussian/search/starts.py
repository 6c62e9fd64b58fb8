"""Starts for a search, from the data's own scales.

Far from those scales the likelihood is flat, so a search would stop at once. The kernel's lengths
climb a ladder, from below the points' spacing to far beyond their spread. On each rung, K's
eigenvalues give the likelihood of every variance and noise at once. The ladder's peaks are starts.
"""

import math
import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gramian._arrays.moving import to_host
from gramian._kernels.chi2 import Chi2
from gramian._kernels.laplacian import Laplacian
from gramian._kernels.periodic import Periodic
from gramian._kernels.rbf import RBF
from gramian._methods.gaussian.model import Model
from gramian._methods.gaussian.search.coordinates import Coordinates
from gramian._methods.gaussian.search.host_gradients import by_leaves
from gramian._methods.gaussian.slopes import Block

_MOST_DRAWS, _DRAWN_ROWS = 8, 1000  # of which the likeliest is a start
_REACH = 2.0  # of a random move, in logarithms
_FEW = 4  # starts, unless the caller says how many
_SAMPLE, _PATCHES = 320, 4
_BYTES_PER_PAIR = 64
_LONGEST = 30  # times the points' spread
_FEWEST_RUNGS, _MOST_RUNGS = 6, 14
_APART = 5  # the ratio of the lengths of terms on the same features
_GAUGED = 16  # rows that say how high the kernel is
_USUAL_NOISE = 0.1  # of the kernel's height
_SHARES = np.geomspace(1e-12, 1e3, 100)[:, None]
# Of X's unit, in parameters. A period is left out, since no ladder is fine enough for it.
_POWERS: dict[type, dict[str, int]] = {
    RBF: {"lengthscale": 1, "gamma": -2},
    Laplacian: {"gamma": -1},
    Chi2: {"gamma": -1},
    Periodic: {},
    object: {"lengthscale": 1},
}


def sample_of(model: Model) -> Model:
    """Half at random, to show wide structure, and half in patches, to show the fine one."""
    points, random = model.matrix.x, np.random.default_rng(0)
    matrix = model.matrix.with_options(tolerance=None, device=None, progress=False)
    size = min(_SAMPLE, math.isqrt((matrix.options.max_memory or sys.maxsize) // _BYTES_PER_PAIR))
    if len(points) <= size:
        return model._replace(matrix=matrix)
    scattered = random.choice(len(points), size // 2, replace=False)
    spreads, rows = points[scattered].std(axis=0), [scattered]
    for centre in points[scattered[:_PATCHES]]:
        gaps = (points - centre) / np.where(spreads > 0, spreads, math.inf)
        count = size // 2 // _PATCHES
        rows.append(np.argpartition(np.einsum("ij,ij->i", gaps, gaps), count)[:count])
    chosen = np.unique(np.concatenate(rows))
    vectors, values, _ = np.linalg.svd(model.basis[chosen], full_matrices=False)
    return Model(
        matrix.on_points(points[chosen]),
        model.noise[chosen],
        model.targets[chosen],
        vectors[:, values > 1e-8 * values.max(initial=0)],  # the sample may span less of a trend
    )


class _Start(NamedTuple):
    deviance: float
    position: np.ndarray


class Scales:
    def __init__(self, model: Model, coordinates: Coordinates) -> None:
        self._sample, self._coordinates = sample_of(model), coordinates
        self._height = float(np.mean(model.targets**2)) or 1.0
        powers, logs = np.zeros((2, 1 + sum(map(np.size, model.matrix.kernel._leaves()))))
        self._shortest = 1.0
        for own, power, units in self._lengths():
            powers[own], logs[own] = power, power * np.log(units)
        self._powers, logs = powers[coordinates.free], logs[coordinates.free]
        self._plain, self._upwards = self._levelled(
            np.where(self._powers, logs, coordinates.origin)
        )

    def _lengths(self) -> Iterator[tuple[np.ndarray, int, np.ndarray]]:
        """The entries that have units of X, the power of those, and the points' spread."""
        points, kernel = self._sample.matrix.x, self._sample.matrix.kernel
        groups: dict[tuple[int, ...], list[tuple[float, np.ndarray, int]]] = {}
        for use, given in zip(self._coordinates.numbered._uses(), kernel._uses(), strict=True):
            features = tuple(use.features(points.shape[1]))
            powers = next(_POWERS[kind] for kind in type(use.term).__mro__ if kind in _POWERS)
            for name in powers.keys() & vars(use.term).keys() - use.term._static:
                power, own = powers[name], vars(use.term)[name]
                length = np.mean(np.abs(vars(given.term)[name])) ** math.copysign(1, power)
                groups.setdefault(features, []).append((length, own, power))
        for features, group in groups.items():
            # Terms that started alike would stay alike, so they are set apart in their order.
            steps = np.arange(len(group)) - (len(group) - 1) / 2
            ratios = _APART ** (steps * min(1, 3 / len(group)))
            ordered = sorted(group, key=lambda item: item[0])
            for ratio, (_, own, power) in zip(ratios, ordered, strict=True):
                units = _spread(points[:, features], np.size(own) == len(features))
                self._shortest = min(self._shortest, _spacing(points[:, features] / units) / 2)
                yield np.ravel(own), power, units * ratio

    def plain(self) -> np.ndarray:
        """Lengths of the points' spread, the targets' height, and a tenth of that for the noise."""
        return self._with_noise(self._plain, _USUAL_NOISE * self._height)

    def starts(self, count: int | None) -> list[np.ndarray]:
        """The ladder's peaks, the best first, and then random moves from them."""
        rungs = np.clip(round(math.log2(_LONGEST / self._shortest)), _FEWEST_RUNGS, _MOST_RUNGS)
        shares = np.geomspace(self._shortest, _LONGEST, rungs if self._powers.any() else 1)
        ladder = [self._tuned(self._plain + self._powers * math.log(share)) for share in shares]
        values = np.array([math.inf, *(rung.deviance for rung in ladder), math.inf])
        is_peak = (values[1:-1] < values[:-2] - 1e-6) & (values[1:-1] <= values[2:] + 1e-6)
        peaks = [ladder[at].position for at in np.argsort(values[1:-1]) if is_peak[at]]
        others = self._upwards == 0
        others[-1:] &= not self._coordinates.fits_noise
        if not peaks or (count is None and others.sum() == self._powers.any()):
            return peaks[:_FEW]  # the ladder has tried all that there is of one length
        random, found = np.random.default_rng(0), peaks[: count or _FEW - 1]
        while len(found) < (count or _FEW):
            # What has no units is left as given at first: a period is lost once it is moved.
            moving = self._powers if self._powers.any() and len(found) < _FEW else others
            draws = max(2, min(_MOST_DRAWS, _DRAWN_ROWS // len(self._sample.noise)))
            moves = _REACH * moving * random.standard_normal((draws, len(others)))
            tuned = (self._tuned(peaks[0] + move) for move in moves)
            found.append(min(tuned, key=lambda start: start.deviance).position)
        return found

    def _levelled(self, position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With equal shares of the height for the entries that raise k(x, x); and the move that
        multiplies it by e."""
        coordinates, count = self._coordinates, min(_GAUGED, len(self._sample.noise))
        rows = np.linspace(0, len(self._sample.noise) - 1, count).astype(int)
        block, position = Block(np.eye(count) / count, rows, None), coordinates.within(position)
        for _ in range(3):  # a sum of terms needs one round, and so does a product
            matrix = coordinates.model(self._sample, position).matrix
            parts = np.append(by_leaves(block, matrix), 0.0)[coordinates.free]
            raises = (self._powers == 0) & (parts > 0) & (parts < math.inf)
            if not raises.any():
                return position, np.zeros(len(position))
            degree = max(1, parts[raises].sum() / np.trace(to_host(block.values(matrix))) * count)
            moves = np.log(self._height * degree / raises.sum() / parts[raises]) / degree
            if np.abs(moves).max() < 0.01:
                break
            position[raises] += moves
            position = coordinates.within(position)
        return position, raises / degree

    def _tuned(self, position: np.ndarray) -> _Start:
        """With the a and b that make a K + b noise most likely, as far as they are free."""
        coordinates, upwards = self._coordinates, self._upwards
        position = self._with_noise(position, self._height)
        model = coordinates.model(self._sample, position)
        try:
            values, squares = _spectrum(model)
        except ValueError:  # the kernel has no finite values here
            return _Start(math.inf, position)
        a, b = np.ones_like(_SHARES), np.full_like(_SHARES, model.noise.all())
        if coordinates.fits_noise:
            if upwards.any():
                a = np.mean(squares / np.abs(values + _SHARES), axis=1, keepdims=True)
            limits = np.array([coordinates.lower[-1], coordinates.upper[-1]]) - position[-1]
            b = np.clip(a * _SHARES, *np.exp(limits))
        elif upwards.any():
            a = _SHARES[-1] ** -1 / _SHARES
        totals = a * values + b
        is_regular = totals.min(axis=1, initial=1) > _SHARES[0] * totals.max(axis=1, initial=0)
        deviances = np.where(is_regular, np.sum(np.log(totals) + squares / totals, axis=1), np.inf)
        best = np.argmin(deviances)
        position = position + upwards * np.log(a[best])
        return _Start(deviances[best], self._with_noise(position, b[best, 0] * model.noise[0]))

    def _with_noise(self, position: np.ndarray, noise: float) -> np.ndarray:
        if self._coordinates.fits_noise:
            position = np.append(position[:-1], np.log(noise))
        return self._coordinates.within(position)


def _spectrum(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """K's eigenvalues, and the targets' mean squares along its eigenvectors, where the trend does
    not reach. Both are in units of the noise, if there is one."""
    from scipy.linalg import eigh, null_space

    roots = np.sqrt(model.noise if model.noise.all() else np.ones(len(model.noise)))[:, None]
    dense, targets = to_host(model.matrix.to_dense()) / roots / roots.T, model.targets / roots
    if model.basis.shape[1]:
        contrasts = null_space((model.basis / roots).T)
        dense, targets = contrasts.T @ dense @ contrasts, contrasts.T @ targets
    values, vectors = eigh(dense, driver="evd")
    return values, np.mean((vectors.T @ targets) ** 2, axis=1)


def _spread(points: np.ndarray, is_per_feature: bool) -> np.ndarray:
    """Units in which the points lie about 1 from their centre."""
    spreads = (points - points[0]).std(axis=0)
    whole = np.hypot.reduce(spreads) or np.abs(points).max() or 1.0
    own = np.where(spreads > 0, spreads * math.sqrt(len(spreads)), whole)
    return own if is_per_feature else np.array([whole])


def _spacing(points: np.ndarray) -> float:
    """Between close neighbours that are not the same point."""
    from scipy.spatial.distance import cdist

    distances = cdist(points, points)
    nearest = distances.min(axis=1, where=distances > 0, initial=2.0)
    return float(np.quantile(nearest, 0.25))
