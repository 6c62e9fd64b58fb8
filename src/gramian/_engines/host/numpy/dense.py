"""Stores every tile. For k(X), each tile above the diagonal is mirrored below it."""

from collections.abc import Callable

import numpy as np

from gramian._arrays.libraries import length, spans
from gramian._engines.host.numpy.tiles import Stretch, Tiles, share_columns
from gramian._engines.threads import map_in_threads

_TRANSPOSED_AT_ONCE = 64  # rows, so that what a transposed copy reads stays in the L1 cache


def store(tiles: Tiles, advance: Callable[[float], None]) -> np.ndarray:
    job, layout = tiles.job, tiles.layout
    n, m = job.shape
    out = np.empty((n, m), job.dtype) if job.out is None else np.asarray(job.out)
    corner: list[tuple[Stretch, Stretch]] = []

    def store_strip(task: tuple[slice, list[Stretch]]) -> None:
        strip, group = task
        for rows in tiles.rows(strip).split(layout.tile[0]):
            for columns in group:
                if job.out is not None and (rows.span.stop, columns.span.stop) == (n, m):
                    corner.append((rows, columns))
                elif not job.symmetric:
                    _store(tiles, rows, columns, out)
                elif rows.span.start <= columns.span.start:
                    _store_mirrored(tiles, rows, columns, out)
        advance(length(strip) * sum(length(columns.span) for columns in group))

    for span in spans(m, layout.panel):
        strips = spans(span.stop if job.symmetric else n, layout.strip)
        groups = share_columns(tiles.panel(span), len(strips), layout.threads)
        # Threads on different rows do not race to fault in the same pages.
        map_in_threads(store_strip, [(s, g) for g in groups for s in strips], layout.threads)
        advance((n - strips[-1].stop) * length(span))
        del groups  # before the next panel is prepared
    if corner:
        if isinstance(job.out, np.memmap):
            job.out.flush()
        map_in_threads(lambda pair: _store_corner(tiles, *pair, out), corner, 1)
    return out


def _store(tiles: Tiles, rows: Stretch, columns: Stretch, out: np.ndarray) -> None:
    block = out[rows.span, columns.span]
    if out.flags.c_contiguous:
        tiles.tile(rows, columns, block)
    else:
        block[...] = tiles.tile(rows, columns)


def _store_mirrored(tiles: Tiles, rows: Stretch, columns: Stretch, out: np.ndarray) -> None:
    tile = tiles.tile(rows, columns)
    if rows.span == columns.span:
        copy_upper_to_lower(tile)
    else:
        mirror = out[columns.span, rows.span]
        for span in spans(len(tile), _TRANSPOSED_AT_ONCE):
            mirror[:, span] = tile[span].T
    out[rows.span, columns.span] = tile


def _store_corner(tiles: Tiles, rows: Stretch, columns: Stretch, out: np.ndarray) -> None:
    """The last entry marks `out` as whole, so it is written once, and after all the others."""
    tile = tiles.tile(rows, columns)
    if tiles.job.symmetric:
        copy_upper_to_lower(tile)
    block = out[rows.span, columns.span]
    block[:-1], block[-1, :-1] = tile[:-1], tile[-1, :-1]
    block[-1, -1] = tile[-1, -1]


_BELOW_DIAGONAL = np.tri(_TRANSPOSED_AT_ONCE, k=-1, dtype=bool)


def copy_upper_to_lower(tile: np.ndarray) -> None:
    for span in spans(len(tile), _TRANSPOSED_AT_ONCE):
        square, size = tile[span, span], length(span)
        np.copyto(square, square.T, where=_BELOW_DIAGONAL[:size, :size])
        tile[span.stop :, span] = tile[span, span.stop :].T
