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

VARIANCE_MARGIN = 1e-3
_UNASKED = 1e-8  # the first tolerance to try for the steps
_FEWEST_ROWS, _MOST_ROWS, _SAMPLE_ENTRIES = 64, 256, 1 << 25
_MOST_EXACT_ENTRIES = 1e11  # a minute or so: beyond that, no product is made exact unasked
# Errors for entries of size 1, over the ridge: in steps; and in residuals, as a share of rtol.
_IN_STEPS, _IN_RESIDUALS = 1e-4, 0.03


class Tolerances:
    """A symmetric matrix at two tolerances: one for the steps, and a closer one for residuals.

    If it has none, the steps may still take one, and residuals are exact.
    """

    def __init__(self, matrix: KernelMatrix, ridge: np.ndarray, rtol: float) -> None:
        self._given, self._ridge, self._rtol = matrix, ridge, rtol

    @functools.cached_property
    def working(self) -> KernelMatrix:
        matrix, options = self._given, self._given.options
        # Without a tolerance, no share of `max_memory` is set aside for a tree.
        if options.tolerance is None and options.max_memory is None:
            matrix = matrix.with_options(tolerance=_UNASKED)
        return self._within(matrix, _IN_STEPS)

    @functools.cached_property
    def close(self) -> KernelMatrix:
        if self._given.options.tolerance is None:
            return self._given
        return self._within(self.working, _IN_RESIDUALS * self._rtol)

    @functools.cached_property
    def for_variances(self) -> KernelMatrix:
        """Its error E has a norm within `VARIANCE_MARGIN` of the ridge. A variance is off by sᵀEs,
        and is more than ridge × sᵀs."""
        return self._within(self.working, VARIANCE_MARGIN / math.sqrt(len(self._ridge)))

    def is_cheap(self) -> bool:
        return self.working.options.tolerance is not None

    def image(self, solution: np.ndarray) -> tuple[np.ndarray, float]:
        """(K + ridge I) solution, and the smallest relative residual that it can vouch for."""
        shift = self._ridge[:, None] * solution
        if self._given.options.tolerance is None:
            return to_host(self._given @ solution) + shift, 0.0

        def allowed(product: np.ndarray) -> np.ndarray:
            spread = _rms(product + shift - np.mean(product + shift, axis=0))
            return _IN_RESIDUALS * self._rtol * np.maximum(spread, _rms(shift))

        matrix, product, errors = _tightened(self.working, solution, allowed)
        image = (to_host(matrix @ solution) if product is None else product) + shift
        return image, float(np.max(errors / np.maximum(_rms(image), np.finfo(float).tiny)))

    def _within(self, matrix: KernelMatrix, share: float) -> KernelMatrix:
        """Errors for entries of size 1 are at most that share of the ridge."""
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(self._ridge), 1))
        insists = self._given.options.tolerance is None
        return _tightened(matrix, signs, lambda _: share * float(self._ridge.min()), insists)[0]


def is_approximated(matrix: KernelMatrix) -> bool:
    return matrix.options.tolerance is not None and matrix.plan.engine in METHODS


def predictions(cross: KernelMatrix, solution: np.ndarray) -> np.ndarray:
    """cross @ solution, with any tolerance taken relative to the result's own size."""
    if (tolerance := cross.options.tolerance) is None:
        return to_host(cross @ solution)
    wide = solution.astype(np.float64)  # or the sample would measure rounding
    matrix, result, _ = _tightened(cross, wide, lambda result: tolerance * _rms(result))
    if result is None:
        return to_host(matrix @ solution)
    return result.astype(np.result_type(to_host(cross[:0, :0]), solution), copy=False)


def remedy(matrix: KernelMatrix) -> str:
    """The end of a message about a residual, if the tolerance may be its cause."""
    if not is_approximated(matrix):
        return ""
    return f"; or leave out tolerance={matrix.options.tolerance:g}, which limits the residual"


def _tightened(
    matrix: KernelMatrix,
    vectors: np.ndarray,
    allowed: Callable[[np.ndarray], np.ndarray | float],
    insists: bool = False,
) -> tuple[KernelMatrix, np.ndarray | None, np.ndarray | float]:
    """With errors within what is `allowed` for its product, that product, and its errors.

    Unless it `insists`, a huge matrix stays as close as any method gets.
    """
    if not is_approximated(matrix):
        return matrix.with_options(tolerance=None), None, 0.0
    result = to_host(matrix @ vectors)
    if not ((errors := _errors(matrix, vectors, result)) > allowed(result)).any():
        return matrix, result, errors
    closer = matrix.with_options(tolerance=(matrix.options.tolerance or 0) / 30)
    if (
        not insists
        and math.prod(matrix.shape) > _MOST_EXACT_ENTRIES
        and not is_approximated(closer)
    ):
        return matrix, result, errors
    return _tightened(closer, vectors, allowed, insists)


def _errors(matrix: KernelMatrix, vectors: np.ndarray, result: np.ndarray) -> np.ndarray:
    count = max(_FEWEST_ROWS, min(_MOST_ROWS, _SAMPLE_ENTRIES // len(vectors)))
    rows = np.random.default_rng(1).integers(len(result), size=count)
    some = matrix.on_points(select_rows(matrix.rows, rows), matrix.columns)
    return _rms(result[rows] - to_host(some.with_options(tolerance=None) @ vectors))


def _rms(values: np.ndarray) -> np.ndarray:
    return np.hypot.reduce(values.astype(np.float64, copy=False)) / math.sqrt(len(values))
