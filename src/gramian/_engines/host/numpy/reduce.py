"""Reduces tiles along their rows, merging in a fixed order and in float64."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from gramian._arrays.libraries import FLOAT64, host_block, length, spans
from gramian._core.reductions import Partial, TopK
from gramian._engines.host.numpy.tiles import Stretch, Tiles, share_columns
from gramian._engines.host.numpy.topk import best_of_rows
from gramian._engines.threads import map_in_threads

_FAST_PATHS: dict[type, Callable[..., Partial]] = {TopK: best_of_rows}


def reduce_rows(tiles: Tiles, advance: Callable[[float], None]) -> Any:
    job, result = tiles.job, None
    for band in spans(job.shape[0], tiles.layout.band):
        concluded = job.conclude(_reduce_band(tiles, band, advance), tiles.formula, np)
        parts = concluded if isinstance(concluded, tuple) else (concluded,)
        if result is None:
            result = tuple(map(job.room_for, parts))
        for whole, part in zip(result, parts, strict=True):
            whole[band] = part
    assert result is not None
    return result if isinstance(concluded, tuple) else result[0]


def _reduce_band(tiles: Tiles, band: slice, advance: Callable[[float], None]) -> Partial:
    job, layout = tiles.job, tiles.layout
    merge = functools.partial(job.row_reduction.merge, xp=np)
    strips = spans(band.stop, layout.strip, band.start)
    merged: dict[int, Partial] = {}
    for span in spans(job.shape[1], layout.panel):
        operand = None if job.operand is None else host_block(job.operand, span, job.dtype)
        groups = share_columns(tiles.panel(span), len(strips), layout.threads)
        tasks = [(strip, group) for strip in strips for group in groups]
        reduce = functools.partial(_reduce_strip, tiles, operand, span.start, merged, advance)
        partials = map_in_threads(reduce, tasks, layout.threads)
        for (strip, _), partial in zip(tasks, partials, strict=True):
            earlier = merged.get(strip.start)
            merged[strip.start] = partial if earlier is None else merge(earlier, partial)
        del groups, tasks, partials, reduce, _  # before the next panel is prepared
    return _stack(list(merged.values()))


def _reduce_strip(
    tiles: Tiles,
    operand: np.ndarray | None,
    panel_start: int,
    merged: dict[int, Partial],
    advance: Callable[[float], None],
    task: tuple[slice, list[Stretch]],
) -> Partial:
    (strip, group), reduction = task, tiles.job.row_reduction
    operands = [
        None if operand is None else operand[c.span.start - panel_start : c.span.stop - panel_start]
        for c in group
    ]

    def reduce_block(rows: Stretch) -> Partial:
        if fast := _FAST_PATHS.get(type(reduction)):
            own = slice(rows.span.start - strip.start, rows.span.stop - strip.start)
            earlier = tuple(part[own] for part in merged.get(strip.start, ()))
            return fast(tiles, rows, group, reduction, earlier)
        total: Partial = ()
        for columns, part in zip(group, operands, strict=True):
            new = reduction.reduce(tiles.tile(rows, columns), part, columns.span.start, np)
            total = reduction.merge(total, new, np) if total else tuple(map(_widened, new))
        return total

    partial = _stack([reduce_block(rows) for rows in tiles.rows(strip).split(tiles.layout.tile[0])])
    advance(length(strip) * (group[-1].span.stop - group[0].span.start))
    return partial


def _widened(part: np.ndarray) -> np.ndarray:
    return part.astype(FLOAT64) if part.dtype.kind == "f" else part


def _stack(partials: list[Partial]) -> Partial:
    if len(partials) == 1:
        return partials[0]
    return tuple(np.concatenate(parts) for parts in zip(*partials, strict=True))
