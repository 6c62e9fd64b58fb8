"""Sorts points along a Z-curve, so that every box of a regular subdivision is a run of them."""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gramian._arrays.cache import remembered
from gramian._arrays.libraries import spans
from gramian._engines.drivers.approximating.method import Problem, Side
from gramian._engines.threads import map_in_threads

DEPTHS = {1: 40, 2: 31, 3: 21}  # that 63 bits hold, and float64 resolves
_BITS_AT_ONCE = 12
_POINTS_AT_ONCE = 1 << 15


class Root(NamedTuple):
    """Widths have few digits and the corner is a multiple, so that every centre is exact."""

    corner: tuple[float, ...]
    widths: tuple[float, ...]
    depth: int

    @classmethod
    def around(cls, low: np.ndarray, high: np.ndarray, units: np.ndarray) -> "Root":
        fractions, powers = np.frexp(units / units[0])
        shape = np.ldexp(np.round(16 * fractions) / 16, powers)
        largest = np.maximum(-low, high) / shape
        span = max(((high - low) / shape).max(), 2.0**-30 * largest.max(), 2.0**-60 * units[0])
        widths = shape * 2.0 ** np.frexp(1.25 * span)[1]
        corner = np.floor((low - (widths - (high - low)) / 4) / widths * 64) * (widths / 64)
        resolved = 40 - np.frexp(np.max(largest * shape / widths))[1]
        return cls(tuple(corner), tuple(widths), int(min(DEPTHS[len(low)], resolved)))

    @classmethod
    def of(cls, problem: Problem) -> "Root":
        """That of the columns if it will do, so that a reference set is sorted once."""
        units, low, high = problem.kernel.metric.units, problem.low, problem.high
        root = cls.around(problem.y.low, problem.y.high, units)
        fits = (low >= root.corner).all() and (high < np.add(root.corner, root.widths)).all()
        return root if fits else cls.around(low, high, units)

    def widths_at(self, level: int) -> np.ndarray:
        return np.ldexp(self.widths, -level)


class Curve:
    """One side in the order of the curve."""

    def __init__(self, side: Side, root: Root, threads: int) -> None:
        self.root, self.keys = root, np.empty(len(side), np.int64)
        self._each(lambda s: np.copyto(self.keys[s], _keys(side.points[:, s], root)), threads)
        self.order = np.argsort(self.keys)
        self.keys = self.ordered(self.keys[None], threads)[0]
        self.points = self.ordered(side.points, threads)

    @classmethod
    def of(cls, side: Side, root: Root, threads: int) -> "Curve":
        return remembered(side.cache, __name__, root, lambda: cls(side, root, threads), variants=2)

    def ordered(self, rows: np.ndarray, threads: int) -> np.ndarray:
        """C-contiguous rows with a number for each point, in the order of the curve."""
        results = np.empty(rows.shape, rows.dtype)
        self._each(lambda s: np.copyto(results[:, s], rows.take(self.order[s], axis=1)), threads)
        return results

    def restored(self, rows: np.ndarray, threads: int) -> np.ndarray:
        """The inverse of `ordered`."""
        results = np.empty(rows.shape, rows.dtype)

        def restore(span: slice) -> None:
            for result, row in zip(results, rows, strict=True):
                result[self.order[span]] = row[span]

        self._each(restore, threads)
        return results

    def _each(self, function: Callable[[slice], None], threads: int) -> None:
        map_in_threads(function, spans(len(self.keys), _POINTS_AT_ONCE), threads, uses_blas=False)


def _keys(points: np.ndarray, root: Root) -> np.ndarray:
    features, keys = len(points), np.zeros(points.shape[1], np.int64)
    for row, corner, width in zip(points, root.corner, root.widths_at(root.depth), strict=True):
        cells = (np.floor(row / width) - corner / width).astype(np.int64)
        cells.clip(0, (1 << root.depth) - 1, out=cells)
        keys <<= 1
        for bit in range(0, root.depth, _BITS_AT_ONCE):
            keys |= _spaced(features).take((cells >> bit) % (1 << _BITS_AT_ONCE)) << features * bit
    return keys


@functools.cache
def _spaced(features: int) -> np.ndarray:
    numbers = np.arange(1 << _BITS_AT_ONCE)
    return sum(((numbers >> bit) & 1) << features * bit for bit in range(_BITS_AT_ONCE))  # type: ignore[return-value]


@functools.cache
def child_corners(features: int) -> np.ndarray:
    return np.array(list(itertools.product(range(2), repeat=features)))


class Level:
    """The boxes of one size that hold points, and whose parents were split."""

    def __init__(self, curve: Curve, number: int, bounds: np.ndarray, cells: np.ndarray) -> None:
        self.curve, self.number, self.bounds, self.cells = curve, number, bounds, cells
        self.counts = bounds[:, 1] - bounds[:, 0]
        self.split = np.zeros(0, np.intp)
        self.children = np.zeros((0, 1 << cells.shape[1]), np.int32)  # of `split`; −1 for none

    @classmethod
    def top(cls, curve: Curve) -> "Level":
        features, count = curve.points.shape
        return cls(curve, 0, np.array([[0, count]]), np.zeros((1, features), np.int64))

    def edges(self, boxes: np.ndarray) -> np.ndarray:
        """Where each child of each box starts, and then where the box stops."""
        features, keys = self.cells.shape[1], self.curve.keys
        shift = features * (self.curve.root.depth - self.number - 1)
        lowest = keys[self.bounds[boxes, 0]] >> (shift + features) << (shift + features)
        inner = np.searchsorted(keys, lowest[:, None] + (np.arange(1, 1 << features) << shift))
        return np.column_stack([self.bounds[boxes, 0], inner, self.bounds[boxes, 1]])

    def below(self, boxes: np.ndarray, edges: np.ndarray) -> "Level":
        """Splits those boxes."""
        parents, corners = np.nonzero(np.diff(edges))
        self.split, self.children = boxes, np.full(np.diff(edges).shape, -1, np.int32)
        self.children[parents, corners] = np.arange(len(parents))
        bounds = np.column_stack([edges[parents, corners], edges[parents, corners + 1]])
        cells = 2 * self.cells[boxes[parents]] + child_corners(self.cells.shape[1])[corners]
        return Level(self.curve, self.number + 1, bounds, cells)

    def centres(self, boxes: np.ndarray) -> np.ndarray:
        root = self.curve.root
        return root.corner + (self.cells[boxes] + 0.5) * root.widths_at(self.number)
