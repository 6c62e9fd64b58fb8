"""Pair formulas of every kind, and their oracle: `pair` itself, on NumPy arrays, pair by pair."""

import math
from typing import Any, NamedTuple

import numpy as np

import gramian as gm


class Gibbs(gm.Pairwise):
    width: float = 1.0
    symmetric = True

    def pair(self, x, y, xp):
        squares = x[2] ** 2 + y[2] ** 2
        r2 = xp.sum((x[:2] - y[:2]) ** 2)
        return 2 * x[2] * y[2] / squares * xp.exp(-r2 / (self.width * squares))


class Mixture(gm.Pairwise):
    """y holds a mean, the root of a precision, and a weight."""

    def pair(self, x, y, xp):
        whitened = xp.reshape(y[2:6], (2, 2)) @ (x - y[:2])
        return y[6] * xp.exp(-0.5 * xp.vecdot(whitened, whitened))


class Gravity(gm.Pairwise):
    softening: float = 0.0

    def pair(self, x, y, xp):
        gap = y[:3] - x[:3]
        return y[3] * gap / (xp.sum(gap**2) + self.softening) ** 1.5


class Drift(gm.Pairwise):
    """Not symmetric, and with a matrix for a parameter."""

    turn: Any

    def pair(self, x, y, xp):
        gap = self.turn @ x - y
        return xp.where(gap[0] > 0, xp.sqrt(gap[0]), 0.25) / (1 + xp.max(xp.abs(gap)))


class Long(gm.Pairwise):
    """A distance and a dot product for the engines to take, and folds that they cannot."""

    scales: Any
    width: float = 3.0

    def pair(self, x, y, xp):
        r2 = xp.sum(((x[:20] - y[:20]) / self.width) ** 2)
        shares = xp.exp(-((x[:20] - y[1:21]) ** 2) * self.scales / (1 + r2))
        rest = xp.mean(shares * np.arange(20)) + xp.max(x[:20] * y[:20]) - xp.min(x[1:21] - y[:20])
        return xp.exp(-r2) * (rest + x[:20] @ y[:20])


class Shift(gm.Pairwise):
    """A long vector, in several pieces."""

    def pair(self, x, y, xp):
        weight = xp.exp(-xp.sum((x - y) ** 2) / 8)
        return xp.concat([weight * (y - x), xp.stack([weight, 1.0, x[0]])])


class Rough(gm.Pairwise):
    """It branches on one parameter, and hands it to `math`."""

    order: float = 1.5
    width: float = 1.0
    symmetric = True

    def pair(self, x, y, xp):
        s = math.sqrt(2 * self.order) * xp.linalg.vector_norm(x - y) / self.width
        return xp.exp(-s) * (1 + s if self.order > 1 else 1)


class Case(NamedTuple):
    kernel: Any
    widths: tuple[int, int]

    def points(self, n=19, m=37):
        """Positive, and exact in float32."""
        rng = np.random.default_rng(sum(self.widths))
        sizes = zip((n, m), self.widths, strict=True)
        return [rng.uniform(0.3, 1.5, size).astype(np.float32).astype(float) for size in sizes]


TURN = np.array([[0.9, 0.3], [-0.2, 1.1]])
NUMBERS = {
    "gibbs": Case(Gibbs(width=0.7), (3, 3)),
    "mixture": Case(Mixture(), (2, 7)),
    "drift": Case(Drift(turn=TURN), (2, 2)),
    "long": Case(Long(scales=np.linspace(0.5, 2, 20)), (21, 22)),
    "rough": Case(Rough(width=0.8), (2, 2)),
}
VECTORS = {"gravity": Case(Gravity(softening=0.01), (3, 4)), "shift": Case(Shift(), (17, 17))}


@np.errstate(all="ignore")
def entries(kernel, x, y=None):
    """(n, m), or (n, m, e)."""
    return np.array([[kernel.pair(a, b, np) for b in (x if y is None else y)] for a in x], float)


def off_diagonal(values):
    values = values.copy()
    values[np.diag_indices(len(values))] = 0
    return values
