"""The nearest columns of long points: the expansion lists a few more, and direct sums rank those.

The result has the bits of direct sums over all columns. A row whose list is too close a call to be
sure of that gets those.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gramian._arrays.libraries import length, rounded_up, spans
from gramian._core.accuracy import allowance, sample_step
from gramian._core.job import Job
from gramian._core.progress import progress_bar
from gramian._core.reductions import Partial, TopK
from gramian._core.statistics import SquaredDistance
from gramian._engines.host.compiled.loops import Loops
from gramian._engines.host.compiled.reducers.topk import Select
from gramian._engines.host.execution import execute
from gramian._engines.host.reduce import concluded

_FEWEST_FEATURES = 96
_TRIAL_ROWS = 192
_LONGEST_BAND = 1 << 14
_GATHERED_BYTES = 4 << 20
_PAIRS_PER_CANDIDATE = 24  # gathering and ranking one takes as long as so many direct sums


@dataclass(frozen=True)
class _Listed(TopK):
    ranks = False  # so the expansion may decide it


class Shortlist:
    def __init__(self, job: Job, direct: Loops) -> None:
        self._direct, self._count = direct, job.row_reduction.names_columns
        self._listed = _Listed(rounded_up(self._count + 4 + self._count // 8, 8))
        # What a thread needs for one row's candidates, and again for the loops that rank them.
        numbers = max(job.features, direct.recipe.widest) * max(1024, self._listed.count)
        self._room = max(_GATHERED_BYTES, 8 * numbers)

    def repays(self, job: Job) -> bool:
        recipe, options, (n, m) = self._direct.recipe, job.options, job.shape
        formula = recipe.formula
        if type(job.reduction) is not TopK or self._direct.read_values or job.members > 1:
            return False
        if not formula.ranks_by_distance or type(formula.statistics[0]) is not SquaredDistance:
            return False
        if options.formulation != "auto" or recipe.widest < _FEWEST_FEATURES or n < _TRIAL_ROWS:
            return False
        if options.budget() < 4 * self._room * self._direct.layout.schedule.threads:
            return False
        # The expansion saves the subtractions, and the features in which a tile's rows are all 0.
        sample = job.x[:: sample_step(n, 16)]
        saving = 0.08 if recipe.target.adds_beside_multiplying else 0.5
        saving += (1 - np.count_nonzero(sample) / sample.size) ** recipe.registers.rows
        return bool(m * saving > _PAIRS_PER_CANDIDATE * self._listed.count)

    @np.errstate(all="ignore")
    def run(self, job: Job) -> Any:
        (n, m), options = job.shape, job.options
        result = np.empty((n, self._count), job.dtype), np.empty((n, self._count), np.intp)
        halved = options.max_memory and options.max_memory // 2
        quiet = replace(job.with_options(max_memory=halved, progress=False), kernel_cache={})
        row_bytes = 64 * self._listed.count + job.x[0].nbytes
        band = max(1, min(_LONGEST_BAND, options.budget() // 8 // row_bytes))
        trial, is_sure = min(band, _TRIAL_ROWS), True
        with progress_bar(options.progress, n * m, "pairs") as advance:
            for rows in [slice(0, trial), *spans(n, band, trial)]:
                block, own = quiet.block(rows, slice(0, m)), tuple(part[rows] for part in result)
                doubtful = self._from_lists(block, own) if is_sure else np.arange(length(rows))
                if len(doubtful):
                    own[0][doubtful], own[1][doubtful] = self._directly(block, doubtful)
                is_sure = 2 * len(doubtful) < length(rows)  # else the data is full of ties
                advance(length(rows) * m)
        return concluded(job, self._direct.recipe.formula, result)

    def _from_lists(self, job: Job, result: Partial) -> np.ndarray:
        """Fills the result, and returns the rows for which it may be wrong."""
        listing, width = replace(job, reduction=self._listed), self._listed.count
        tiles = Loops(listing, reducer=Select(width)).tiles(listing)
        scores, columns = execute(tiles)
        columns.sort(axis=1)  # so that the lowest wins a tie
        stack = replace(job.with_options(threads=1, max_memory=self._room), kernel_cache={})

        def rank(rows: slice) -> None:
            listed = columns[rows].ravel()
            # `take` is the faster, but would first copy a strided array whole.
            candidates = job.y.take(listed, axis=0) if job.y.flags.c_contiguous else job.y[listed]
            members = stack.holding(job.x[rows], candidates, None, None, length(rows))
            result[0][rows], places = Loops(members).run(members)
            result[1][rows] = np.take_along_axis(columns[rows], places, axis=1)

        at_once = _GATHERED_BYTES // (width * job.y[0].nbytes)
        tiles.map(rank, spans(len(columns), max(1, at_once)))
        slack = 1 + 3 * allowance(tiles.formula, 0, self._listed, job.dtype).relative
        bar = scores[:, self._count - 1] * slack - np.finfo(job.dtype).tiny ** 0.5
        return np.flatnonzero(~((scores[:, -1] < bar) & np.isfinite(scores[:, -1])))

    def _directly(self, job: Job, rows: np.ndarray) -> Partial:
        """Gathered rows have no diagonal to skip, so each takes one more column and drops one."""
        skipped = job.skipped_diagonal
        count = self._count + (skipped is not None)
        some = replace(job, reduction=TopK(count)).holding(job.x[rows], job.y, None, None)
        scores, columns = Loops(some).run(some)
        if skipped is None:
            return scores, columns
        kept = np.argsort(columns == rows[:, None] + skipped, axis=1, stable=True)[:, :-1]
        return np.take_along_axis(scores, kept, axis=1), np.take_along_axis(columns, kept, axis=1)
