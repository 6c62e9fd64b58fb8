"""What the tolerance allows each reduction, and the rows that must be exact to keep it.

A method is off by at most share × (Σⱼ |Kᵢⱼ vⱼ| + floor × Σⱼ |vⱼ|) in row i. A few exact rows tell
how low the floor must be. A skipped diagonal is subtracted afterwards, so its error stays.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gramian._arrays.libraries import spans
from gramian._core.formula import Formula
from gramian._core.job import Job
from gramian._core.plan import Plan
from gramian._core.progress import progress_bar
from gramian._core.reductions import Average, LogSumExp, Product
from gramian._engines.drivers.approximating.method import Accuracy, Advance, Method
from gramian._engines.drivers.approximating.stationary import Stationary
from gramian._engines.drivers.approximating.summation import Summation, kernel_of
from gramian._engines.interface import Obstacle, Route

_LOOSEST = 0.1
_NUMBERS_AT_ONCE = 1 << 15
_RUNG = 32  # between floors, so that the vectors of a solver share a few methods at most
_TAIL_ROWS = 64  # that a smooth density leaves below its floor
_LEAST_ERROR = 1e-12  # of the kernel's height, that a grid can keep


class Approximation:
    """Making one raises `Obstacle` if the job should run exactly."""

    method: Method
    count: int  # of the vectors that it multiplies

    def __init__(self, job: Job, kernel: Stationary) -> None:
        self.job, self.summation = job, Summation(job, kernel)
        self.tolerance = min(job.options.tolerance or 0, _LOOSEST)
        self.skips = job.skipped_diagonal is not None

    def plan(self) -> Plan:
        return Plan(
            engine=self.method.name,
            device="cpu",
            formulation="cdist",
            tile=(0, 0),
            memory=self.method.memory + self.summation.own_memory,
            notes=(f"within {self.job.options.tolerance:g}: {self.method.description}",),
        )

    @np.errstate(all="ignore")
    def run(self, route: Route) -> np.ndarray:
        with progress_bar(self.job.options.progress, self.count, self.method.name) as advance:
            result, doubtful = self.approximate(advance)
        if doubtful.any():
            result[doubtful] = _exact_rows(self.job, doubtful, route)
        return result

    def approximate(self, advance: Advance) -> tuple[np.ndarray, np.ndarray]:
        """The result, and a mask of the rows where it may miss the tolerance."""
        raise NotImplementedError

    def _read(self, pick: Callable[[np.ndarray], np.ndarray], spare_rows: int = 0) -> np.ndarray:
        """What `pick` takes from each block of the operand's rows, with a row for each column."""
        operand, count = self.job.operand, self.job.shape[1]
        assert operand is not None
        rows = np.ones((spare_rows + pick(operand[:1]).shape[1], count))
        for span in self._operand_spans():
            rows[spare_rows:, span] = pick(operand[span]).T
        return rows

    def _operand_spans(self) -> list[slice]:
        return spans(self.job.shape[1], max(1, _NUMBERS_AT_ONCE // self.job.vectors))


class Sums(Approximation):
    def __init__(self, job: Job, kernel: Stationary) -> None:
        super().__init__(job, kernel)
        self._largest = np.empty(job.vectors)  # lower bounds on the largest row of |K| |V|
        usual, needed, sample = 0.0, math.inf, self.summation.heavy_rows()
        for batch in self.summation.batches(job.vectors):
            masses = self._columns(batch, spare_rows=1)  # ones first, for the usual floor
            np.abs(masses, out=masses)
            largest = self.summation.magnitudes(sample, masses).max(axis=1)
            totals = masses.sum(axis=1)
            usual = _power_of_two(largest[0] / totals[0] / 2)
            if (low := np.flatnonzero(~(largest > usual * totals) & (totals > 0))).size:
                rows = np.array([self.summation.nearest_row(masses[i].argmax()) for i in low])
                largest = np.maximum(largest, self.summation.magnitudes(rows, masses).max(axis=1))
            self._largest[batch] = largest[1:]
            needed = min(needed, (largest / totals)[1:].min(initial=math.inf, where=totals[1:] > 0))
        floor = usual or _power_of_two(min(needed, 1))
        while floor > needed:
            floor /= _RUNG
        accuracy = Accuracy(self.tolerance / (2 + self.skips), floor)
        self.count, self.method = job.vectors, self.summation.method(accuracy, job.vectors)

    def _columns(self, batch: slice, spare_rows: int = 0) -> np.ndarray:
        return self._read(lambda block: block[:, batch], spare_rows)

    def approximate(self, advance: Advance) -> tuple[np.ndarray, np.ndarray]:
        job = self.job
        result, doubtful = job.room_for(np.empty((0, job.vectors))), np.zeros(job.shape[0], bool)
        for batch, sums in self.summation.sums(self.method, self._columns, job.vectors, advance):
            result[:, batch] = sums.T
            if self.skips:
                own = abs(self.summation.at_zero * self._columns(batch))
                doubtful |= (own > self._largest[batch, None]).any(axis=0)
        return result, doubtful


class Logs(Approximation):
    """Each row is held to its own sum, and those in the tails are left to the exact engine."""

    def __init__(self, job: Job, kernel: Stationary) -> None:
        super().__init__(job, kernel)
        summation, (n, m), reduction = self.summation, job.shape, job.reduction
        assert isinstance(reduction, LogSumExp)
        height = _height(kernel, summation.problem.high - summation.problem.low)
        self._split: Callable[..., Any] = reduction.split
        weights, values = self._split(None if job.operand is None else job.operand[:1])
        self.count = 1 if values is None else 1 + values.shape[1]
        self._weights = np.ones(m)
        if weights is not None:
            (self._weights,) = self._read(lambda block: self._split(block)[0][:, None])
        self._peak = self._weights.max()
        if reduction.logarithmic:
            np.exp(self._weights - self._peak, out=self._weights)
        else:
            self._weights /= self._peak
            self._peak = np.log(self._peak)
        total = self._weights.sum()
        if not self._weights.min() >= 0:  # tensors are not checked beforehand
            raise Obstacle("some weights are negative")
        means = summation.magnitudes(summation.sample, self._weights[None])[0] / total
        # A ratio of two sums has the errors of both, and each has up to three shares.
        share = self.tolerance / 7
        floor = max(means.max() * _TAIL_ROWS / n, _LEAST_ERROR * height / share)
        floor = _power_of_two(min(floor, means.max() / 16))
        self._least = floor * total
        # The share of rows that need no exact sum, less the error of so small a sample.
        served = float(np.mean(means > floor)) - 0.25
        self.method = summation.method(Accuracy(share, floor), self.count, served)

    def _totals(self, advance: Advance) -> tuple[np.ndarray, np.ndarray]:
        ((_, (sums,)),) = self.summation.sums(
            self.method, lambda _: self._weights[None].copy(), 1, advance
        )
        own = self.summation.at_zero * self._weights if self.skips else 0
        return sums, ~(sums >= np.maximum(self._least, own))

    def approximate(self, advance: Advance) -> tuple[np.ndarray, np.ndarray]:
        sums, doubtful = self._totals(advance)
        return (np.log(sums) + self._peak).astype(self.job.dtype, copy=False), doubtful


class Means(Logs):
    def __init__(self, job: Job, kernel: Stationary) -> None:
        super().__init__(job, kernel)
        assert job.operand is not None
        for span in self._operand_spans():
            if not np.isfinite(self._split(job.operand[span])[1]).all():
                raise Obstacle("some values are not finite")

    def approximate(self, advance: Advance) -> tuple[np.ndarray, np.ndarray]:
        result = self.job.room_for(np.empty((0, count := self.count - 1)))
        totals, doubtful = self._totals(advance)

        def vectors(batch: slice) -> np.ndarray:
            rows = self._read(lambda block: self._split(block)[1][:, batch])
            return np.multiply(rows, self._weights, out=rows)

        for batch, sums in self.summation.sums(self.method, vectors, count, advance):
            result[:, batch] = (sums / totals).T
        return result, doubtful


_KINDS: dict[type, type[Approximation]] = {Product: Sums, LogSumExp: Logs, Average: Means}


def approximation_of(job: Job) -> Approximation:
    if type(job.reduction) not in _KINDS:
        raise Obstacle("only sums are approximated")
    return _KINDS[type(job.reduction)](job, kernel_of(job))


def _height(kernel: Stationary, extents: np.ndarray) -> float:
    """The largest value of a kernel, which must nowhere be negative."""
    shares, formula = kernel.samples(extents), kernel.metric.formula
    heights = kernel([shares * extent for extent in extents])
    least = heights.min()
    if len(formula.statistics) > 1 and not formula.kernel._positive:  # off the diagonal too
        coarse = np.append(shares[:: len(shares) // 48], np.linspace(0, 1, 48))
        least = np.minimum(least, kernel.on_lattice([coarse * e for e in extents]).min())
    if not least >= 0:
        raise Obstacle("the kernel is not positive")
    return float(heights.max())


def _power_of_two(value: float) -> float:
    """The largest that is no more than the value, so that similar calls ask for the same."""
    return math.ldexp(0.5, math.frexp(value)[1]) if 0 < value < math.inf else 0.0


def _exact_rows(job: Job, chosen: np.ndarray, route: Route) -> np.ndarray:
    budget, x = job.options.max_memory, job.x[chosen]
    job = job.with_options(tolerance=None, max_memory=budget and budget // 8)
    if job.skipped_diagonal is None:
        partial = route.run(job.holding(x, job.y, job.operand, None))
    else:  # among themselves, where the diagonal is, and against the others
        own, rest = (None if job.operand is None else job.operand[m] for m in (chosen, ~chosen))
        partial = route.run(job.holding(x, x, own, 0))
        if not chosen.all():
            others = route.run(job.holding(x, job.y[~chosen], rest, None))
            partial = job.row_reduction.merge(partial, others, np)
    return job.conclude(partial, Formula(job.kernel), np)
