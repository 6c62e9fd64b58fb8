"""Small blocks of K + ridge I, a stack of them at a time, and their Cholesky factors."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from gramian._arrays.libraries import FLOAT64, rounded_up, spans
from gramian._arrays.moving import host_parameter, to_host
from gramian._core.reductions import Dense
from gramian._engines.host.compiled import jit, triangles
from gramian._engines.host.compiled.target import Target
from gramian._engines.threads import available_threads, map_in_threads
from gramian._matrix.matrix import KernelMatrix

T = TypeVar("T")

STEP = triangles.STEP
ENTRIES_AT_ONCE = 1 << 18
_MOST_COMPILED = 1024  # rows: a larger block outgrows the cache, and LAPACK is faster


def threads_of(matrix: KernelMatrix) -> int:
    return matrix.options.threads or available_threads()


def host_copy(matrix: KernelMatrix) -> KernelMatrix:
    """Exact, in float64 and on NumPy's arrays."""
    points, options = to_host(matrix.x), matrix.options
    if points.dtype.kind == "f":
        points = points.astype(FLOAT64, copy=False)
    backend = None if options.asks_for_jax else options.backend
    matrix = matrix.with_options(backend=backend, device=None, tolerance=None, progress=False)
    return matrix.with_kernel(matrix.kernel._map(host_parameter)).on_points(points)


class Stacks:
    """Blocks of K − lowᵀ low + ridge I, among sets of rows in which −1 is a row of the identity.

    Their sizes are multiples of `STEP`.
    """

    def __init__(
        self, matrix: KernelMatrix, ridge: np.ndarray, low: np.ndarray | None = None
    ) -> None:
        self.threads, self._ridge, self._low = threads_of(matrix), ridge, low
        self.matrix = host_copy(matrix).with_options(threads=1)
        target = None if matrix.options.backend == "numpy" else jit.host()
        self._target = target if isinstance(target, Target) else None

    def each(self, function: Callable[[slice], T], sets: np.ndarray) -> list[T]:
        """Of runs of the sets, on all cores."""
        width = max(sets.shape[1], 0 if self._low is None else len(self._low))
        parts = spans(len(sets), max(1, ENTRIES_AT_ONCE // (sets.shape[1] * width)))
        return map_in_threads(function, parts, self.threads)

    def factorised(self, sets: np.ndarray) -> np.ndarray:
        """U above each diagonal, with UᵀU the block; or `LinAlgError`."""
        (count, size), missing = sets.shape, sets < 0
        matrix, points = self.matrix, self.matrix.x.take(sets.ravel(), axis=0)
        blocks = matrix.between(matrix.kernel, points, None, matrix.options, count).run(Dense())
        blocks = np.require(blocks, FLOAT64, ["C", "W"])
        blocks = blocks.reshape(count, size, size)
        if self._low is not None:
            low = self._low.take(sets, axis=1).astype(FLOAT64, copy=False).transpose(1, 0, 2)
            blocks -= low.mT @ low
        blocks[missing] = blocks.mT[missing] = 0
        diagonals = blocks.reshape(count, -1)[:, :: size + 1]
        diagonals += np.where(missing, 1, self._ridge[sets])
        if self._target is None or size > _MOST_COMPILED:
            blocks[:] = np.linalg.cholesky(blocks).mT
        else:
            triangles.factorise(blocks, self._target)
        if not np.isfinite(diagonals).all():
            raise np.linalg.LinAlgError("a block is not positive definite")
        return blocks

    def solved(self, upper: np.ndarray, right: np.ndarray, transposed: bool = False) -> np.ndarray:
        """U⁻¹ right, or U⁻ᵀ right."""
        from scipy.linalg import solve_triangular

        width = right.shape[-1]
        result = np.zeros((*upper.shape[:2], rounded_up(width, STEP)))
        result[..., :width] = right
        if self._target is not None:
            triangles.substitute(upper, result, transposed, self._target)
        else:
            for triangle, part in zip(upper, result, strict=True):
                part[:] = solve_triangular(triangle, part, int(transposed), check_finite=False)
        return result[..., :width]
