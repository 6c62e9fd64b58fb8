"""Finds the entries of an expanded tile that may break the promise, and recomputes them."""

import math

import numpy as np

from gramian._engines.host.numpy.pairs import listed_distances
from gramian._engines.host.numpy.tiler import Block, Target

# In more dimensions close pairs are rare, however wide the data.
_MOST_FEATURES_CROWDED = 24
_RARELY_CLOSE = 0.25  # below this ratio, a tile's closest pair usually clears the whole tile


def repair_nanoseconds(features: float, dtype: np.dtype) -> float:
    return 40 + 0.15 * dtype.itemsize * features


class Guard:
    """Works in the tile's units: norms and distances are multiplied by |factor|."""

    def __init__(self, target: Target, error: float) -> None:
        self._target, self._gain, self._rising = target, abs(target.gain), target.factor > 0
        self.safe_norms, self.close_ratio, self.underflow = math.inf, 0.0, 0.0
        if (allowed := target.allowed) is not None:
            self.safe_norms = allowed.safe_norms(error) * abs(target.factor)
            self.close_ratio = allowed.close_ratio(error)
            self.underflow = allowed.underflow(target.dtype)
        # By the triangle inequality, a close pair's norms differ by at most this factor.
        far = 1 - self.close_ratio
        self._partner = ((1 + math.sqrt(1 - far * far)) / far) ** 2 if far > 0.01 else 1e30

    def is_risky(self, distances: np.ndarray, norm_sums: np.ndarray) -> np.ndarray:
        close = distances < self.close_ratio * norm_sums + self.underflow
        return close & (norm_sums >= self.safe_norms)

    def is_idle(self, norm_sum: float) -> bool:
        return norm_sum < self.safe_norms

    def mend(self, tile: np.ndarray, rows: Block, columns: Block, most_repairs: float) -> bool:
        """Clamp the tile at zero and repair it; False if that would take too many repairs."""
        row_top, column_top = rows.largest_norm * self._gain, columns.largest_norm * self._gain
        if self.is_idle(row_top + min(self._partner * row_top, column_top)):
            self._clamp(tile, self._nearest(tile, axis=None))
            return True
        if self._target.features > _MOST_FEATURES_CROWDED and self.close_ratio < _RARELY_CLOSE:
            closest = self._nearest(tile, axis=None)
            if closest >= self.close_ratio * (row_top + column_top) + self.underflow:
                return True
        nearest = self._nearest(tile, axis=1)
        self._clamp(tile, nearest.min())
        norms = rows.norms * self._gain
        worst = norms + np.minimum(norms * self._partner, column_top)
        suspects = np.flatnonzero(self.is_risky(nearest, worst))
        if not len(suspects):
            return True
        if 3 * len(suspects) > len(tile):
            suspects, part = np.arange(len(tile)), tile
        else:
            part = tile[suspects]
        limits = (self.close_ratio * worst[suspects] + self.underflow).astype(tile.dtype)[:, None]
        found = np.flatnonzero(part < limits if self._rising else part > -limits)
        if len(found) > 4 * most_repairs:
            return False
        i, j = np.divmod(found, tile.shape[1])
        i = suspects[i]
        risky = self.is_risky(np.abs(tile[i, j]), norms[i] + columns.norms[j] * self._gain)
        i, j = i[risky], j[risky]
        if len(i) > most_repairs:
            return False
        exact = listed_distances(
            self._target.statistic, rows.points, columns.points, i, j, tile.size
        )
        tile[i, j] = exact * self._target.factor
        return True

    def _nearest(self, tile: np.ndarray, axis: int | None) -> np.ndarray:
        if self._rising:
            return np.minimum.reduce(tile, axis=axis)
        return -np.maximum.reduce(tile, axis=axis)

    def _clamp(self, tile: np.ndarray, nearest: np.ndarray) -> None:
        if nearest < 0:
            tile.clip(*((0, math.inf) if self._rising else (-math.inf, 0)), out=tile)
