"""Exact values of a sample of a result, and the result's error against them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramian._bench.cases import Problem
from gramian._bench.data import Inputs
from gramian._bench.errors import JobError
from gramian._bench.measure.exact_kernels import TOLERANCE, WIDE, exact_kernel
from gramian._bench.runtimes import Runtime, parts_of

SAMPLED_PAIRS = 256
SEARCHED_PAIRS = 2**25
# Whole rows cost m × d each in long double, so their number follows from a budget.
ROW_BUDGET = 2**23


@dataclass(frozen=True)
class Sample:
    """Exact values at `result[index]`, each with the scale its error is measured against."""

    shape: tuple[int, ...]
    index: tuple[np.ndarray, ...]
    exact: np.ndarray
    scale: np.ndarray
    limit: float

    def check(self, result: Any, runtime: Runtime) -> float:
        """The error of a whole result, which is still on its device."""
        for part in parts_of(result):
            if tuple(part.shape) not in (self.shape, (*self.shape, 1)):
                shapes = f"{tuple(part.shape)}, not {self.shape}"
                raise JobError("failed", f"the result has shape {shapes}")
        return self.error(*(runtime.take(part, self.index) for part in parts_of(result)))

    def error(self, values: np.ndarray, /, *others: np.ndarray) -> float:
        """The worst scaled error of `result[index]`; infinite if a value is wrongly not finite."""
        values = values.reshape(self.exact.shape)
        differ = values != self.exact
        if not (np.isfinite(values[differ]).all() and np.isfinite(self.exact[differ]).all()):
            return math.inf
        scale = np.broadcast_to(self.scale, differ.shape)[differ]
        return float(np.max(np.abs(values[differ] - self.exact[differ]) / scale, initial=0))


@dataclass(frozen=True)
class Neighbours(Sample):
    """Rows may be named in any order among ties, so a row is judged by its own distance."""

    distances: np.ndarray  # from each sampled row to all of y

    def error(self, values: np.ndarray, /, *others: np.ndarray) -> float:
        (indices,) = others
        in_range = ((indices >= 0) & (indices < self.distances.shape[1])).all()
        if not (in_range and np.diff(np.sort(indices)).all() and np.isfinite(values).all()):
            return math.inf
        found = np.stack([values, np.take_along_axis(self.distances, indices, axis=1)])
        # Relative to the larger of the two, since an exact distance may be 0.
        larger = np.maximum(np.maximum(np.abs(found), self.exact), WIDE.tiny)
        return float(np.max(np.abs(found - self.exact) / larger))


@np.errstate(all="ignore")
def sample(problem: Problem, inputs: Inputs) -> Sample:
    rng = np.random.default_rng(1)
    rows, columns = closest_pairs(inputs.x, inputs.y, rng)
    if problem.operation == "dense":
        return _entries(problem, inputs, rows, columns, rng)
    count = min(max(ROW_BUDGET // (problem.m * problem.d), 4), 16) // 2
    others = rng.integers(problem.n, size=count - 1)
    rows = np.unique([*rows[:count], *others, problem.n - 1])
    x, y, u, v = (
        array.reshape(len(array), -1).astype(np.longdouble)
        for array in (inputs.x[rows], inputs.y, inputs.u[rows], inputs.v)
    )
    sample_rows = {"product": _product, "logsumexp": _logsumexp, "knn": _knn, "gradient": _gradient}
    wide = Inputs(x[:, None], y, u, v)
    return sample_rows[problem.operation](problem, rows, wide, 10 * TOLERANCE[problem.dtype])


def closest_pairs(
    x: np.ndarray, y: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Rows of x with their nearest row of y, closest first: where cancellation does most harm."""
    rows = rng.permutation(len(x))[: max(SEARCHED_PAIRS // len(y), 16)]
    centre = y.mean(axis=0, dtype=np.float64)
    a, b = x[rows] - centre, y - centre
    half_norms = np.einsum("ij,ij->i", b, b) / 2
    strips = np.array_split(a, min(len(a), 1 + len(a) * len(b) // 2**20))
    columns = np.concatenate([(half_norms - strip @ b.T).argmin(axis=1) for strip in strips])
    order = np.argsort(((a - b[columns]) ** 2).sum(axis=1))[:SAMPLED_PAIRS]
    return rows[order], columns[order]


def _entries(
    problem: Problem,
    inputs: Inputs,
    close_rows: np.ndarray,
    close_columns: np.ndarray,
    rng: np.random.Generator,
) -> Sample:
    n, m = problem.n, problem.m
    rows = np.concatenate([close_rows, rng.integers(n, size=SAMPLED_PAIRS), [0, 0, n - 1, n - 1]])
    columns = np.concatenate([close_columns, rng.integers(m, size=SAMPLED_PAIRS), [0, m - 1] * 2])
    x, y = inputs.x[rows].astype(np.longdouble), inputs.y[columns].astype(np.longdouble)
    exact, scale = exact_kernel(problem).entries(x, y)
    return Sample((n, m), (rows, columns), exact, scale, TOLERANCE[problem.dtype])


def _product(problem: Problem, rows: np.ndarray, wide: Inputs, limit: float) -> Sample:
    kernel = exact_kernel(problem)
    terms = (kernel.terms(x, wide.y) for x in wide.x)
    sums = np.array([(_sum(values, wide.v), shares @ np.abs(wide.v)) for values, shares in terms])
    shape = (problem.n,) if problem.r == 1 else (problem.n, problem.r)
    if problem.tolerance:
        sizes = [np.abs(kernel.terms(x, wide.y)[0]) @ np.abs(wide.v) for x in wide.x]
        return Sample(shape, (rows,), sums[:, 0], np.max(sizes, axis=0), problem.tolerance + limit)
    return Sample(shape, (rows,), sums[:, 0], sums[:, 1], limit)


def _logsumexp(problem: Problem, rows: np.ndarray, wide: Inputs, limit: float) -> Sample:
    kernel = exact_kernel(problem)
    exact = np.array([_log_of_sum(kernel.logs(x, wide.y)) for x in wide.x])
    return Sample((problem.n,), (rows,), exact, 1 + np.abs(exact), limit)


def _knn(problem: Problem, rows: np.ndarray, wide: Inputs, limit: float) -> Sample:
    distances = np.array([np.sqrt(((x - wide.y) ** 2).sum(axis=1)) for x in wide.x])
    exact = np.sort(distances)[:, : problem.neighbours]
    return Neighbours((problem.n, problem.neighbours), (rows,), exact, exact, limit, distances)


def _gradient(problem: Problem, rows: np.ndarray, wide: Inputs, limit: float) -> Sample:
    kernel = exact_kernel(problem)
    exact, scale = [], []
    for x, u in zip(wide.x, wide.u, strict=True):
        slopes, shares = kernel.slopes(x, wide.y)
        exact.append(_sum(wide.v @ u, slopes))
        scale.append((np.abs(wide.v) @ np.abs(u)) @ shares)
    index = np.ix_(rows, kernel.features)
    return Sample((problem.n, problem.d), index, np.array(exact), np.array(scale), limit)


def _sum(weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`weights @ rows`, added in pairs. Where long double is float64, a running sum would drift."""
    return np.multiply(rows.T, weights, order="C").sum(axis=1)


def _log_of_sum(logs: np.ndarray) -> np.ndarray:
    peak = np.nan_to_num(logs.max())
    return peak + np.log(np.exp(logs - peak).sum())
