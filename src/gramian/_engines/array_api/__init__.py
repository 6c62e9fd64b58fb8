"""The engine for any Array API library. It never writes in place, so autograd sees it all.

It takes a stack as one tile.
"""

import math
from collections.abc import Callable
from typing import Any

import array_api_compat
import numpy as np

from gramian._arrays.inputs import leading_array
from gramian._arrays.libraries import (
    FLOAT32,
    Array,
    Namespace,
    fold_pairwise,
    is_tracked,
    join,
    length,
    library_of,
    namespace_of,
    spans,
)
from gramian._arrays.placement import Workspace
from gramian._core.accuracy import allowance, centre_of, expansion_error
from gramian._core.embeddings import Embedding
from gramian._core.formula import Formula, evaluated
from gramian._core.job import Job
from gramian._core.plan import Plan
from gramian._core.profiles import smooth
from gramian._core.progress import progress_bar
from gramian._core.reductions import Partial
from gramian._core.stack import by_member
from gramian._core.statistics import (
    COORDINATES,
    Coordinates,
    Dot,
    Pairs,
    SquaredDistance,
    Statistic,
    longest_sum,
)
from gramian._engines.interface import Prepared

_TILES_ALIVE = 16
_MOST_FEATURES_DIRECT = 4
_FEATURES_AT_ONCE = 4


def prepare(job: Job) -> Prepared:
    return Prepared(run, lambda: _Run(job).plan)


def run(job: Job) -> Any:
    # Libraries built on NumPy warn of the overflows that the ceiling and the repair absorb.
    with np.errstate(all="ignore"):
        return _Run(job).result()


def most_members(job: Job) -> int:
    """How many of a stack fit one tile."""
    _, n, m = job.stack
    widest = max(job.features, job.vectors)
    return max(1, _Run(job).most_entries // max(n * m, max(n, m) * widest))


def tile(job: Job) -> tuple[Array, Array | None]:
    """A small job's whole view, as its reduction would get it, and its operand."""
    return _Run(job).tile_and_operand(slice(0, job.shape[0]), slice(0, job.shape[1]))


class _Run:
    def __init__(self, job: Job) -> None:
        lead = leading_array(job.arrays)
        if lead is None:
            lead = leading_array(job.kernel._leaves())
        self.job, self.stack, self.space = job, job.stack, Workspace(lead, job.dtype)
        self.xp, self.device = self.space.xp, self.space.device
        is_followed = any(map(is_tracked, [job.x, job.y, *job.kernel._leaves()]))
        formula = Formula(job.kernel._map(self._unrounded), smooth if is_followed else evaluated)
        self.formula = formula.cast(self.space.parameter)
        self.has_moving_parameters = any(map(is_tracked, job.kernel._leaves()))
        self.plan = self._make_plan(lead is not None and array_api_compat.is_lazy_array(lead))

    def _make_plan(self, lazy_library: bool) -> Plan:
        job = self.job
        formulation: str = job.options.formulation
        if job.members > 1:  # which have no centre in common
            formulation = "cdist"
        elif formulation == "auto":
            # The repair has data-dependent shapes, and ties in topk need exact distances.
            direct = lazy_library or job.reduction.ranks
            formulation = (
                "cdist" if direct or job.features <= _MOST_FEATURES_DIRECT else "expansion"
            )
        statistics, tiles = len(self.formula.statistics), self.formula.tiles
        per_entry = job.dtype.itemsize * (_TILES_ALIVE * statistics + 2 * (tiles - statistics))
        self.most_entries = entries = max(1, min(job.options.budget() // per_entry, 1 << 20))
        most_points = max(1, entries // job.features)
        rows = min(job.shape[0], math.isqrt(entries), most_points)
        columns = min(job.shape[1], entries // rows, most_points, 16384)
        tile = job.shape if job.members > 1 else job.options.tile or (rows, columns)
        return Plan(
            engine="array-api",
            device=str(self.device),
            formulation=formulation,
            tile=tile,
            memory=per_entry * max(tile[0] * tile[1], max(tile) * job.features),
        )

    def _convert(self, array: Array) -> Array:
        """A host array's layout must not change the order of a sum."""
        is_host = library_of(array) == "host"
        return self.space.array(np.ascontiguousarray(array) if is_host else array)

    def _unrounded(self, value: Any) -> Any:
        if self.xp is np or namespace_of(value) is not self.xp:
            return np.asarray(value, np.float64) if np.ndim(value) else float(value)
        return value if value.dtype == self.xp.float64 else self._convert(value)

    def _sides(self, rows: slice, points: slice, members: int) -> list[list[Array]]:
        """Both embedded for each statistic. A point meets only those of its own member."""
        xp = self.xp
        blocks = self._convert(self.job.x[rows, :]), self._convert(self.job.y[points, :])

        def origin(block: Array) -> Array:
            firsts = by_member(blocks[1], members, xp)[:, :1, :]
            firsts = xp.where(xp.isfinite(firsts), firsts, xp.zeros_like(firsts))
            spread = xp.broadcast_to(firsts, by_member(block, members, xp).shape)
            return xp.reshape(spread, block.shape)

        def embedded(block: Array, embedding: Embedding | None) -> Array:
            if embedding is not None and self.has_moving_parameters:
                embedding = embedding.about(lambda: origin(block), xp)
            return block if embedding is None else embedding(block, xp)

        return [[embedded(b, s.embedding) for s in self.formula.statistics] for b in blocks]

    def result(self) -> Any:
        job, xp = self.job, self.xp
        strip: Callable[[slice], Partial] = self._dense_strip
        if job.reduces_rows:
            strip = self._reduced_strip
        elif job.reduction.pairs_rows:
            strip = self._paired_strip
        strips = []
        with progress_bar(job.options.progress, job.shape[0], "rows") as advance:
            for rows in spans(job.shape[0], self.plan.tile[0]):
                strips.append(strip(rows))
                advance(length(rows))
        parts = tuple(join(part, 0, xp) for part in zip(*strips, strict=True))
        return job.conclude(parts, self.formula, xp) if strip == self._reduced_strip else parts[0]

    def _paired_strip(self, rows: slice) -> Partial:
        sides = self._sides(rows, rows, length(rows))
        triples = zip(self.formula.statistics, *sides, strict=True)
        return (self._view([statistic.paired(x, y, self.xp) for statistic, x, y in triples]),)

    def _dense_strip(self, rows: slice) -> Partial:
        if not self.job.symmetric:
            tiles = [self._tile(rows, span) for span in spans(self.job.shape[1], self.plan.tile[1])]
        else:
            tiles = [
                self._mirrored(rows, span) for span in spans(self.job.shape[1], self.plan.tile[0])
            ]
        return (join(tiles, 1, self.xp),)

    def _mirrored(self, rows: slice, columns: slice) -> Array:
        """A tile of k(X) that holds the same bits as its mirror image."""
        if rows.start > columns.start:
            return self._tile(columns, rows).T
        tile = self._tile(rows, columns)
        if rows.start < columns.start:
            return tile
        image = self.xp.reshape(by_member(tile, self.job.members, self.xp).mT, tile.shape)
        return self.xp.where(self._offsets(rows, columns) >= 0, tile, image)

    def _reduced_strip(self, rows: slice) -> Partial:
        job, xp, reduction = self.job, self.xp, self.job.row_reduction

        def reduce(columns: slice) -> Partial:
            return reduction.reduce(*self.tile_and_operand(rows, columns), columns.start, xp)

        parts = map(reduce, spans(job.shape[1], self.plan.tile[1]))
        return fold_pairwise(lambda left, right: reduction.merge(left, right, xp), parts)

    def tile_and_operand(self, rows: slice, columns: slice) -> tuple[Array, Array | None]:
        job, xp, tile = self.job, self.xp, self._tile(rows, columns)
        if job.skipped_diagonal is not None:
            skipped = self._offsets(rows, columns) == job.skipped_diagonal
            tile = xp.where(skipped, xp.full_like(tile, job.row_reduction.masked), tile)
        points = self.stack.points(rows, columns)
        return tile, None if job.operand is None else self._convert(job.operand[points, ...])

    def _offsets(self, rows: slice, columns: slice) -> Array:
        """Column minus row, for each entry of a tile."""
        i, j = (self.xp.arange(s.start, s.stop, device=self.device) for s in (rows, columns))
        return j[None, :] - i[:, None] % self.stack.rows

    def _tile(self, rows: slice, columns: slice) -> Array:
        xp, tiles = self.xp, []
        sides = self._sides(rows, self.stack.points(rows, columns), self.job.members)
        for index, (statistic, x, y) in enumerate(
            zip(self.formula.statistics, *sides, strict=True)
        ):
            if type(statistic) is SquaredDistance and self.plan.formulation == "expansion":
                tile = self._expanded(index, x, y)
                if self.job.symmetric and self.job.options.formulation == "expansion":
                    tile = xp.where(self._offsets(rows, columns) == 0, xp.zeros_like(tile), tile)
            elif type(statistic) is Coordinates:
                tile = self._pairs(x, y, rows, columns)
            else:
                x, y = (by_member(side, self.job.members, xp) for side in (x, y))
                tile = xp.reshape(_direct(statistic, x, y, xp), (length(rows), length(columns)))
            tiles.append(tile)
        return self._view(tiles)

    def _pairs(self, x: Array, y: Array, rows: slice, columns: slice) -> Pairs:
        xp, members, skipped = self.xp, self.job.members, self.job.skipped_diagonal
        y = by_member(y, members, xp)[:, None, :, :]
        if members > 1:  # each row meets the columns of its own member
            y = xp.broadcast_to(y, (members, self.stack.rows, *y.shape[2:]))
        pairs = COORDINATES.paired(x[:, None, :], xp.reshape(y, (-1, *y.shape[2:])), xp)
        counted = None if skipped is None else self._offsets(rows, columns) != skipped
        return pairs._replace(counted=counted)

    def _view(self, tiles: list[Array]) -> Array:
        ceiling = self.formula.ceiling(self.job.dtype)
        capped = [
            self.xp.where(tile > ceiling, self.xp.full_like(tile, ceiling), tile)
            if statistic.is_distance
            else tile
            for statistic, tile in zip(self.formula.statistics, tiles, strict=True)
        ]
        return self.job.reduction.view(self.formula, capped, self.xp)

    def _expanded(self, index: int, x: Array, y: Array) -> Array:
        xp, job, statistic = self.xp, self.job, self.formula.statistics[index]
        centre = centre_of(y, xp)
        a, b = (x - centre) * statistic.scale, (y - centre) * statistic.scale
        norms = xp.sum(a * a, axis=1)[:, None] + xp.sum(b * b, axis=1)[None, :]
        tile = norms - 2 * Dot().between(a, b, xp)
        tile = xp.where(tile < 0, xp.zeros_like(tile), tile)
        if job.options.formulation == "expansion":
            return tile
        if not xp.all(xp.isfinite(tile)):
            return _direct(statistic, x, y, xp)
        allowed = allowance(self.formula, index, job.reduction, job.dtype)
        error = expansion_error(x.shape[1], job.dtype, longest_sum(job.dtype == FLOAT32))
        # Pairs within rounding of zero are always redone, so that equal points give k(x, x).
        large = (norms > allowed.safe_norms(error)) | (tile <= error * norms)
        return _repaired(
            tile, large & (tile <= allowed.close_ratio(error) * norms), statistic, x, y, xp
        )


def _direct(statistic: Statistic, x: Array, y: Array, xp: Namespace) -> Array:
    entries = math.prod(x.shape[:-1]) * y.shape[-2]
    return statistic.between(x, y, xp, 1 if entries > 4096 else _FEATURES_AT_ONCE)


def _repaired(
    tile: Array, risky: Array, statistic: Statistic, x: Array, y: Array, xp: Namespace
) -> Array:
    rows, columns = xp.nonzero(risky)
    count, entries = rows.shape[0], tile.shape[0] * tile.shape[1]
    if count == 0:
        return tile
    if 4 * count > entries:
        return _direct(statistic, x, y, xp)
    exact = [
        statistic.paired(xp.take(x, rows[span], axis=0), xp.take(y, columns[span], axis=0), xp)
        for span in spans(count, max(1, entries // x.shape[1]))
    ]
    # The standard has no scatter: a running count gives each risky entry its place in `exact`.
    place = xp.cumulative_sum(xp.astype(xp.reshape(risky, (-1,)), rows.dtype))
    spread = xp.take(xp.concat([exact[0][:1], *exact]), place)
    return xp.where(risky, xp.reshape(spread, tile.shape), tile)
