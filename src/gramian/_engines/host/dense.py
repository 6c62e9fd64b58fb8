"""Fills the dense matrix. For k(X), the calls right of the diagonal fill their mirror image too."""

import numpy as np

from gramian._arrays.libraries import length
from gramian._engines.host.tiles import Advance, Strip, Tiles, is_passable


def store(tiles: Tiles, advance: Advance) -> np.ndarray:
    job, schedule, half = tiles.job, tiles.schedule, tiles.schedule.half
    n, m = job.shape
    out = np.empty((n, m), job.dtype) if job.out is None else np.asarray(job.out)
    in_place = job.out is None or is_passable(out, job.dtype)
    corner: list[tuple[Strip, slice, slice]] = []

    def store_task(task: tuple[slice, list[slice]]) -> None:
        rows, pieces = task
        strip = tiles.strip(rows)
        for columns in pieces:
            if job.out is not None and rows.stop == n and columns.stop == m:
                corner.append((strip, rows, columns))
            elif in_place:
                strip.store(columns, out[rows, columns], out[columns, rows] if half else None)
            else:
                out[rows, columns] = tile = _apart(tiles, strip, rows, columns)
                if half:
                    out[columns, rows] = tile.T
            pairs = length(rows) * length(columns)
            advance(
                2 * pairs - length(rows) ** 2 * (rows.start == columns.start) if half else pairs
            )

    def store_corner(task: tuple[Strip, slice, slice]) -> None:
        """The last entry marks `out` as whole, so it is written once, and after all the others."""
        tile, block = _apart(tiles, *task), out[task[1:]]
        block[:-1], block[-1, :-1] = tile[:-1], tile[-1, :-1]
        if isinstance(job.out, np.memmap):
            job.out.flush()
        block[-1, -1] = tile[-1, -1]

    tiles.map(store_task, schedule.stored)
    if corner:
        tiles.map(store_corner, corner)
    return out


def _apart(tiles: Tiles, strip: Strip, rows: slice, columns: slice) -> np.ndarray:
    """A whole tile, in an array of its own."""
    tile = np.empty((length(rows), length(columns)), tiles.job.dtype)
    on_diagonal = tiles.schedule.half and rows.start == columns.start
    mirror = np.empty(tile.shape[::-1], tile.dtype) if on_diagonal else None
    strip.store(columns, tile, mirror)
    if mirror is not None:
        square = len(tile)
        np.copyto(tile[:, :square], mirror[:square], where=np.tri(square, k=-1, dtype=bool))
    return tile
