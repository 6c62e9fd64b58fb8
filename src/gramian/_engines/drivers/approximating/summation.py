"""Σⱼ f(xᵢ − yⱼ) vⱼ by the cheapest accurate method, if it is faster than the exact sum."""

import functools
import math
from collections.abc import Callable, Iterator

import numpy as np

from gramian._arrays.cache import remembered
from gramian._arrays.libraries import FLOAT32, even_step, is_sparse, spans
from gramian._core.formula import Formula
from gramian._core.job import Job
from gramian._core.reductions import Product
from gramian._engines.drivers import skipping
from gramian._engines.drivers.approximating import FASTER, grid, strays, tree
from gramian._engines.drivers.approximating.method import Accuracy, Advance, Method, Problem, Side
from gramian._engines.drivers.approximating.stationary import Metric, Stationary
from gramian._engines.host.compiled import jit
from gramian._engines.interface import Obstacle
from gramian._engines.threads import available_threads, map_in_threads

# The exact product must take this long, in all and for each point, for a search to go unnoticed.
_FEWEST_NANOSECONDS, _FEWEST_A_POINT = 3e7, 150
_SKIPPING_A_POINT = 500  # however narrow the kernel, the exact product takes this long
_LEAST_TOLERANCE = 1e-11
_SAMPLE_ROWS, _CANDIDATE_ROWS = 12, 4096
_MOST_VECTORS = 16
_DEFAULT_BYTES_A_POINT = 400  # beyond the usual budget, which large problems would outgrow

# Makes some of the vectors, as the float64 rows of a new array.
Vectors = Callable[[slice], np.ndarray]


def kernel_of(job: Job) -> Stationary:
    """Raises `Obstacle` for a job that no method can serve."""
    options, target = job.options, jit.host()
    # A node's sum is taken term by term.
    if (options.tolerance or 0) < (least := max(_LEAST_TOLERANCE, 2e-16 * job.shape[1])):
        raise Obstacle(f"no method keeps a tolerance below {least:.1g} here")
    if options.backend == "numpy" or isinstance(target, str):
        raise Obstacle("an approximation needs the compiled engine")
    if is_sparse(job.x) or is_sparse(job.y):
        raise Obstacle("the points are sparse")
    if not job.finish or job.skipped_diagonal not in ((None, 0) if job.symmetric else (None,)):
        raise Obstacle("this is one block of a matrix")
    metric = Metric(Formula(job.kernel), job.features)
    return Stationary(metric, target, metric.values, is_isotropic=metric.is_isotropic)


class Summation:
    def __init__(self, job: Job, kernel: Stationary) -> None:
        self.job, self.kernel, (n, m) = job, kernel, job.shape
        threads = job.options.threads or available_threads()
        self._forced = job.options.approximation
        # Searching takes one thread, while the exact product would take them all.
        halvings = int(job.symmetric) + int(job.dtype == FLOAT32)
        self._every_tile = n * m * kernel.direct.nanoseconds / threads / 2**halvings
        if self._forced != "auto":
            self._every_tile = 1e18
        if not self._beats_exact(_FEWEST_NANOSECONDS + _FEWEST_A_POINT * (n + m)):
            raise Obstacle(FASTER)
        budget = job.options.max_memory or job.options.budget() + _DEFAULT_BYTES_A_POINT * (n + m)
        self._vector_bytes = 8 * (2 * n + 2 * m)
        self.own_memory = 8 * kernel.features * (n if job.symmetric else n + m) + self._vector_bytes
        if 2 * self.own_memory > budget:
            raise Obstacle("max_memory has no room for an approximation")
        x = Side.of(job.x, kernel.metric.axes, job.x_cache)
        y = x if job.symmetric else Side.of(job.y, kernel.metric.axes, job.y_cache)
        self.problem = problem = Problem(kernel, x, y, threads, budget - self.own_memory)
        reach = np.maximum(-problem.low, problem.high)
        if not (np.maximum(reach, reach / kernel.metric.units) < 1e120).all():
            raise Obstacle("the points are not finite, or too far out")
        self.sample = _scattered(_SAMPLE_ROWS, n)
        self.at_zero = float(kernel([np.zeros(1)] * kernel.features)[0])

    @functools.cached_property
    def _exact(self) -> float:
        """The exact product's time, with far tiles skipped."""
        share = skipping.share_of_time(self.job) if self._forced == "auto" else 1
        return self._every_tile * share

    def _beats_exact(self, nanoseconds: float) -> bool:
        """Sampling the tiles takes a while, so it is left out where the answer is plain."""
        if nanoseconds >= self._every_tile:
            return False
        return nanoseconds < _SKIPPING_A_POINT * sum(self.job.shape) or nanoseconds < self._exact

    def magnitudes(self, rows: np.ndarray, masses: np.ndarray) -> np.ndarray:
        """Lower bounds on Σⱼ |f| × mass, (masses, rows), that are exact but for rounding."""
        problem, sums = self.problem, np.zeros((len(masses), len(rows)))
        sides = np.ascontiguousarray(problem.x.points[:, rows]), problem.y.points

        def add(span: slice) -> np.ndarray:
            part, runs = np.zeros_like(sums), np.array([[0, len(rows), 0, 1]])
            ranges = np.array([[span.start, span.stop]])
            self.kernel.direct.add(part, sides, masses, runs, ranges, absolute=True)
            return part

        pieces = spans(len(problem.y), even_step(len(problem.y), 1 << 16))
        sums = sum(map_in_threads(add, pieces, problem.threads, uses_blas=False), sums)
        if self.job.skipped_diagonal is not None:
            sums = np.maximum(sums * (1 - 1e-10) - abs(self.at_zero) * masses[:, rows], 0)
        if not np.isfinite(sums).all():
            raise Obstacle("some sums are not finite")
        return sums

    def nearest_row(self, column: int, among: np.ndarray | None = None) -> int:
        if self.job.symmetric and self.job.skipped_diagonal is None:
            return column
        x, y = self.problem.x.points, self.problem.y.points[:, column]
        rows, units = x if among is None else x[:, among], self.kernel.metric.units
        gaps = np.zeros(rows.shape[1])
        for own, at, unit in zip(rows, y, units, strict=True):
            gaps += abs(own - at) / unit
        if self.job.symmetric and among is None:
            gaps[column] = math.inf
        return int(gaps.argmin() if among is None else among[gaps.argmin()])

    def heavy_rows(self) -> np.ndarray:
        """A sample that leans to large sums, since rows may lie mostly where no columns are."""
        if self.job.symmetric:
            return self.sample
        (n, m), half = self.job.shape, _SAMPLE_ROWS // 2
        among = _scattered(_CANDIDATE_ROWS, n)
        near = [self.nearest_row(column, among) for column in _scattered(half, m)]
        return np.concat([self.sample[:half], near])

    def method(self, accuracy: Accuracy, vectors: int, served: float = 1) -> Method:
        """For so many vectors, if only a share of the rows will be taken from it."""
        if not accuracy.absolute > 1e-250:
            raise Obstacle("the rows that were sampled underflow")
        problem = self.problem
        key = (
            self.kernel.key,
            self._forced,
            accuracy,
            problem.threads,
            problem.memory,
            self._every_tile,
            type(self.job.reduction) is Product,  # for which the exact engine skips other tiles
        )
        found = remembered(
            self.job.x_cache, __name__, key, lambda: self._search(accuracy, problem), 2
        )
        if found is None:
            within = " within max_memory" if self.job.options.max_memory else ""
            raise Obstacle(f"no method that keeps the tolerance is faster{within}")
        # A method gains about √threads from threads. Further vectors cost the exact product little.
        leeway = served * problem.threads**0.5 * (1 + (vectors - 1) / 12)
        if not (leeway > 0 and self._beats_exact(found.nanoseconds * vectors / leeway)):
            raise Obstacle(FASTER)
        return found

    def _search(self, accuracy: Accuracy, problem: Problem) -> Method | None:
        """For the whole matrix, or a block of it."""
        forced, share = self._forced, problem.entries / self.problem.entries
        if blocks := strays.blocks(problem):
            cut = strays.Blockwise(problem, blocks, accuracy, self._search)
            return cut if cut.name and cut.memory <= problem.memory else None
        every_tile = self._every_tile * share
        usual = every_tile if forced == "grid" else tree.usual_nanoseconds(problem)
        found: Method | None = None
        if forced != "tree":
            found = grid.cheapest(problem, accuracy, min(usual, every_tile / 2))
        if found is None and forced != "grid" and self._beats_exact(usual / share):
            found = tree.cheapest(problem, accuracy, self._exact * share)
        return found

    def batches(self, count: int, method: Method | None = None) -> list[slice]:
        """Of so many vectors, those that fit in memory at once."""
        spare = self.problem.memory // 8 if method is None else self.problem.memory - method.memory
        room = 1 + spare // (self._vector_bytes + (method.vector_memory if method else 0))
        return spans(count, even_step(count, min(room, _MOST_VECTORS)))

    def sums(
        self, method: Method, vectors: Vectors, count: int, advance: Advance
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Each batch of vectors with its sums, as rows."""
        for batch in self.batches(count, method):
            given = vectors(batch)
            # Near 1, so that nothing overflows or underflows on the way.
            powers = np.frexp(np.maximum(given.max(axis=1), -given.min(axis=1)))[1][:, None]
            scale = np.ldexp(1.0, powers.clip(-1000, 1000))
            given /= scale
            sums = method.multiply(given, advance)
            if self.job.skipped_diagonal is not None:
                sums -= self.at_zero * given
            sums *= scale
            yield batch, sums


def _scattered(count: int, size: int) -> np.ndarray:
    """By the golden ratio, which falls in step with no grid of points."""
    return (np.arange(1, count + 1) * (5**0.5 - 1) / 2 % 1 * size).astype(np.intp)
