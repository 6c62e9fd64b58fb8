"""Tiles that BLAS makes, for points too long to sum in registers."""

from typing import Any

from gramian._core.job import Job
from gramian._engines.host.compiled import statistics
from gramian._engines.host.compiled.frames import Frame, Scratch, located
from gramian._engines.host.compiled.recipe import Ingredient
from gramian._engines.host.compiled.sources.base import Feed, Source
from gramian._engines.host.numpy import points
from gramian._engines.host.numpy.tiler import Block, Tiler
from gramian._engines.host.numpy.workspace import Workspace
from gramian._engines.host.schedule import Appetite, Schedule

_FRAME = Frame(**statistics.HEAD)


class Stored(Source):
    """One of the NumPy engine's tilers writes each tile, and compiled code reads it back."""

    uses_blas = True

    def __init__(self, job: Job, tiler: Tiler) -> None:
        self._tiler, self.formulation = tiler, tiler.formulation
        self.note = tiler.note or "BLAS makes the tiles" * (tiler.formulation == "expansion")
        # An entry has float64 sums, masks and repairs too.
        tile = Appetite(tile_entries=1 << 21, entry_bytes=job.dtype.itemsize + 40)
        self.appetite = points.appetite_of(job, tiler) + tile

    def feed(self, job: Job, ingredient: Ingredient, schedule: Schedule) -> Feed:
        return _Tiles(self._tiler, job, ingredient, schedule)


class _Tiles:
    def __init__(self, tiler: Tiler, job: Job, ingredient: Ingredient, schedule: Schedule) -> None:
        self._tiler, self._job, self._ingredient = tiler, job, ingredient
        self._columns, self._workspace = points.columns_of(job, tiler, schedule), Workspace()

    def rows(self, span: slice) -> Block:
        return self._tiler.rows(points.read(self._job.x, span, self._job, self._tiler))

    def frame(self, rows: Any, span: slice, shape: tuple[int, int], scratch: Scratch) -> bytes:
        ingredient, size, dtype = self._ingredient, shape[0] * shape[1], self._job.dtype
        # The code reads whole steps, so up to one of them past the last row.
        padded = self._workspace.tile("tile", (1, size + ingredient.registers.step), dtype)
        padded[0, size:] = 0
        tile = padded[0, :size].reshape(shape)
        self._tiler.fill(rows, self._columns(span), tile, self._workspace)
        return _FRAME.pack(*located(tile, dtype, shape), _FRAME.slots, ingredient.cap, 0, 0, 0)
