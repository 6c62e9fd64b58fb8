"""Finds how fine a grid must be for B-splines to reproduce a kernel, by trying them on it."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.fft
from numpy.polynomial import Polynomial

from gramian._engines.drivers.approximating.method import ROUNDING
from gramian._engines.drivers.approximating.stationary import Stationary

_FIRST_SPACING = 0.25  # in lengthscales
_MOST_TRIES = 6
_SHORT_REACH = 1024  # in nodes: so short a line is quick to try, however dear its grid
_SAMPLES_A_RUNG = 40  # lines at distances 1.5 times apart
_CUT_SHARE = 0.1  # of the allowed error: the kernel is cut off where it stays below this
_SPLINE_SHARE = 0.6  # for the interpolation in every coordinate of both points together


@functools.cache
def spline_table(width: int) -> np.ndarray:
    """The weights of `width` nodes in a row, as polynomials on [−1, 1] across the middle cell."""
    across, zero = Polynomial([0.5, 0.5]), Polynomial([0.0])
    weights = [Polynomial([1.0])]
    for order in range(1, width):  # the recurrence of Cox and de Boor
        pairs = enumerate(zip([zero, *weights], [*weights, zero], strict=True))
        weights = [((across + order - j) * a + (j + 1 - across) * b) / order for j, (a, b) in pairs]
    return np.array([weight.coef for weight in weights]).T.copy()


def _weights(fractions: np.ndarray, width: int) -> np.ndarray:
    return np.vander(2 * fractions - 1, width, increasing=True) @ spline_table(width)


def spectrum(
    table: np.ndarray, axis: int, period: int, width: int, odd: bool, power: int
) -> np.ndarray:
    """Of a function given from node 0 on, over that of the spline to a power; halved, and real.

    For an odd function it is the imaginary part.
    """
    table, count = np.moveaxis(table, axis, -1), table.shape[axis]
    whole = np.zeros((*table.shape[:-1], period))
    whole[..., :count] = table
    whole[..., : period - count : -1] = -table[..., 1:] if odd else table[..., 1:]
    transform = scipy.fft.rfft(whole)
    at_nodes = np.roll(np.pad(_weights(np.zeros(1), width)[0], (0, period - width)), 1 - width // 2)
    divided = (transform.imag if odd else transform.real) / scipy.fft.rfft(at_nodes).real ** power
    return np.moveaxis(divided, -1, axis)


class Lattice(NamedTuple):
    width: int  # of the spline, in nodes
    spacings: np.ndarray
    nodes: tuple[int, ...]  # that the points touch
    reaches: tuple[int, ...]  # in nodes; further apart, the kernel counts as 0

    @property
    def periods(self) -> tuple[int, ...]:
        pairs = zip(self.nodes, self.reaches, strict=True)
        least = (max(nodes + reach, 2 * reach + 1) for nodes, reach in pairs)
        return tuple(scipy.fft.next_fast_len(size, real=True) for size in least)


class Trial:
    """Looks at the kernel along lines beside each axis, which between them meet every distance."""

    def __init__(self, kernel: Stationary, extents: np.ndarray, error: float) -> None:
        self.kernel, self.extents, self.error = kernel, extents, error
        self.units, self.axes = kernel.metric.units, range(kernel.features)
        self._samples = kernel.samples(extents)
        self._beside = [self._starts(axis) for axis in self.axes]
        self.reaches, largest = np.empty(len(extents)), 0.0
        for axis in self.axes:
            gaps = self._samples * (extents[axis] + 30 * self.units[axis])
            sizes = np.abs(self._lines(axis, gaps)).max(axis=0)
            last = np.flatnonzero(~(sizes < _CUT_SHARE * error)).max(initial=0)
            self.reaches[axis] = gaps[last + 1] if last + 1 < len(gaps) else math.inf
            largest = np.maximum(largest, sizes.max())
        self._digits = math.log10(max(10, largest / error)) if largest < math.inf else math.inf
        # A point's place on the grid is rounded in proportion to the extent.
        rounding = largest * (ROUNDING + 2e-16 * np.sum(extents / self.units))
        self.is_possible = bool(rounding < (1 - _SPLINE_SHARE - 2 * _CUT_SHARE) * error)

    def coarsest(self, width: int, affordable: Callable[[Lattice], bool]) -> Lattice | None:
        allowed = _SPLINE_SHARE * self.error / (2 * len(self.axes))
        spacing, rate, found, before = _FIRST_SPACING, float(width), None, None
        for _ in range(_MOST_TRIES):
            lattice = self._lattice(spacing, width)
            if before is not None and not affordable(lattice):
                break
            is_cheap = max(lattice.reaches) < _SHORT_REACH or affordable(lattice)
            error = self._worst(lattice, finely=False) / allowed if is_cheap else math.nan
            if error <= 1:
                found = lattice
                if error > 0.1 or math.prod(lattice.nodes) < 4096:
                    break
            elif found or not error < math.inf:
                break
            if before is not None and min(error, before[1]) > 0:
                rate = np.clip(
                    math.log(error / before[1]) / math.log(spacing / before[0]), 1, width
                )
            before = spacing, error
            spacing *= min(3, (0.5 / max(error, 1e-30)) ** (1 / rate))
        if found and affordable(found) and self._worst(found, finely=True) <= 1.2 * allowed:
            return found
        return None

    def _lattice(self, spacing: float, width: int) -> Lattice:
        spacings = spacing * self.units
        nodes = np.minimum(self.extents / spacings, 2.0**40).astype(np.int64) + 1 + width
        # A cut rings through the splines, and must die down before it meets the data.
        reaches = np.minimum(self.reaches / spacings + 2, nodes + width * self._digits / 2)
        reaches = np.maximum(reaches, width).astype(np.int64)
        return Lattice(width, spacings, tuple(nodes.tolist()), tuple(reaches.tolist()))

    def _starts(self, axis: int) -> np.ndarray:
        """Where the lines beside that axis begin: (features, lines, 1)."""
        ends = np.where(np.arange(len(self.axes)) == axis, 0, self.extents)
        steps = [[0, unit, 2 * unit, math.inf] for unit in self.units]
        starts = np.array(list(itertools.product(*steps)))
        if self.kernel.is_derivative:  # which may be 0 on an axis, and peak at any distance from it
            shares = self._samples[::_SAMPLES_A_RUNG, None, None]
            directions = np.array(list(itertools.product([0, 1], repeat=len(self.axes))))
            rungs = shares * directions * self.units * np.max(self.extents / self.units)
            starts = np.vstack([starts, *rungs])
        return np.unique(np.minimum(starts, ends), axis=0).T[:, :, None]

    def _lines(self, axis: int, gaps: np.ndarray) -> np.ndarray:
        starts = list(self._beside[axis])
        starts[axis] = gaps
        return np.atleast_2d(self.kernel(starts))

    def _worst(self, lattice: Lattice, finely: bool) -> float:
        """The largest error of interpolation in one coordinate, short of the cut."""
        width, errors = lattice.width, []
        for axis, spacing, reach in zip(self.axes, lattice.spacings, lattice.reaches, strict=True):
            odd, period = self.kernel.odd == axis, scipy.fft.next_fast_len(4 * reach, real=True)
            # Past the cut where there is one, since that has its own share of the error.
            count = (
                reach + 1 if self.reaches[axis] == math.inf else min(2 * reach, reach + 6 * width)
            )
            table = self._lines(axis, np.arange(count) * spacing)
            halved = spectrum(table, 1, period, width, odd, power=1)
            factors = scipy.fft.irfft(halved * 1j if odd else halved, period)
            end = min(self.extents[axis] / spacing + 1, reach)
            places = self._samples * end if finely else np.arange(0.5, end)
            cells = places.astype(np.int64)
            touched = factors[:, cells[:, None] + np.arange(1 - width // 2, 1 + width // 2)]
            values = np.einsum("lpw,pw->lp", touched, _weights(places - cells, width))
            errors.append(np.abs(values - self._lines(axis, places * spacing)).max())
        return float(np.max(errors))
