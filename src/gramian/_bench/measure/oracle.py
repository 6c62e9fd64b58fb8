"""Exact values on a sample, from direct differences in long double. Uses nothing of gramian's."""

import math
from dataclasses import dataclass

import numpy as np

from gramian._bench.cases import POLYNOMIAL_DEGREE, Problem
from gramian._bench.data import Inputs

TOLERANCE = {"float32": 1e-5, "float64": 1e-13}
SAMPLED_PAIRS = 256
SEARCHED_PAIRS = 2**25
# Whole rows cost m × d each in long double, so their number follows from a budget.
ROW_BUDGET = 2**23


@dataclass(frozen=True)
class Sample:
    """Exact values at `result[index]`, each with the scale its error is measured against."""

    index: tuple[np.ndarray, ...]
    exact: np.ndarray
    scale: np.ndarray
    limit: float

    def error(self, values: np.ndarray) -> float:
        """The worst scaled error of `result[index]`; infinite if any value is not finite."""
        if not np.isfinite(values).all():
            return math.inf
        return float(np.max(np.abs(values.reshape(self.exact.shape) - self.exact) / self.scale))


def sample(problem: Problem, inputs: Inputs) -> Sample:
    rng = np.random.default_rng(1)
    rows, columns = closest_pairs(inputs.x, inputs.y, rng)
    if problem.operation == "dense":
        return _entries(problem, inputs, rows, columns, rng)
    count = min(max(ROW_BUDGET // (problem.m * problem.d), 4), 16) // 2
    others = rng.integers(problem.n, size=count - 1)
    return _rows(problem, inputs, np.unique([*rows[:count], *others, problem.n - 1]))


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
    if degree := POLYNOMIAL_DEGREE.get(problem.kernel):
        exact = (problem.gamma * (x * y).sum(axis=1) + 1) ** degree
        # The promise for a dot product, carried through the power.
        norms = np.sqrt((x * x).sum(axis=1) * (y * y).sum(axis=1))
        scale = degree * (problem.gamma * norms + 1) ** degree
    else:
        exact = _kernel(problem, x - y)[0]
        scale = np.ones_like(exact)
    return Sample((rows, columns), exact, scale, TOLERANCE[problem.dtype])


def _rows(problem: Problem, inputs: Inputs, rows: np.ndarray) -> Sample:
    limit = 10 * TOLERANCE[problem.dtype]
    info = np.finfo(problem.dtype)
    u = inputs.u.reshape(problem.n, -1).astype(np.longdouble)
    v = inputs.v.reshape(problem.m, -1).astype(np.longdouble)
    y = inputs.y.astype(np.longdouble)
    exact, scale = [], []
    for row in rows:
        difference = inputs.x[row].astype(np.longdouble) - y
        values, slopes = _kernel(problem, difference)
        # Entries at the underflow floor may be dropped: that costs each at most tiny / eps.
        weights = values * (1 - np.log(np.maximum(values, info.tiny)))
        weights += info.tiny / info.eps / limit
        if problem.operation == "product":
            exact.append(values @ v)
            scale.append(weights @ np.abs(v))
        else:
            direction = np.sign(difference) if problem.kernel == "laplacian" else difference
            exact.append((slopes * (v @ u[row])) @ direction)
            scale.append([weights @ (np.abs(v) @ np.abs(u[row])) / problem.lengthscale])
    return Sample((rows,), np.array(exact), np.array(scale), limit)


def _kernel(problem: Problem, difference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Values k, and slopes s with ∂k/∂x = s (x − y), or s sign(x − y) for the Laplacian."""
    lengthscale = np.longdouble(problem.lengthscale)
    if problem.kernel == "laplacian":
        gamma = 1 / (lengthscale * np.sqrt(np.longdouble(problem.d)))
        values = np.exp(-gamma * np.abs(difference).sum(axis=1))
        return values, -gamma * values
    r2 = np.einsum("ij,ij->i", difference, difference) / lengthscale**2
    if problem.kernel == "rbf":
        values = slopes = np.exp(-r2 / 2)
    elif problem.kernel == "matern12":
        s = np.sqrt(r2)
        values = np.exp(-s)
        slopes = values / np.where(s > 0, s, np.inf)
    elif problem.kernel == "matern32":
        s = np.sqrt(3 * r2)
        values, slopes = (1 + s) * np.exp(-s), 3 * np.exp(-s)
    else:
        s = np.sqrt(5 * r2)
        values, slopes = (1 + s + s * s / 3) * np.exp(-s), 5 * (1 + s) * np.exp(-s) / 3
    return values, -slopes / lengthscale**2
