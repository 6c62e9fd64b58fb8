"""How much of a matrix's tolerance a system can afford.

A tolerance is relative to |K| |v|, and a solution's terms cancel: it is as large as y over the
ridge. So errors are measured on a sample of exact rows, and the tolerance is lowered until they
do no harm.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from gramian._arrays.moving import to_host
from gramian._engines.drivers.approximating import METHODS
from gramian._matrix.indexing import select_rows
from gramian._matrix.matrix import KernelMatrix

_SAMPLE_ROWS = 256
_MOST_EXACT_ENTRIES = 1e11  # a minute or so: beyond that, no product is made exact unasked
# Errors for entries of size 1, over the ridge: in steps; and in residuals, as a share of rtol.
_IN_STEPS, _IN_RESIDUALS = 1e-4, 0.03


class Tolerances:
    """A symmetric matrix at two tolerances: one for the steps, and a closer one for residuals."""

    def __init__(self, matrix: KernelMatrix, ridge: np.ndarray, rtol: float) -> None:
        self._given, self._ridge, self._rtol = matrix, float(ridge.min()), rtol
        self._signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(ridge), 1))

    @functools.cached_property
    def working(self) -> KernelMatrix:
        return _tightened(self._given, self._signs, lambda _: _IN_STEPS * self._ridge)[0]

    @functools.cached_property
    def close(self) -> KernelMatrix:
        allowed = _IN_RESIDUALS * self._rtol * self._ridge
        return _tightened(self.working, self._signs, lambda _: allowed)[0]

    def doubt(self, solution: np.ndarray, rhs: np.ndarray) -> float:
        """The smallest relative residual that the closer matrix can vouch for."""
        if not is_approximated(self.close):
            return 0.0
        errors, sizes = _errors(self.close, solution, to_host(self.close @ solution)), _rms(rhs)
        return float(np.max(errors / sizes, where=sizes > 0, initial=0))


def is_approximated(matrix: KernelMatrix) -> bool:
    return matrix.options.tolerance is not None and matrix.plan.engine in METHODS


def with_tolerance(matrix: KernelMatrix, tolerance: float | None) -> KernelMatrix:
    return matrix.with_options(tolerance=tolerance)


def predictions(cross: KernelMatrix, solution: np.ndarray) -> np.ndarray:
    """cross @ solution, with any tolerance taken relative to the result's own size."""
    if (tolerance := cross.options.tolerance) is None:
        return to_host(cross @ solution)
    wide = solution.astype(np.float64)  # or the sample would measure rounding
    matrix, result = _tightened(cross, wide, lambda result: tolerance * _rms(result))
    if result is None:
        return to_host(matrix @ solution)
    return result.astype(np.result_type(to_host(cross[:0, :0]), solution), copy=False)


def remedy(matrix: KernelMatrix) -> str:
    """The end of a message about a residual, if the tolerance may be its cause."""
    if not is_approximated(matrix):
        return ""
    return f"; or leave out tolerance={matrix.options.tolerance:g}, which limits the residual"


def _tightened(
    matrix: KernelMatrix, vectors: np.ndarray, allowed: Callable[[np.ndarray], np.ndarray | float]
) -> tuple[KernelMatrix, np.ndarray | None]:
    """With errors within what is `allowed` for its product, if any method can; and that product."""
    if not is_approximated(matrix):
        return with_tolerance(matrix, None), None
    result = to_host(matrix @ vectors)
    if not (_errors(matrix, vectors, result) > allowed(result)).any():
        return matrix, result
    closer = with_tolerance(matrix, (matrix.options.tolerance or 0) / 30)
    if math.prod(matrix.shape) > _MOST_EXACT_ENTRIES and not is_approximated(closer):
        return matrix, result
    return _tightened(closer, vectors, allowed)


def _errors(matrix: KernelMatrix, vectors: np.ndarray, result: np.ndarray) -> np.ndarray:
    rows = np.random.default_rng(1).integers(len(result), size=_SAMPLE_ROWS)
    some = matrix.on_points(select_rows(matrix.rows, rows), matrix.columns)
    return _rms(result[rows] - to_host(with_tolerance(some, None) @ vectors))


def _rms(values: np.ndarray) -> np.ndarray:
    return np.hypot.reduce(values.astype(np.float64, copy=False)) / math.sqrt(len(values))
