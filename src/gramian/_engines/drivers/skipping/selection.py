"""Which column leaves a row leaf needs. The same code runs on NumPy and, traced, on JAX.

A first pass over a row leaf's nearest column leaves gives its *floor*: a true lower bound, for its
worst row, of Σⱼ Kᵢⱼ|Vⱼ|, of the logsumexp, or of the k-th score. The kernel at the gap between two
boxes bounds what any other leaf can add, and what is negligible beside the floor is dropped.
"""

import math

import numpy as np

from gramian._arrays.libraries import Array, Namespace
from gramian._core.accuracy import TOLERANCE
from gramian._core.formula import Formula
from gramian._core.reductions import Partial, RowReduction
from gramian._core.reductions.logsumexp import finite, log_of
from gramian._engines.drivers.skipping.leaves import Boxes, Leaves

BYTES_PER_BOUND = 128  # while a pair of leaves is being judged

# Bounds and scores round differently, and a tie must never be dropped.
_RANKING_MARGIN = 1e-3
_LEAST_LOG_SHARE = -60.0


def highest_scores(
    formula: Formula, reduction: RowReduction, rows: Boxes, columns: Boxes, xp: Namespace
) -> Array:
    """For each pair of boxes, a bound on the top-k score or else on the log of the kernel."""
    shape, dtype = (rows.low.shape[0], columns.low.shape[0]), rows.low.dtype
    tiles = [xp.zeros(shape, dtype) for _ in formula.statistics]
    for index, statistic in enumerate(formula.statistics):
        # A distance that boxes say nothing of stays 0.
        for place, k in enumerate(statistic.boxed_features(rows.low.shape[1])):
            low, high = columns.low[None, :, k], columns.high[None, :, k]
            x = xp.minimum(xp.maximum(low, rows.low[:, k, None]), rows.high[:, k, None])
            y = xp.minimum(xp.maximum(x, low), high)
            tiles[index] += statistic.contribution(x, y, statistic.scale_of(place), xp)
    tiles = [xp.minimum(tile, formula.ceiling(dtype)) for tile in tiles]
    return formula.scores(tiles, xp) if reduction.ranks else formula.logs(tiles, xp)


class Selector:
    """The first `count` sorted columns are real, and `operand` has a row for each sorted one."""

    def __init__(
        self,
        formula: Formula,
        reduction: RowReduction,
        columns: Leaves,
        count: Array,
        operand: Array | None,
        xp: Namespace,
    ) -> None:
        self.formula, self.reduction, self.columns, self.xp = formula, reduction, columns.boxes, xp
        shape, logs = (*columns.order.shape, -1), reduction.log_masses(operand, xp)
        real = (xp.arange(columns.order.size) < count).reshape(shape)
        logs = xp.zeros(real.shape, columns.points.dtype) if logs is None else logs.reshape(shape)
        logs = xp.where(real, logs, -math.inf)
        peak = xp.max(logs, axis=1)
        totals = xp.sum(xp.exp(logs - finite(peak, xp)[:, None, :]), axis=1)
        self.masses = peak + log_of(totals, xp)  # (leaves, r): the log of each leaf's total

    def nearest(self, rows: Boxes, own: Array | None, count: int) -> Array:
        """A mask of the `count` leaves likely to matter most to each row leaf, its `own` first."""
        xp = self.xp
        # Many boxes touch, so the distance between their centres counts too.
        by_centre = self._bounds(_centres(rows), _centres(self.columns))
        promise = (self._bounds(rows, self.columns) + by_centre) / 2 + self._weights()
        leaves = xp.arange(promise.shape[1])[None, :]
        if own is not None:
            promise = xp.where(own[:, None] == leaves, math.inf, promise)
        best = xp.argpartition(-promise, count - 1, axis=1)[:, :count]
        return xp.any(best[:, :, None] == leaves[None], axis=1)

    def row_floors(self, first_pass: Partial) -> Array:
        """Each row's floor, from the partial of a first pass in which nothing cancels."""
        xp, logs = self.xp, self.reduction.floors(first_pass, self.formula, self.xp)
        if self.reduction.ranks:
            return logs[:, 0]
        unused = xp.all(self.masses == -math.inf, axis=0, keepdims=True)
        return xp.min(xp.where(unused, math.inf, logs - self._units()), axis=1)

    def needed(self, rows: Boxes, floors: Array) -> Array:
        """A mask of the leaves that each row leaf cannot do without."""
        xp, bounds, floors = self.xp, self._bounds(rows, self.columns), floors[:, None]
        if self.reduction.ranks:
            slack = xp.abs(floors) + (not self.formula.ranks_by_distance)
            return ~(bounds < floors - _RANKING_MARGIN * slack)
        dtype = np.dtype(bounds.dtype)
        if self.reduction.underflows:
            bounds = xp.where(bounds < math.log(np.finfo(dtype).tiny), -math.inf, bounds)
        bounds = bounds + self._weights()
        # All that is dropped may come to a tenth of the promise, which is ten tolerances.
        log_shares = xp.where(bounds == -math.inf, bounds, bounds - floors) - math.log(
            TOLERANCE[dtype]
        )
        shares = xp.exp(xp.clip(log_shares, _LEAST_LOG_SHARE, 1.0))
        ascending = xp.sort(shares, axis=1)
        too_much = xp.cumsum(ascending, axis=1) > 1
        least_kept = xp.min(xp.where(too_much, ascending, math.inf), axis=1, keepdims=True)
        return ~(shares < least_kept)

    def _bounds(self, rows: Boxes, columns: Boxes) -> Array:
        return highest_scores(self.formula, self.reduction, rows, columns, self.xp)

    def _units(self) -> Array:
        """Each column of V is measured against its heaviest leaf, so one floor serves them all."""
        heaviest = self.xp.max(self.masses, axis=0, keepdims=True)
        return self.xp.where(heaviest == -math.inf, 0, heaviest)

    def _weights(self) -> Array:
        if self.reduction.ranks:
            return 0.0
        return self.xp.max(self.masses - self._units(), axis=1)[None, :]


def _centres(boxes: Boxes) -> Boxes:
    centres = boxes.low / 2 + boxes.high / 2
    return Boxes(centres, centres)
