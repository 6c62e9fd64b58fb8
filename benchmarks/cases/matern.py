"""Matérn kernels of any ν

With ν = 0.8 the profile is a Bessel function, and with 2.5 a polynomial times an exponential.
"""

import numpy as np
from sklearn.gaussian_process.kernels import Matern

import gramian as gm
from benchmarks import points
from benchmarks.races import race
from benchmarks.rows import within
from gramian._core.accuracy import TOLERANCE


def any_order():
    for dtype in ("float32", "float64"):
        x = points.normal(points.size(8192), 3, dtype)
        yield from _beside_the_closed_form(x, x[::-1].copy())


def _beside_the_closed_form(x, y):
    kernel, closed = (gm.Matern(nu=nu, lengthscale=1.2) for nu in (0.8, 2.5))
    rows, v = Matern(1.2, nu=0.8)(np.float64(x[:4]), np.float64(y)), np.abs(y[:, 0])
    limit = TOLERANCE[x.dtype]
    yield race(
        f"Matérn-0.8, dense, {points.shape(x)}",
        lambda: kernel(x, y),
        {"ν = 2.5": lambda: closed(x, y)},
        within(3),
        lambda result: (np.abs(result[:4] - rows).max(), limit),
        rival=False,
    )
    yield race(
        f"Matérn-0.8, `K @ v`, {points.shape(x)}",
        lambda: kernel.lazy(x, y) @ v,
        {"ν = 2.5": lambda: closed.lazy(x, y) @ v},
        within(3),
        lambda result: (np.abs(result[:4] / (rows @ v) - 1).max(), 10 * limit),
        rival=False,
    )
