"""`topk` of a decreasing kernel, and so `knn`, by a k-d tree over the columns.

The tree holds the points as each statistic embeds them, side by side, and ranks them in float64.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from gramian._arrays.cache import remembered
from gramian._arrays.libraries import FLOAT64, host_block, is_sparse, join, length, spans
from gramian._core.expression import Unrecordable, record
from gramian._core.formula import Formula
from gramian._core.job import Job
from gramian._core.pieces import key_of
from gramian._core.plan import Plan
from gramian._core.progress import progress_bar
from gramian._core.reductions import TopK
from gramian._engines.drivers.neighbours.search import Search
from gramian._engines.drivers.neighbours.tree import LEAF, Tree
from gramian._engines.host.compiled import jit
from gramian._engines.interface import Prepared, Refusal, Route
from gramian._engines.threads import available_threads, map_in_threads

_MOST_FEATURES, _MOST_WANTED = 16, 128
# Costs are in pairs of float64 points, as the plain engine ranks them.
_CALL, _QUERY, _SCANNED_POINT = 1 << 20, 600, 4
_SORTED_COORDINATE = 100  # for each thread that would have ranked pairs meanwhile
_TRIAL_ROWS = 16
_BYTES_A_PIECE, _SCANNED_A_PIECE = 1 << 20, 1 << 21


def prepare(job: Job, rest: Route) -> Prepared | Refusal:
    options, (n, m) = job.options, job.shape
    if type(job.reduction) is not TopK or job.reduction.count > _MOST_WANTED:
        return Refusal()
    pairs = n * m * job.dtype.itemsize / 8
    queries = n * _QUERY * (1 + (job.reduction.count / 24) ** 2)  # each insertion moves them all
    if pairs < _CALL + queries or options.skipping != "auto":
        return Refusal()
    if options.backend == "numpy" or options.formulation == "expansion":
        return Refusal()
    if is_sparse(job.x) or is_sparse(job.y):
        return Refusal()
    try:
        ranking = _Ranking(job)
    except Unrecordable:
        return Refusal()
    # `Points` keeps its tree, and is made for many queries.
    sorting = m * ranking.width * _SORTED_COORDINATE * ranking.threads * (job.y_cache is None)
    if ranking.memory > options.budget(2) or pairs < sorting + queries:
        return Refusal()
    if pairs < n * ranking.scanned * _SCANNED_POINT:
        return Refusal(read_values=True)  # in many dimensions, boxes rule little out
    return Prepared(ranking.run, ranking.plan, read_values=True)


class _Ranking:
    """Making one raises `Unrecordable` unless a tree can rank the job's columns."""

    def __init__(self, job: Job) -> None:
        self._job, self._formula = job, (formula := Formula(job.kernel))
        if not (formula.is_decreasing and all(s.grows_with_gap for s in formula.statistics)):
            raise Unrecordable("may rise with distance")
        self._widths = [statistic.width(job.features) for statistic in formula.statistics]
        self.width, wanted = sum(self._widths), job.row_reduction.names_columns
        if self.width > _MOST_FEATURES or isinstance(target := jit.host(), str):
            raise Unrecordable("has too many features, or no compiler")
        score = record(self._score, 2 * self.width, FLOAT64)
        self._search = Search(score, self.width, wanted, target)
        self.threads = job.options.threads or available_threads()
        self._most_rows = _BYTES_A_PIECE // (48 * wanted + 24 * self.width + 8 * job.features)
        self._most_rows = max(1, self._most_rows)
        per_column = 8 * (4 * self.width + job.features + 4)
        self.memory = job.shape[1] * per_column + self.threads * _BYTES_A_PIECE

    def _score(self, inputs: Sequence[Any]) -> Any:
        pairs, tiles = zip(inputs[: self.width], inputs[self.width :], strict=True), []
        for statistic, width in zip(self._formula.statistics, self._widths, strict=True):
            scales = map(statistic.scale_of, range(width))
            tile = sum(statistic.contribution(*next(pairs), scale, np) for scale in scales)
            tiles.append(np.minimum(tile, self._formula.ceiling(FLOAT64)))
        return self._formula.scores(tiles, np)

    def _embedded(self, points: np.ndarray, rows: slice) -> np.ndarray:
        block = host_block(points, rows, FLOAT64)
        parts = [statistic.embed(block, np) for statistic in self._formula.statistics]
        return np.ascontiguousarray(join(parts, 1, np), FLOAT64)

    @functools.cached_property
    @np.errstate(all="ignore")
    def _tree(self) -> Tree:
        """`Points` keeps the latest, which serves any scalar lengthscale."""
        job, statistics = self._job, self._formula.statistics
        scales = (s.scale if s.scale_power else 1.0 for s in statistics)
        weights = np.concat(list(map(np.broadcast_to, scales, self._widths)))
        weights /= weights.max()
        key = [key_of(statistic.embedding) for statistic in statistics], weights.tobytes()

        def grow() -> Tree:
            return Tree.of(self._embedded(job.y, slice(None)), weights, self.threads)

        return remembered(job.y_cache, __name__, key, grow, variants=1)

    @functools.cached_property
    @np.errstate(all="ignore")
    def scanned(self) -> float:
        """How many points a row is compared with, by a sample."""
        rows = slice(None, None, self._job.shape[0] // _TRIAL_ROWS | 1)
        sample = self._embedded(self._job.x, rows)
        return LEAF * max(1, self._search.run(self._tree, sample, None)[2] / len(sample))

    def plan(self) -> Plan:
        note = f"a k-d tree: each row meets about {self.scanned:.0f} columns"
        return Plan(
            engine="compiled",
            device="cpu",
            formulation="cdist",
            tile=(1, LEAF),
            memory=self.memory,
            notes=(note,),
        )

    def run(self, job: Job) -> Any:
        n, skipped, tree = job.shape[0], job.skipped_diagonal, self._tree
        results = tuple(map(job.room_for, job.empty_result(0)))

        def rank(rows: slice) -> None:
            shift = None if skipped is None else skipped + rows.start
            partial = self._search.run(tree, self._embedded(job.x, rows), shift)[:2]
            for result, part in zip(results, job.conclude(partial, self._formula, np), strict=True):
                result[rows] = part
            advance(length(rows))

        step = min(self._most_rows, 1 + int(_SCANNED_A_PIECE / self.scanned))
        step = min(step, 64 + n // (4 * self.threads))
        with progress_bar(job.options.progress, n, "rows") as advance:
            map_in_threads(rank, spans(n, step), self.threads)
        return results
