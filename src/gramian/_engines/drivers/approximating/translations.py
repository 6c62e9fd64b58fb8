"""The matrices between two boxes of one size, each tried on the kernel before it is used."""

import bisect
import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

from gramian._engines.drivers.approximating import chebyshev
from gramian._engines.drivers.approximating.method import ROUNDING, Accuracy
from gramian._engines.drivers.approximating.stationary import Stationary, decades_for, fine_samples

Offset = tuple[int, ...]  # of the target box from the source box, in boxes


class _Effort(NamedTuple):
    orders: tuple[int, ...]  # to try
    nodes: int  # on each axis, for the series in x − y
    samples: int  # on each axis of each box
    nanoseconds: float  # for one search
    dearest: float  # nanoseconds for a pair of boxes, at the highest order


EFFORTS = {
    1: _Effort((16,), 32, 33, 2e5, 100),
    2: _Effort((12, 16), 28, 9, 1e6, 2000),
    3: _Effort((9, 13), 20, 5, 1e7, 10000),
}
GLANCE_NANOSECONDS = 5e4
_FEWEST_TERMS_TO_FACTOR = 150
_SAFETY = 1.5  # for what lies between the samples


class Translation(NamedTuple):
    """From the source's moments to the target's series."""

    order: int
    factors: tuple[np.ndarray, ...]  # a row of moments is multiplied by one or two

    @property
    def nanoseconds(self) -> float:
        """For one pair of boxes."""
        return 30 + 3 * len(self.factors[0]) + sum(factor.size for factor in self.factors) / 16


class Translations:
    """Those of one kernel, accuracy and size of box. Symmetric offsets share their matrix."""

    def __init__(self, kernel: Stationary, accuracy: Accuracy, widths: np.ndarray) -> None:
        self._kernel, self._accuracy, self._widths = kernel, accuracy, widths
        self._effort, self._features = EFFORTS[kernel.features], kernel.features
        self._swaps = kernel.is_isotropic
        self._decades = decades_for(max(widths / kernel.metric.units))
        self._ranges: dict[Offset, tuple[float, float]] = {}
        self._found: dict[Offset, Translation | None] = {}

    def canonical(self, offset: Offset) -> Offset:
        sizes = tuple(map(abs, offset))
        return tuple(sorted(sizes)) if self._swaps else sizes

    def is_negligible(self, offset: Offset) -> bool:
        return self._range(self.canonical(offset))[1] <= self._accuracy.absolute

    def find(self, offset: Offset) -> Translation | None:
        """That of the canonical offset, if any is accurate enough."""
        offset = self.canonical(offset)
        if offset not in self._found:
            self._found[offset] = self._tried(offset)
        return self._found[offset]

    def factors(self, offset: Offset) -> list[np.ndarray]:
        found = self.find(offset)
        assert found is not None
        order, factors = found.order, list(found.factors)
        axes = tuple(np.argsort(np.abs(offset), kind="stable").tolist())
        if self._swaps and axes != tuple(sorted(axes)):
            places = chebyshev.swapped(order, axes)
            factors[0] = factors[0].take(places, axis=0)
            factors[-1] = factors[-1].take(places, axis=1)
        if mirrored := [axis for axis, steps in enumerate(offset) if steps < 0]:
            signs = 1.0 - 2 * (chebyshev.degrees(order, len(offset))[:, mirrored].sum(axis=1) % 2)
            factors[0] = factors[0] * signs[:, None]
            factors[-1] = factors[-1] * (-signs if self._kernel.odd in mirrored else signs)
        return factors

    @property
    def nbytes(self) -> int:
        return sum(f.nbytes for found in self._found.values() if found for f in found.factors)

    def _gaps(self, offset: Offset, places: list[np.ndarray]) -> list[np.ndarray]:
        """Each axis's differences, from places in [−1, 1]."""
        return [(o + at) * w for o, at, w in zip(offset, places, self._widths, strict=True)]

    def _diagonal(self, offset: Offset) -> list[np.ndarray]:
        """Differences from the least to the greatest, so past every distance that occurs."""
        shares, pairs = fine_samples(self._decades), zip(offset, self._widths, strict=True)
        return [(steps - 1 + 2 * shares if steps else shares) * width for steps, width in pairs]

    def _range(self, offset: Offset) -> tuple[float, float]:
        """The least and the greatest magnitude."""
        if offset not in self._ranges:
            lattice = [np.linspace(-1, 1, 17)] * self._features
            values = np.append(
                self._kernel(self._diagonal(offset)),
                self._kernel.on_lattice(self._gaps(offset, lattice)),
            )
            low, high = values.min(), values.max()
            self._ranges[offset] = max(low, -high, 0), np.maximum(high, -low)
        return self._ranges[offset]

    def _tried(self, offset: Offset) -> Translation | None:
        (least, most), (share, floor) = self._range(offset), self._accuracy
        allowed = (share * max(least, floor) - ROUNDING * most) / _SAFETY
        nodes, features = self._effort.nodes, self._features
        values = self._kernel.on_lattice(self._gaps(offset, [chebpts1(nodes)] * features))
        series = chebyshev.along_each_axis(chebyshev.from_nodes(nodes), values)
        if not self._is_resolved(offset, series, allowed / 4):
            return None
        (x, at_x), (y, at_y) = _samples(features)
        exact = self._kernel(self._gaps(offset, list((x[:, None] - y).transpose(2, 0, 1) / 2)))

        def passes(*factors: np.ndarray) -> bool:
            terms = len(factors[0])
            values = functools.reduce(np.matmul, factors, at_y[:, :terms]) @ at_x[:, :terms].T
            return bool(np.abs(values.T - exact).max() <= allowed)

        for highest in self._effort.orders:
            if passes(matrix := chebyshev.separated(series, highest).T):
                return _smallest(matrix, highest, features, passes)
        return None

    def _is_resolved(self, offset: Offset, series: np.ndarray, allowed: float) -> bool:
        """Whether the series in x − y is the kernel between its nodes too."""
        between, on_lattice = _between(len(series))
        exact = self._kernel.on_lattice(self._gaps(offset, [between] * self._features))
        if not np.abs(chebyshev.along_each_axis(on_lattice, series) - exact).max() <= allowed:
            return False
        *leading, last = (_on_diagonal(len(series), self._decades, bool(steps)) for steps in offset)
        values = series @ last
        for terms in reversed(leading):
            values = np.einsum("...kp,kp->...p", values, terms)
        exact = self._kernel(self._diagonal(offset))
        return bool(np.abs(values - exact).max() <= allowed)


def _smallest(
    matrix: np.ndarray, highest: int, features: int, passes: Callable[..., bool]
) -> Translation:
    """The lowest order that passes, and then the lowest rank."""
    counts = [chebyshev.term_count(order, features) for order in range(1, highest + 1)]
    order = 1 + bisect.bisect(counts[:-1], False, key=lambda count: passes(matrix[:count, :count]))
    terms = counts[order - 1]
    matrix = matrix[:terms, :terms].copy()
    if terms >= _FEWEST_TERMS_TO_FACTOR:
        # Coefficients fall fast with the degree, so the first columns span nearly all of them.
        basis = np.linalg.qr(matrix[:, : 32 + terms // 6])[0]
        right, sizes, turn = np.linalg.svd(matrix.T @ basis, full_matrices=False)
        left, ranks = basis @ turn.T * sizes, range(8, len(sizes) + 1, 8)
        first = bisect.bisect(ranks, False, key=lambda r: passes(left[:, :r], right[:, :r].T))
        for rank in ranks[first : first + 1]:
            return Translation(order, (left[:, :rank].copy(), right[:, :rank].T.copy()))
    return Translation(order, (matrix,))


@functools.cache
def _between(nodes: int) -> tuple[np.ndarray, np.ndarray]:
    places = np.cos(np.linspace(0, math.pi, nodes + 1))
    return places, chebvander(places, nodes - 1)


@functools.lru_cache(maxsize=16)
def _on_diagonal(nodes: int, decades: int, whole: bool) -> np.ndarray:
    shares = fine_samples(decades)
    return chebvander(2 * shares - 1 if whole else shares, nodes - 1).T.copy()


@functools.cache
def _samples(features: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Points of the two boxes, each with the terms there.

    Both hold the ends and the middle. Between them they are uneven, so that no term hides.
    """
    even, order = np.linspace(-1, 1, EFFORTS[features].samples), EFFORTS[features].orders[-1]
    lines = np.sin(even * math.pi / 2), even + 0.13 * even**2 * (1 - even**2)
    sides = (np.array(list(itertools.product(line, repeat=features))) for line in lines)
    return [(points, chebyshev.terms_at(points, order)) for points in sides]
