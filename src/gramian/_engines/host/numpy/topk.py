"""Each row's best columns, found by discarding what a running threshold rules out.

Where rank follows distance, the survivors' distances are recomputed directly, so the expansion's
rounding never decides an order or a tie.
"""

import numpy as np

from gramian._arrays.libraries import Array
from gramian._core.accuracy import allowance
from gramian._core.formula import Formula
from gramian._core.reductions import Partial, TopK
from gramian._engines.host.numpy.pairs import listed_pairs


class Best:
    """Of the tiles so far. `x` holds the rows, embedded for the first statistic."""

    def __init__(self, reduction: TopK, formula: Formula, x: Array, dtype: np.dtype) -> None:
        self._reduction, self._formula, self._x, self._dtype = reduction, formula, x, dtype
        # Scores by distance are never positive, so a factor above 1 lowers a threshold.
        self._slack = 1.0
        if formula.ranks_by_distance:
            self._slack += 3 * allowance(formula, 0, reduction, dtype).relative
        self._threshold = np.full((x.shape[0], 1), -np.inf, dtype)
        self._found: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []  # rows, scores, columns
        self._seen = 0

    def add(self, tile: np.ndarray, y: Array, start: int) -> None:
        (height, width), count, formula = tile.shape, self._reduction.count, self._formula
        kept = ~(tile < self._threshold * self._slack)
        if width > count and np.count_nonzero(kept) > 4 * count * height:
            self._raise_to(np.partition(tile, -count, axis=1)[:, [-count]])
            kept = ~(tile < self._threshold * self._slack)
        i, j = np.divmod(np.flatnonzero(kept), width)
        scores = tile[i, j]
        if formula.ranks_by_distance:
            exact = listed_pairs(formula.statistics[0], self._x, y, i, j, 4 * tile.size)
            exact = np.minimum(exact, formula.ceiling(self._dtype))
            scores = np.where(scores == self._reduction.masked, scores, -exact)
        self._found.append((i, scores, j + start))
        self._seen += width
        if self._seen >= count and sum(len(part[0]) for part in self._found) > 2 * count * height:
            scores, columns = self.partial()
            self._found = [(np.repeat(np.arange(height), count), scores.ravel(), columns.ravel())]
            self._raise_to(scores[:, -1:].astype(self._dtype))

    def _raise_to(self, scores: np.ndarray) -> None:
        self._threshold = np.fmax(self._threshold, scores)

    def partial(self) -> Partial:
        """Ties keep their order, which is by column."""
        rows, scores, columns = (np.concatenate(parts) for parts in zip(*self._found, strict=True))
        order = np.lexsort((-scores, rows))
        starts = np.searchsorted(rows[order], np.arange(len(self._threshold)))
        chosen = order[starts[:, None] + np.arange(min(self._reduction.count, self._seen))]
        return scores[chosen], columns[chosen]
