"""A job made ready to run: its program, tilers and layout, and the tiles they give."""

from dataclasses import dataclass

import numpy as np

from gramian._arrays.cache import remembered
from gramian._arrays.libraries import length, spans
from gramian._core.formula import Formula
from gramian._core.job import Job
from gramian._engines.host.numpy import sides
from gramian._engines.host.numpy.choice import choose_tiler
from gramian._engines.host.numpy.expansion import Expansion
from gramian._engines.host.numpy.layout import make_layout
from gramian._engines.host.numpy.program import Program
from gramian._engines.host.numpy.tiler import Block, Tiler
from gramian._engines.host.numpy.workspace import Workspace
from gramian._engines.threads import map_in_threads, raise_if_stopped

_CACHED_BYTES = 4 << 20  # a larger tile gains nothing from a buffer of its own


@dataclass(slots=True)
class Stretch:
    """Consecutive points of one side, prepared for each statistic."""

    span: slice
    blocks: list[Block]

    def cut(self, span: slice) -> "Stretch":
        if span == self.span:
            return self
        local = slice(span.start - self.span.start, span.stop - self.span.start)
        return Stretch(span, [block.cut(local) for block in self.blocks])

    def split(self, step: int) -> list["Stretch"]:
        return [self.cut(span) for span in spans(self.span.stop, step, self.span.start)]


class Tiles:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.formula = formula = Formula(job.kernel)
        self.program = Program(
            lambda tiles: job.reduction.view(formula, tiles, np), len(formula.statistics), job.dtype
        )
        room = job.options.budget()
        self.tilers = [
            choose_tiler(job, formula, index, factor, room)
            for index, factor in enumerate(self.program.factors)
        ]
        self.layout = make_layout(job, self.tilers, self.program.buffers, self.program.cost)
        self.workspace = Workspace()

    def rows(self, span: slice) -> Stretch:
        return Stretch(span, [t.rows(self._read(self.job.x, span, t)) for t in self.tilers])

    def panel(self, span: slice) -> list[Stretch]:
        """The columns in `span`, prepared one tile's width at a time."""
        kept = [self._kept_columns(tiler) for tiler in self.tilers]

        def prepare(part: slice) -> Stretch:
            blocks = [
                tiler.columns(self._read(self.job.y, part, tiler))
                if whole is None
                else whole.cut(part)
                for tiler, whole in zip(self.tilers, kept, strict=True)
            ]
            return Stretch(part, blocks)

        parts = spans(span.stop, self.layout.tile[1], span.start)
        heavy = None in kept and length(span) * self.job.features > 1 << 17
        return map_in_threads(prepare, parts, self.layout.threads if heavy else 1)

    def _kept_columns(self, tiler: Tiler) -> Block | None:
        """All the columns, if `Points` holds them for us."""
        job = self.job
        if (
            job.y_cache is None
            or not isinstance(tiler, Expansion)
            or not isinstance(job.y, np.ndarray)
        ):
            return None
        key = sides.signature(tiler.target.statistic), job.dtype, tiler.centre.tobytes()
        return remembered(
            job.y_cache,
            "columns",
            key,
            lambda: tiler.columns(self._read(job.y, slice(None), tiler)),
        )

    def _read(self, side: np.ndarray, span: slice, tiler: Tiler) -> np.ndarray:
        return sides.read(side, span, tiler.target.statistic, self.job.dtype, tiler.takes_sparse)

    def tile(self, rows: Stretch, columns: Stretch, out: np.ndarray | None = None) -> np.ndarray:
        """The reduction's view of one tile: in `out`, or in a buffer that the next tile reuses."""
        raise_if_stopped()
        job, workspace, identity = self.job, self.workspace, self.program.is_identity
        shape = length(rows.span), length(columns.span)
        offset = rows.span.start - columns.span.start
        tiles, reach = [], 0.0
        for index, tiler in enumerate(self.tilers):
            if index == 0 and out is not None and (identity or out.nbytes > _CACHED_BYTES):
                tile = out
            else:
                tile = workspace.tile(index, shape, job.dtype)
            reach = max(
                reach, tiler.fill(rows.blocks[index], columns.blocks[index], tile, workspace)
            )
            if job.symmetric and tiler.target.statistic.is_distance:
                _set_diagonal(tile, offset, 0.0)
            tiles.append(tile)
        view = tiles[0] if identity else self.program(tiles, reach, out, workspace)
        if job.skipped_diagonal is not None:
            _set_diagonal(view, offset + job.skipped_diagonal, job.row_reduction.masked)
        return view


def _set_diagonal(tile: np.ndarray, offset: int, value: float) -> None:
    if -tile.shape[0] < offset < tile.shape[1]:
        np.fill_diagonal(tile[max(0, -offset) :, max(0, offset) :], value)


def share_columns(panel: list[Stretch], strips: int, threads: int) -> list[list[Stretch]]:
    """The panel in as many groups as it takes to give every thread work."""
    groups = 1 if threads == 1 else min(len(panel), -(-4 * threads // strips))
    return [panel[span] for span in spans(len(panel), -(-len(panel) // groups))]
