"""Small problems

Here the time is that of Python. The formula is the three-line norm expansion in NumPy.
"""

import itertools
import timeit

import numpy as np

import gramian as gm
from benchmarks import exact, points
from benchmarks.races import race
from benchmarks.rows import figure, within
from gramian._bench.units import format_time


def products():
    x, y, v = (points.normal(8, d, "float32", seed) for seed, d in enumerate((3, 3, 1)))
    matrix, v = gm.RBF(lengthscale=2).lazy(x, y), v[:, 0]
    lengthscales = (2 + 1e-13 * step for step in itertools.count())

    def formula():
        squares = (x**2).sum(axis=1)[:, None] + (y**2).sum(axis=1) - 2 * (x @ y.T)
        return np.exp(-0.125 * squares) @ v

    def anew():
        return gm.RBF(lengthscale=next(lengthscales)).lazy(x, y) @ v

    for how, ours, factor in ("repeated", lambda: matrix @ v, 3), ("a new lengthscale", anew, 10):
        yield race(
            f"RBF `K @ v`, {how}, {points.shape(x)}",
            ours,
            {"the formula": formula},
            within(factor),
            lambda result: exact.rbf_product(result, x, y, 2, v),
        )


def expansion():
    x, y = (points.normal(64, 3, "float32", seed) for seed in (0, 1))
    kernel = gm.RBF(lengthscale=2)

    def seconds(formulation):
        calls = timeit.repeat(lambda: kernel(x, y, formulation=formulation), number=1, repeat=500)
        return float(np.median(calls))

    direct, expanded = map(seconds, ("cdist", "expansion"))
    yield figure(
        f'What `"expansion"` costs beyond `"cdist"`, {points.shape(x)}',
        max(0.0, expanded - direct),
        format_time,
        most=30e-6,
        detail=f"expansion {format_time(expanded)}, cdist {format_time(direct)}",
    )
