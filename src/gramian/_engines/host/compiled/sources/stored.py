"""Tiles that BLAS makes, for points too long to sum in registers."""

from typing import Any

from gramian._core.job import Job
from gramian._engines.host.compiled import statistics
from gramian._engines.host.compiled.frames import Frame, Scratch, located
from gramian._engines.host.compiled.recipe import Ingredient
from gramian._engines.host.compiled.sources.base import Feed, Source
from gramian._engines.host.numpy import points
from gramian._engines.host.numpy.tiler import Tiler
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
        tiler, workspace = self._tiler, Workspace()
        columns = points.columns_of(job, tiler, schedule)

        def frame(rows: Any, span: slice, shape: tuple[int, int], scratch: Scratch) -> bytes:
            size = shape[0] * shape[1]
            # The code reads whole steps, so up to one of them past the last row.
            padded = workspace.tile("tile", (1, size + ingredient.registers.step), job.dtype)
            padded[0, size:] = 0
            tile = padded[0, :size].reshape(shape)
            tiler.fill(rows, columns(span), tile, workspace)
            return _FRAME.pack(
                *located(tile, job.dtype, shape), _FRAME.slots, ingredient.cap, 0, 0, 0
            )

        return Feed(lambda span: tiler.rows(points.read(job.x, span, job, tiler)), frame)
