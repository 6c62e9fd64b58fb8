"""Each row's best columns, found by discarding what a running threshold rules out.

Where rank follows distance, the survivors' distances are recomputed directly, so the expansion's
rounding never decides an order or a tie.
"""

import numpy as np

from gramian._arrays.libraries import length
from gramian._core.accuracy import allowance
from gramian._core.reductions import Partial, TopK
from gramian._engines.host.numpy.pairs import listed_pairs
from gramian._engines.host.numpy.tiles import Stretch, Tiles

Candidates = tuple[np.ndarray, np.ndarray, np.ndarray]  # rows, scores, columns


def best_of_rows(
    tiles: Tiles, rows: Stretch, group: list[Stretch], reduction: TopK, earlier: Partial
) -> Partial:
    """Leaves out what cannot join `earlier`, the rows' partial of the panels before, if any."""
    formula, dtype = tiles.formula, tiles.job.dtype
    height, count, seen = length(rows.span), reduction.count, 0
    # Scores by distance are never positive, so a factor above 1 lowers a threshold.
    slack = 1.0
    if formula.ranks_by_distance:
        slack += 3 * allowance(formula, 0, reduction, dtype).relative
    threshold = np.full((height, 1), -np.inf, dtype)
    if earlier and earlier[0].shape[1] == count:
        threshold = earlier[0][:, -1:].astype(dtype)
    found: list[Candidates] = []
    for columns in group:
        tile = tiles.tile(rows, columns)
        width = tile.shape[1]
        kept = ~(tile < threshold * slack)
        if width > count and np.count_nonzero(kept) > 4 * count * height:
            threshold = np.fmax(threshold, np.partition(tile, -count, axis=1)[:, [-count]])
            kept = ~(tile < threshold * slack)
        i, j = np.divmod(np.flatnonzero(kept), width)
        scores = tile[i, j]
        if formula.ranks_by_distance:
            x, y = rows.blocks[0].points, columns.blocks[0].points
            exact = listed_pairs(formula.statistics[0], x, y, i, j, tiles.layout.gathered)
            scores = np.where(
                scores == reduction.masked, scores, -np.minimum(exact, formula.ceiling(dtype))
            )
        found.append((i, scores, j + columns.span.start))
        seen += width
        if seen >= count and sum(len(part[0]) for part in found) > 2 * count * height:
            found = [_best(found, height, count)]
            least = found[0][1].reshape(height, count)[:, -1:].astype(dtype)
            threshold = np.fmax(threshold, least)
    _, scores, indices = _best(found, height, min(count, seen))
    return scores.reshape(height, -1), indices.reshape(height, -1)


def _best(found: list[Candidates], height: int, count: int) -> Candidates:
    """`count` candidates for each row, in order. Ties keep their order, which is by column.

    A row that has too few is filled with blanks, which any earlier panel's candidates outrank.
    """
    rows, scores, columns = (np.concatenate(parts) for parts in zip(*found, strict=True))
    order = np.lexsort((-scores, rows))
    edges = np.searchsorted(rows[order], np.arange(height + 1))
    places = edges[:-1, None] + np.arange(count)
    real = (places < edges[1:, None]).ravel()
    chosen = order[places.ravel()[real]]
    best = np.full(len(real), -np.inf, scores.dtype), np.full(len(real), np.iinfo(np.intp).max)
    best[0][real], best[1][real] = scores[chosen], columns[chosen]
    return np.repeat(np.arange(height), count), *best
