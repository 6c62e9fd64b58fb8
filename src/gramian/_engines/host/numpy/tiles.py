"""A job's tiles from its tilers and its program, in sizes that suit NumPy and BLAS."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from gramian._arrays.libraries import fold_pairwise, host_block, length, spans
from gramian._arrays.memory import format_bytes
from gramian._core.formula import Formula
from gramian._core.job import Job
from gramian._core.plan import Plan
from gramian._core.reductions import Partial, Product, TopK
from gramian._core.reductions.product import multiply
from gramian._engines.host.execution import plan_of
from gramian._engines.host.numpy import points
from gramian._engines.host.numpy.choice import choose_tiler
from gramian._engines.host.numpy.direct import FeatureByFeature, HandedOn
from gramian._engines.host.numpy.program import Program
from gramian._engines.host.numpy.tiler import Block
from gramian._engines.host.numpy.topk import Best
from gramian._engines.host.numpy.workspace import Workspace
from gramian._engines.host.schedule import Appetite, Grain, Schedule, Traits, schedule_for
from gramian._engines.host.tiles import Tiles
from gramian._engines.threads import available_threads, raise_if_stopped

_TILE_BYTES = 768 << 10  # most of a core's L2 cache
# Past the L2 cache, but threads lose more by queueing for the interpreter lock between tiles.
_THREADED_TILE_BYTES = 2 << 20
_CACHED_BYTES = 4 << 20  # a larger tile gains nothing from a buffer of its own
_FORMULA_BYTES = 8 << 20
_SCRATCH_BYTES = 40  # per entry of a tile: float64 sums, masks, repairs and reductions
_MOST_HALVED_COLUMNS = 16  # beyond this the products with V outweigh the tiles
_TRANSPOSED_AT_ONCE = 64  # rows, so that what a transposed copy reads stays in the L1 cache
_BELOW_DIAGONAL = np.tri(_TRANSPOSED_AT_ONCE, k=-1, dtype=bool)


class NumPyTiles(Tiles):
    uses_blas = True

    def __init__(self, job: Job, threads: int | None = None) -> None:
        self.job = job
        self.formula = formula = Formula(job.kernel)
        self.program = Program(
            lambda tiles: job.reduction.view(formula, tiles, np), len(formula.statistics), job.dtype
        )
        self.tilers = [
            choose_tiler(job, formula, index, factor)
            for index, factor in enumerate(self.program.factors)
        ]
        self.schedule = self._schedule(threads or job.options.threads or available_threads())
        self.workspace = Workspace()
        self.columns: list[Callable[[slice], Block]] = []

    def _schedule(self, threads: int) -> Schedule:
        job, program, traits = self.job, self.program, Traits.of(self.job)
        halves = type(job.reduction) is Product and traits.outputs <= _MOST_HALVED_COLUMNS
        half = traits.may_mirror and (job.is_mirrored or (halves and traits.sums(threads) > 0))
        (rows, entries), outputs, (n, m) = self._best_tile(threads), job.partial_size, job.shape
        steps = self.formula.tiles - len(self.tilers)  # of pair formulas, each with a temporary
        if steps:
            entries = max(1 << 10, min(entries, _FORMULA_BYTES // (steps * traits.itemsize)))
            rows, steps = min(32, math.isqrt(entries)), steps + 2 * sum(job.reduction.layers)
        if half:
            rows = min(math.isqrt(entries), max(360 if job.is_mirrored else 512, n // 12))
        else:
            rows = max(rows, entries // m)
        passes, buffers = program.cost + steps, program.buffers + steps
        own = Appetite(
            call_nanoseconds=150_000,
            pair_nanoseconds=traits.itemsize * (0.1 + 0.05 * passes + 0.005 * outputs),
            row_bytes=32 * outputs,
            entry_bytes=buffers * traits.itemsize + _SCRATCH_BYTES + 80 * job.reduction.ranks,
            tile_entries=entries,
        )
        appetite = sum((points.appetite_of(job, tiler) for tiler in self.tilers), own)
        schedule = schedule_for(traits, appetite, Grain(strip=rows), half, threads)
        if 2 * schedule.least_budget > traits.budget:  # as much again, for samples and repairs
            raise ValueError(
                f"points of {job.features:,} features need a max_memory of at least "
                f"{format_bytes(2 * schedule.least_budget)}, got {format_bytes(traits.budget)}"
            )
        return schedule

    def _best_tile(self, threads: int) -> tuple[int, int]:
        """Its rows and its entries."""
        job, lead = self.job, max(self.tilers, key=lambda tiler: tiler.nanoseconds)
        depth = max(lead.target.features, job.partial_size)
        entries = (_TILE_BYTES if threads == 1 else _THREADED_TILE_BYTES) // job.dtype.itemsize
        if lead.takes_sparse:
            rows, entries = 256, 1 << 19
        elif isinstance(lead, FeatureByFeature):
            rows = 64  # a ufunc wants long rows
        elif lead.formulation == "cdist":
            rows, entries = 256, 256 * min(256, max(64, 32768 // depth))
        elif depth > 160:
            return 1024, 1 << 21  # so that BLAS packs each point less often
        else:  # long rows are faster to write
            rows = 64 if job.reduction.stores_matrix and depth < 10 else 384
        # Python holds the interpreter lock between tiles, so more threads need larger ones.
        growth = min(8, max(1, threads // 8))
        return rows * growth, entries * growth

    def plan(self) -> Plan:
        distances = [t for t in self.tilers if t.target.statistic.is_distance] or self.tilers
        notes = (tiler.note for tiler in self.tilers)
        return plan_of(self.schedule, "numpy", distances[0].formulation, notes)

    def with_columns(self) -> "NumPyTiles":
        """Ready to run. A plan needs none of this."""
        self.columns = [points.columns_of(self.job, t, self.schedule) for t in self.tilers]
        return self

    def strip(self, rows: slice) -> "_Strip":
        return _Strip(self, rows)


class _Strip:
    def __init__(self, tiles: NumPyTiles, span: slice) -> None:
        self._tiles, self._job, self._span = tiles, tiles.job, span
        self._rows = [t.rows(points.read(tiles.job.x, span, tiles.job, t)) for t in tiles.tilers]

    def store(self, columns: slice, out: np.ndarray, mirror: np.ndarray | None) -> None:
        if mirror is None:
            self._tile(columns, out)
            return
        tile = self._tile(columns)[0]
        if columns.start == self._span.start:
            copy_upper_to_lower(tile[:, : len(tile)])
        for span in spans(len(tile), _TRANSPOSED_AT_ONCE):
            mirror[:, span] = tile[span].T
        out[...] = tile

    def reduce(self, pieces: Iterable[slice]) -> Partial:
        job, reduction = self._job, self._job.row_reduction
        if type(reduction) is TopK:
            best = Best(reduction, self._tiles.formula, self._rows[0].points, job.dtype)
            for columns in pieces:
                tile, blocks = self._tile(columns)
                best.add(tile, blocks[0].points, columns.start)
            return best.partial()

        def partial(columns: slice) -> Partial:
            operand = None if job.operand is None else host_block(job.operand, columns, job.dtype)
            return reduction.reduce(self._tile(columns)[0], operand, columns.start, np)

        # A partial may be a view of its tile, which the next one overwrites.
        partials = (tuple(map(np.array, partial(columns))) for columns in pieces)
        return fold_pairwise(functools.partial(reduction.merge, xp=np), partials)

    def multiply(
        self, columns: slice, vectors: np.ndarray, own: np.ndarray, mirrored: np.ndarray | None
    ) -> np.ndarray:
        tile = self._tile(columns)[0]
        if mirrored is not None:
            mirrored += multiply(own.T, tile, np)
        return multiply(tile, vectors, np)

    def _tile(self, span: slice, out: np.ndarray | None = None) -> tuple[np.ndarray, list[Block]]:
        """The reduction's view, in `out` or in a buffer that the next reuses; and its columns."""
        raise_if_stopped()
        job, program, workspace = self._job, self._tiles.program, self._tiles.workspace
        columns = [prepared(span) for prepared in self._tiles.columns]
        shape, offset = (length(self._span), length(span)), self._span.start - span.start
        tiles, reach = list[Any](), 0.0
        for index, tiler in enumerate(self._tiles.tilers):
            if isinstance(tiler, HandedOn):
                tiles.append(tiler.pairs(self._rows[index], columns[index]))
                continue
            is_direct = out is not None and (program.is_identity or out.nbytes > _CACHED_BYTES)
            tile: Any = out if is_direct and index == 0 else workspace.tile(index, shape, job.dtype)
            reach = max(reach, tiler.fill(self._rows[index], columns[index], tile, workspace))
            if job.symmetric and tiler.target.statistic.is_distance:
                _set_diagonal(tile, offset, 0.0)
            tiles.append(tile)
        whole = *job.reduction.layers, *shape
        view = tiles[0] if program.is_identity else program(tiles, reach, out, workspace, whole)
        if job.skipped_diagonal is not None:
            _set_diagonal(view, offset + job.skipped_diagonal, job.row_reduction.masked)
        return view, columns


def _set_diagonal(tile: np.ndarray, offset: int, value: float) -> None:
    rows = np.arange(max(0, -offset), min(tile.shape[-2], tile.shape[-1] - offset))
    tile[..., rows, rows + offset] = value


def copy_upper_to_lower(tile: np.ndarray) -> None:
    for span in spans(len(tile), _TRANSPOSED_AT_ONCE):
        square, size = tile[span, span], length(span)
        np.copyto(square, square.T, where=_BELOW_DIAGONAL[:size, :size])
        tile[span.stop :, span] = tile[span, span.stop :].T
