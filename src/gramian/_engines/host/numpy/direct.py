"""Tiles from direct differences, which never cancel."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gramian._arrays.libraries import FLOAT32, FLOAT64, spans
from gramian._core.statistics import ChiSquared, Coordinates, Manhattan, Pairs, SquaredDistance
from gramian._engines.host.numpy.tiler import Block, Target, Tiler, is_moderate
from gramian._engines.host.numpy.workspace import Workspace

_MOST_FEATURES_BY_PASSES = {FLOAT32: 6, FLOAT64: 3}
_FEATURES_PER_SUM = 256  # longer running sums lose digits


def _chi_squared(out: np.ndarray, x: np.ndarray, y: np.ndarray, workspace: Workspace) -> None:
    ratio = workspace.tile("ratio", out.shape, out.dtype)
    np.add(np.maximum(x, np.finfo(x.dtype).tiny), y, out=ratio)  # 0/0 counts as 0
    out *= np.divide(out, ratio, out=ratio)


# Each turns differences into contributions, in place.
_FINISHES: dict[type, Callable[..., Any]] = {
    SquaredDistance: lambda out, *_: np.square(out, out=out),
    Manhattan: lambda out, *_: np.abs(out, out=out),
    ChiSquared: _chi_squared,
}
_SCIPY_METRICS: dict[type, str] = {SquaredDistance: "sqeuclidean", Manhattan: "cityblock"}


def direct_tiler(target: Target) -> Tiler:
    statistic = target.statistic
    if type(statistic) is Coordinates:
        return HandedOn(target)
    if type(statistic) not in _FINISHES:
        return AsWritten(target)
    few = target.features <= _MOST_FEATURES_BY_PASSES[target.dtype]
    if type(statistic) not in _SCIPY_METRICS or (few and is_moderate(statistic, target.dtype)):
        return FeatureByFeature(target)
    return SciPyDistance(target) if is_moderate(statistic, FLOAT64) else AsWritten(target)


class FeatureByFeature(Tiler):
    """A few vectorised passes over the tile for each feature."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.nanoseconds = 0.11 * target.dtype.itemsize * target.features
        weights = target.weights
        self._weights = None if weights is None else weights.astype(target.dtype)

    def rows(self, points: np.ndarray) -> Block:
        return Block(points, np.asfortranarray(points))

    def fill(self, rows: Block, columns: Block, out: np.ndarray, workspace: Workspace) -> float:
        term = workspace.tile("term", out.shape, out.dtype)
        for span in spans(self.target.features, _FEATURES_PER_SUM):
            total = workspace.tile("sum", out.shape, out.dtype) if span.start else out
            for k in range(span.start, span.stop):
                x, y = rows.operand[:, k, None], columns.operand[:, k]
                part = total if k == span.start else term
                np.subtract(x, y, out=part)
                if self._weights is not None:
                    part *= self._weights[k]
                _FINISHES[type(self.target.statistic)](part, x, y, workspace)
                if part is term:
                    total += term
            if span.start:
                out += total
        if self.target.gain != 1:
            out *= self.target.gain
        return self._capped(out)


class SciPyDistance(Tiler):
    """SciPy's `cdist`, which works in float64."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.nanoseconds = 1.5 + 0.43 * target.features

    def rows(self, points: np.ndarray) -> Block:
        return Block(points, points.astype(FLOAT64, copy=False))

    def fill(self, rows: Block, columns: Block, out: np.ndarray, workspace: Workspace) -> float:
        from scipy.spatial.distance import cdist  # slow to import, and often not needed

        statistic, weights = self.target.statistic, self.target.weights
        total = workspace.tile("sum", out.shape, FLOAT64)
        for span in spans(self.target.features, _FEATURES_PER_SUM):
            part = workspace.tile("term", out.shape, FLOAT64) if span.start else total
            extra = {} if weights is None else {"w": weights[span] ** statistic.scale_power}
            x, y = rows.operand[:, span], columns.operand[:, span]
            cdist(x, y, _SCIPY_METRICS[type(statistic)], out=part, **extra)
            if span.start:
                total += part
        np.multiply(total, self.target.gain, out=out, casting="same_kind")
        return self._capped(out)


class AsWritten(Tiler):
    """From `contribution`: for any statistic, and for lengthscales whose square is out of range."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.nanoseconds = 3.0 * target.features

    def fill(self, rows: Block, columns: Block, out: np.ndarray, workspace: Workspace) -> float:
        x, y = rows.points.astype(FLOAT64), columns.points.astype(FLOAT64)
        out[...] = self.target.statistic.between(x, y, np) * self.target.factor
        return self._capped(out)


class HandedOn(Tiler):
    """For `Coordinates`, which fill no tile."""

    nanoseconds = 0.0

    def rows(self, points: np.ndarray) -> Block:
        return Block(points, np.asfortranarray(points))

    def pairs(self, rows: Block, columns: Block) -> Pairs:
        return Pairs(rows.operand.T[:, :, None], columns.operand.T[:, None, :])
