"""Tiles that BLAS makes, for points too long to sum in registers."""

from typing import Any

from gramian._arrays.libraries import Array
from gramian._core.job import Job
from gramian._engines.host.compiled import statistics
from gramian._engines.host.compiled.frames import Frame, Scratch, located
from gramian._engines.host.compiled.recipe import Ingredient
from gramian._engines.host.compiled.schedule import Appetite, Schedule
from gramian._engines.host.compiled.sources.base import Feed, Source
from gramian._engines.host.numpy import sides
from gramian._engines.host.numpy.layout import point_bytes
from gramian._engines.host.numpy.tiler import Block, Tiler
from gramian._engines.host.numpy.workspace import Workspace

_FRAME = Frame(**statistics.HEAD)


class Stored(Source):
    """One of the NumPy engine's tilers writes each tile, and compiled code reads it back."""

    uses_blas = True

    def __init__(self, ingredient: Ingredient, job: Job, tiler: Tiler) -> None:
        self.ingredient, self.tiler, self.formulation = ingredient, tiler, tiler.formulation
        self.note = tiler.note or "BLAS makes the tiles" * (tiler.formulation == "expansion")
        per_point = point_bytes(job, tiler)
        self.shared_bytes = per_point * job.shape[1]
        self.appetite = Appetite(
            pair_nanoseconds=tiler.nanoseconds,
            row_nanoseconds=per_point / 16,
            column_nanoseconds=per_point / 16,
            row_bytes=per_point,
            column_bytes=per_point,
            tile_entries=1 << 21,
            entry_bytes=job.dtype.itemsize + 40,  # float64 sums, masks and repairs
        )

    def feed(self, job: Job, schedule: Schedule, shares: bool, budget: int) -> Feed:
        return _Tiles(self, job, shares)


class _Tiles:
    def __init__(self, source: Stored, job: Job, shares: bool) -> None:
        self._ingredient, self._tiler, self._job = source.ingredient, source.tiler, job
        self._workspace = Workspace()
        self._shared: dict[tuple[int, int], Block] | None = {} if shares else None

    def _read(self, side: Array, span: slice) -> Array:
        statistic, sparse = self._ingredient.statistic, self._tiler.takes_sparse
        return sides.read(side, span, statistic, self._job.dtype, sparse)

    def rows(self, span: slice) -> Block:
        return self._tiler.rows(self._read(self._job.x, span))

    def frame(self, rows: Any, span: slice, shape: tuple[int, int], scratch: Scratch) -> bytes:
        ingredient, size, key = self._ingredient, shape[0] * shape[1], (span.start, span.stop)
        known = {} if self._shared is None else self._shared
        if key not in known:
            known[key] = self._tiler.columns(self._read(self._job.y, span))
        # The code reads whole steps, so up to one of them past the last row.
        padded = self._workspace.tile(
            "tile", (1, size + ingredient.registers.step), ingredient.dtype
        )
        padded[0, size:] = 0
        tile = padded[0, :size].reshape(shape)
        self._tiler.fill(rows, known[key], tile, self._workspace)
        place = located(tile, ingredient.dtype, shape)
        return _FRAME.pack(*place, _FRAME.slots, ingredient.cap, 0, 0, 0)
