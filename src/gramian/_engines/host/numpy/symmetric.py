"""k(X) @ V from the tiles above the diagonal, each used for its rows and for its columns."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gramian._arrays.libraries import FLOAT64, Array, host_block, length, spans
from gramian._core.job import Job
from gramian._core.reductions import Product
from gramian._core.reductions.product import multiply
from gramian._engines.host.numpy.tiles import Stretch, Tiles
from gramian._engines.threads import map_in_threads

_MOST_COLUMNS = 16  # beyond this the products with V outweigh the tiles
_LANES_PER_THREAD = 4


def lanes_for(tiles: Tiles) -> int:
    """How many separate sums to keep; 0 if the job is better done tile by tile."""
    job, layout = tiles.job, tiles.layout
    if not (job.symmetric and type(job.reduction) is Product) or job.skipped_diagonal:
        return 0
    n, outputs = job.arrays[2].shape
    if outputs > _MOST_COLUMNS or not 4 * layout.strip <= n <= layout.panel:
        return 0
    lanes = min(_LANES_PER_THREAD * layout.threads, layout.budget // (32 * n * outputs) - 1)
    return (
        0 if any(t.takes_sparse for t in tiles.tilers) else max(0, lanes - lanes % layout.threads)
    )


def multiply_symmetric(tiles: Tiles, lanes: int, advance: Callable[[float], None]) -> np.ndarray:
    job, layout = tiles.job, tiles.layout
    n = job.shape[0]
    vectors = host_block(job.operand, slice(None), job.dtype)
    panel, strips = tiles.panel(slice(0, n)), spans(n, layout.strip)

    def sum_lane(lane: int) -> np.ndarray:
        # Each lane owns fixed strips, so the order of additions does not depend on timing.
        total = np.zeros(vectors.shape[::-1], FLOAT64)
        for strip in strips[lane::lanes]:
            square = _within(panel, strip.start, strip.stop)
            beyond = _within(panel, strip.stop, n)
            for rows in tiles.rows(strip).split(layout.tile[0]):
                own = total[:, rows.span].T
                for columns in square:
                    own += multiply(tiles.tile(rows, columns), vectors[columns.span], np)
                _add_both_ways(tiles, rows, beyond, (vectors, vectors), (total, total))
            advance(length(strip) * (2 * (n - strip.stop) + length(strip)))
        return total

    total, *others = map_in_threads(sum_lane, range(lanes), layout.threads)
    for other in others:
        total += other
    return np.ascontiguousarray(total.T, job.dtype)


def both_ways(job: Job, row_operand: Array) -> tuple[np.ndarray, np.ndarray]:
    """K @ job.operand and K.T @ row_operand on the calling thread, from one pass over K."""
    job = replace(job, options=replace(job.options, threads=1))

    def add_up(job: Job) -> tuple[np.ndarray, np.ndarray]:
        tiles = Tiles(job)
        layout, (n, m) = tiles.layout, job.shape
        u, v = (host_block(a, slice(None), job.dtype) for a in (row_operand, job.operand))
        sums = np.zeros((v.shape[1], n)), np.zeros((u.shape[1], m))
        for span in spans(m, layout.panel):
            panel = tiles.panel(span)
            for strip in spans(n, layout.strip):
                for rows in tiles.rows(strip).split(layout.tile[0]):
                    _add_both_ways(tiles, rows, panel, (u, v), sums)
        return sums[0].T.astype(job.dtype), sums[1].T.astype(job.dtype)

    return map_in_threads(add_up, [job], 1)[0]


def _add_both_ways(
    tiles: Tiles,
    rows: Stretch,
    panel: list[Stretch],
    operands: tuple[np.ndarray, np.ndarray],
    transposed_sums: tuple[np.ndarray, np.ndarray],
) -> None:
    own, weights = transposed_sums[0][:, rows.span].T, operands[0][rows.span].T
    for columns in panel:
        tile = tiles.tile(rows, columns)
        own += multiply(tile, operands[1][columns.span], np)
        transposed_sums[1][:, columns.span] += multiply(weights, tile, np)


def _within(panel: list[Stretch], start: int, stop: int) -> list[Stretch]:
    clipped = ((c, slice(max(start, c.span.start), min(stop, c.span.stop))) for c in panel)
    return [columns.cut(span) for columns, span in clipped if length(span) > 0]
