"""The gradients of a `Total` on host arrays: vectors summed along rows, and others down columns."""

import dataclasses
import functools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gramian._arrays.libraries import FLOAT32, FLOAT64, spans
from gramian._core.job import Job
from gramian._core.pairs.binding import Binding, Sum
from gramian._core.pairs.gradients import gradient
from gramian._core.pairs.program import Program, Read, Source, X, Y, places_of
from gramian._core.pairs.rewrites import with_sums
from gramian._core.pairs.totals import PEAKS, Total
from gramian._core.reductions import VectorSum
from gramian._engines.interface import Engine

# Passes may round a log differently, and its exponential shows that once it is this far from 0.
_FARTHEST_FLOAT32_PEAK = 256.0
_MOST_POINTS = 1 << 17  # of a block's side


class _Pass(NamedTuple):
    """A vector formula whose x and y hold the rows of some arrays side by side."""

    program: Program
    sums: tuple[Sum, ...]
    arrays: dict[str | None, dict[Hashable, int]]  # for each side, how much of each is taken
    slopes: list[Read]  # what each piece of the vector is the slope in
    is_transposed: bool


class Gradient:
    """In some of the arrays. Making one raises `Unrecordable` if a rule is missing."""

    def __init__(self, total: Total, names: Sequence[Hashable], engine: Engine) -> None:
        self._names, self._engine, self._is_doubled = names, engine, total.is_doubled
        sources = total.sources(names)
        columns = [] if total.is_doubled else [s for s in sources if s.side == Y]
        # Parameters go with whichever pass there has to be.
        rows = [s for s in sources if s.side == X]
        (rows if rows or not columns else columns).extend(s for s in sources if s.side is None)
        passes = (_pass(total.program, frozenset(own), own is columns) for own in (rows, columns))
        self._passes = [each for each in passes if each is not None]

    @np.errstate(all="ignore")
    def __call__(self, job: Job, arrays: Mapping[Hashable, np.ndarray]) -> list[np.ndarray]:
        """The job gives the shape, the diagonal and the options."""
        found = {
            name: np.zeros(np.shape(arrays[name]), FLOAT64 if isinstance(name, int) else job.dtype)
            for name in self._names
        }
        halved = job.options.max_memory and job.options.max_memory // 2
        job = job.with_options(max_memory=halved, backend=None, progress=False)
        if needs_float64(job, arrays.get(PEAKS, np.zeros(1))):
            job = job.in_float64()
        for each in self._passes:
            self._add(each, job.transposed() if each.is_transposed else job, arrays, found)
        return list(found.values())

    def _add(
        self,
        own: _Pass,
        job: Job,
        arrays: Mapping[Hashable, np.ndarray],
        found: Mapping[Hashable, np.ndarray],
    ) -> None:
        numbers = [np.ravel(arrays[name])[:size] for name, size in own.arrays[None].items()]
        kernel = job.kernel._written(
            np.concatenate([np.zeros(0), *numbers]), Binding(own.program, own.sums, job.dtype)
        )
        reduction = VectorSum(sum(own.program.pieces))
        held = sum(own.arrays[X].values()) + sum(own.arrays[Y].values()) + 3 * reduction.length
        side = max(1, min(_MOST_POINTS, job.options.budget(1 / 8) // (16 * held)))
        work = dataclasses.replace(
            job, kernel=kernel, reduction=reduction, symmetric=False, kernel_cache=None
        )

        def side_by_side(which: str, span: slice) -> np.ndarray:
            parts = [arrays[name][span] for name in own.arrays[which]]
            sizes = own.arrays[which].values()
            parts = [p.reshape(len(p), -1)[:, :size] for p, size in zip(parts, sizes, strict=True)]
            return np.concatenate(
                parts or [np.zeros((span.stop - span.start, 1))], 1, dtype=job.dtype
            )

        stack = job.stack
        tile = side // max(stack.rows, stack.columns) * stack.rows or side, side
        for rows in stack.strips(tile):
            x = side_by_side(X, rows)
            for columns in spans(stack.columns, side):
                y = side_by_side(Y, stack.points(rows, columns))
                block = work.holding(x, y, None, stack.shift(rows, columns), stack.count(rows))
                self._scatter(own, self._engine(block).run(block)[0], rows, found)

    def _scatter(
        self, own: _Pass, sums: np.ndarray, rows: slice, found: Mapping[Hashable, np.ndarray]
    ) -> None:
        start = 0
        for source, places in own.slopes:
            assert isinstance(source, Source)
            part, whole = sums[:, start : (start := start + len(places))], found[source.name]
            if source.side is None:
                total = part.sum(axis=0, dtype=FLOAT64) / (1 + self._is_doubled)
                np.add.at(whole.reshape(-1), np.asarray(places), total)
            elif isinstance(places, range):
                whole.reshape(len(whole), -1)[rows, places.start : places.stop] += part
            else:
                np.add.at(whole.reshape(len(whole), -1)[rows].T, np.asarray(places), part.T)


def needs_float64(job: Job, peaks: np.ndarray) -> bool:
    farthest = np.max(abs(peaks), where=peaks > -math.inf, initial=0)
    return job.dtype == FLOAT32 and bool(farthest > _FARTHEST_FLOAT32_PEAK)


@functools.lru_cache(maxsize=64)
def _pass(total: Program, sources: frozenset[Source], is_transposed: bool) -> _Pass | None:
    if (found := gradient(total, sources)) is None:
        return None
    program, slopes = found
    sides = {X: Y, Y: X, None: None} if is_transposed else {X: X, Y: Y, None: None}
    arrays: dict[str | None, dict[Hashable, int]] = {X: {}, Y: {}, None: {}}
    reads = [(source, places) for source, places in program.reads if isinstance(source, Source)]
    # The points come first, so that a distance finds them in the same columns of both sides.
    for source, places in sorted(reads, key=lambda read: read[0].name not in (X, Y)):
        taken = arrays[sides[source.side]]
        taken[source.name] = max(taken.get(source.name, 0), max(places) + 1)

    def placed(read: Read) -> Read:
        if not isinstance(source := read.source, Source):
            return read
        side = sides[source.side]
        names, sizes = list(arrays[side]), list(arrays[side].values())
        start = sum(sizes[: names.index(source.name)])
        return Read(0 if side is None else side, places_of(start + p for p in read.places))

    widths = sum(arrays[X].values()), sum(arrays[Y].values())
    program, sums = with_sums(program.reading(placed), widths)
    return _Pass(program, sums, arrays, slopes, is_transposed)
