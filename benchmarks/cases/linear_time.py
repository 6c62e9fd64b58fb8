"""Products in linear time

These are float64 products with [`tolerance=1e-6`](scaling.md#products-in-linear-time), set-up
included. Each peer is set to reach that tolerance. An error is the worst of some rows, over the
largest of them.
"""

import math

import numpy as np
from scipy.spatial.distance import cdist

import gramian as gm
from benchmarks import points
from benchmarks.processes import allocated
from benchmarks.races import problem, race
from benchmarks.rows import faster, figure, within
from gramian._arrays.memory import format_bytes
from gramian._bench.baselines import approximate
from gramian._bench.units import format_ratio

TOLERANCE, ROWS = 1e-6, 20
PROFILES = {math.inf: lambda r: np.exp(-r * r / 2), 0.5: lambda r: np.exp(-r)}


class _Product:
    """K @ v for positive v, with some rows by SciPy as its oracle."""

    def __init__(self, x, nu, lengthscale):
        random = np.random.default_rng(1)
        self.x, self.v, self.rows = x, random.random(len(x)), random.integers(len(x), size=ROWS)
        self.kernel = gm.Matern(nu=nu, lengthscale=lengthscale)
        entries = (PROFILES[nu](cdist(x[[row]], x)[0] / lengthscale) for row in self.rows)
        self.exact = np.array([row @ self.v for row in entries])

    def run(self, tolerance=TOLERANCE):
        return self.kernel.lazy(self.x, tolerance=tolerance) @ self.v

    def check(self, result):
        return np.abs(result[self.rows] - self.exact).max() / self.exact.max(), TOLERANCE

    def by(self, peer):
        fields = {"lengthscale": self.kernel.lengthscale, "tolerance": TOLERANCE}
        solve = peer(problem(*self.x.shape, "float64", **fields))[1]
        return lambda: solve(self.x, self.x, None, self.v)


def _square(n):
    return np.random.default_rng(0).random((points.size(n), 2))


def rbf():
    for name, x, lengthscale in (
        ("cities", points.real("cities"), 1.0),
        ("points in a square", _square(10**6), 0.05),
        ("normal points in 3-D", points.normal(points.size(200_000), 3), 1.0),
    ):
        product = _Product(x, math.inf, lengthscale)
        title = f"RBF `K @ v` within 1e-6 on {len(x):,} {name}, lengthscale {lengthscale:g}"
        peers = {"FINUFFT": product.by(approximate.finufft)}
        yield race(
            title, product.run, peers, within(1.25), product.check, headline=name == "cities"
        )


def matern():
    product = _Product(points.real("cities", points.size(100_000)), 0.5, 1.0)
    title, peers = (
        f"Matérn-1/2 on {len(product.x):,} cities, lengthscale 1",
        {"ferreus-bbfmm": product.by(approximate.ferreus)},
    )
    product.run()
    yield race(title, product.run, peers, faster(5), product.check, once=True)


def fill_value():
    x = _square(400_000)
    plain, filled = (_Product(s, math.inf, 0.05) for s in (x, np.r_[x, [[1e20, 1e20]]]))
    title = f"RBF on {len(x):,} points in a square, and one at 1e20"
    yield race(title, filled.run, {"without it": plain.run}, None, filled.check, rival=False)


def growth():
    small, large = (_Product(_square(n), math.inf, 0.05) for n in (400_000, 4_000_000))
    title = f"RBF on {len(large.x):,} points in a square"
    peers = {"a tenth of them": small.run}
    yield race(title, large.run, peers, within(12), large.check, rival=False)
    before, after = (allocated(product.run)[0] for product in (small, large))
    detail = f"{format_bytes(after)} against {format_bytes(before)}"
    yield figure(f"{title}: memory over a tenth's", after / before, format_ratio, 11, detail)


def overhead():
    """A tolerance must cost nothing where it cannot help."""
    for n, nu in ((1000, math.inf), (5000, 0.5)):
        product = _Product(points.normal(points.size(n), 3), nu, 0.05)
        title = f"Matérn, ν = {nu:g}, lengthscale 0.05, {points.shape(product.x)}"
        peers = {"no tolerance": lambda: product.run(None)}
        yield race(title, product.run, peers, within(1.1), product.check, rival=False)
