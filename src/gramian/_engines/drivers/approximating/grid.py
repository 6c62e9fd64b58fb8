"""Products with a smooth kernel: points are spread onto a grid, which the FFT convolves."""

import functools
import math

import numpy as np
import scipy.fft

from gramian._arrays.libraries import even_step, spans
from gramian._engines.drivers.approximating.method import Accuracy, Advance, Problem, Side
from gramian._engines.drivers.approximating.splines import Lattice, Trial, spectrum, spline_table
from gramian._engines.host.compiled.stencils import Groups, Stencil
from gramian._engines.threads import map_in_threads

_WIDTHS = 8, 12
_NODE_NANOSECONDS = 25  # both transforms
_NODE_BYTES = 40
_POINTS_AT_ONCE = 1 << 18
_FEWEST_POINTS_A_THREAD = 1 << 14


def cheapest(problem: Problem, accuracy: Accuracy, most_nanoseconds: float) -> "Grid | None":
    """None unless a grid keeps the accuracy, and multiplies in that time."""
    formula = problem.kernel.metric.formula
    # A product of profiles that rise may hide its features between the lines that are tried.
    if len(formula.statistics) > 1 and not formula.is_decreasing:
        return None
    trial, best = Trial(problem.kernel, problem.high - problem.low, accuracy.absolute), None

    def affordable(lattice: Lattice) -> bool:
        grid = Grid(problem, lattice)
        return grid.memory <= problem.memory and grid.nanoseconds < most_nanoseconds

    for width in _WIDTHS:
        is_open = trial.is_possible and 2 * _spreading(problem, width) < most_nanoseconds
        if is_open and (lattice := trial.coarsest(width, affordable)):
            best = Grid(problem, lattice)
            most_nanoseconds = best.nanoseconds
    return best


def _spreading(problem: Problem, width: int) -> float:
    features = problem.kernel.features
    return problem.points * (width**features / 12 + features * width**2 / 20)


class Grid:
    name, vector_memory = "grid", 0

    def __init__(self, problem: Problem, lattice: Lattice) -> None:
        self._problem, self._lattice, self._periods = problem, lattice, lattice.periods
        self._stencil = Stencil(spline_table(lattice.width), True, problem.kernel.target)
        size, nodes = math.prod(self._periods), math.prod(lattice.nodes)
        # Each thread spreads onto a grid of its own, which must be worth adding up.
        worthwhile = len(problem.y) // max(_FEWEST_POINTS_A_THREAD, nodes // 4)
        self._copies = max(1, min(problem.threads, worthwhile))
        self.memory = _NODE_BYTES * size + 8 * nodes * self._copies
        self.nanoseconds = _NODE_NANOSECONDS * size + _spreading(problem, lattice.width)
        self.description = f"a grid of {' × '.join(map(str, lattice.nodes))} nodes, and the FFT"

    def multiply(self, vectors: np.ndarray, advance: Advance) -> np.ndarray:
        results = np.zeros((len(vectors), len(self._problem.x)))
        for vector, result in zip(vectors, results, strict=True):
            self._gather(self._convolved(self._spread(vector)), result)
            advance(1)
        return results

    def _group(self, side: Side, span: slice) -> Groups:
        bounds, scales = np.array([[span.start, span.stop]]), 1 / self._lattice.spacings
        return Groups(side.points, bounds, self._problem.low[None], scales[None])

    def _spread(self, vector: np.ndarray) -> np.ndarray:
        def spread(share: slice) -> np.ndarray:
            grid = np.zeros((1, *self._lattice.nodes))
            for span in spans(share.stop, _POINTS_AT_ONCE, start=share.start):
                self._stencil.spread(grid, vector, self._group(self._problem.y, span))
            return grid[0]

        shares = spans(len(vector), math.ceil(len(vector) / self._copies))
        total, *others = map_in_threads(spread, shares, self._copies, uses_blas=False)
        for grid in others:
            total += grid
        return total

    def _gather(self, grid: np.ndarray, result: np.ndarray) -> None:
        def gather(span: slice) -> None:
            self._stencil.gather(grid[None], result, self._group(self._problem.x, span))

        pieces = spans(len(result), even_step(len(result), 2 * _FEWEST_POINTS_A_THREAD))
        map_in_threads(gather, pieces, self._problem.threads, uses_blas=False)

    def _convolved(self, grid: np.ndarray) -> np.ndarray:
        """Axis by axis, so that no transform runs along a line of padding."""
        *leading, last = self._periods
        nodes, workers = self._lattice.nodes, self._problem.threads if grid.size > 1 << 15 else 1
        grid = scipy.fft.rfft(grid, last, workers=workers)
        for axis, period in reversed(list(enumerate(leading))):
            grid = scipy.fft.fft(grid, period, axis, overwrite_x=True, workers=workers)
        grid *= self._kernels_spectrum
        if self._problem.kernel.odd is not None:
            grid *= 1j
        for axis in range(len(leading)):
            grid = scipy.fft.ifft(grid, None, axis, overwrite_x=True, workers=workers)
            grid = grid[(slice(None),) * axis + (slice(nodes[axis]),)]
        return scipy.fft.irfft(grid, last, workers=workers)

    @functools.cached_property
    def _kernels_spectrum(self) -> np.ndarray:
        kernel, (width, spacings, _, reaches) = self._problem.kernel, self._lattice
        gaps = [np.arange(r + 1) * spacing for r, spacing in zip(reaches, spacings, strict=True)]
        table = kernel.on_lattice(gaps)
        for axis, period in enumerate(self._periods):
            table = spectrum(table, axis, period, width, kernel.odd == axis, power=2)
        for axis, period in enumerate(self._periods[:-1]):  # the frequencies below zero
            mirrored = table.take(np.arange((period - 1) // 2, 0, -1), axis)
            table = np.concat([table, -mirrored if kernel.odd == axis else mirrored], axis=axis)
        return table
