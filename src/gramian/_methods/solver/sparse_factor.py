"""P⁻¹ = GᵀG, where G whitens each block of points given its neighbours (Vecchia's approximation).

G is triangular in the order of the blocks. Each block's rows are the last ones of the inverse
Cholesky factor among its set, so they are dense, and multiply at the speed of BLAS.
"""

from collections.abc import Callable, Iterator

import numpy as np
import scipy.sparse

from gramian._arrays.libraries import FLOAT64, spans
from gramian._arrays.moving import to_host
from gramian._core.accuracy import TOLERANCE
from gramian._engines.threads import map_in_threads
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.solver.neighbourhoods import BLOCK
from gramian._methods.solver.stacks import ENTRIES_AT_ONCE, Stacks

_STACKS_ALIVE = 4


def sparse_ridge(matrix: KernelMatrix, ridge: np.ndarray, rank: int = 0) -> np.ndarray:
    """The ridge, unless it is lost in the errors of a block, or of a low rank taken from it."""
    diagonal = to_host(matrix.diagonal())
    errors = max(100 * TOLERANCE[FLOAT64], TOLERANCE[ridge.dtype] if rank else 0)
    return np.maximum(ridge, errors * diagonal + np.finfo(FLOAT64).tiny ** 0.5, dtype=FLOAT64)


class SparseFactor:
    """Making one raises `LinAlgError` if a block is not positive definite."""

    pivots = np.empty(0, np.intp)

    def __init__(self, stacks: Stacks, sets: np.ndarray) -> None:
        self.sets, self._threads = sets, stacks.threads
        self.sources = size = stacks.matrix.shape[0]
        self.columns = np.empty((*sets.shape, BLOCK))  # of Gᵀ, in the rows of each set
        picks = np.eye(sets.shape[1])[:, -BLOCK:]

        def fill(part: slice) -> None:
            self.columns[part] = stacks.solved(stacks.factorised(sets[part]), picks)

        stacks.each(fill, sets)
        own = self.columns[:, -BLOCK:]
        self._log_determinant = -2 * np.log(own.diagonal(axis1=1, axis2=2)).sum()
        own[-1, sets[-1, -BLOCK:] < 0] = 0
        rows, starts = np.maximum(sets, 0).ravel(), np.arange(sets.size + 1)
        self._sums = scipy.sparse.csc_array((np.ones(sets.size), rows, starts), (size, sets.size))

    @staticmethod
    def needed(neighbours: int, size: int, columns: int, threads: int) -> int:
        """Bytes."""
        row = 8 * (neighbours + BLOCK) * (BLOCK + 4 + columns) // BLOCK
        return size * row + threads * 8 * _STACKS_ALIVE * ENTRIES_AT_ONCE

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        parts = np.empty((*self.sets.shape, vectors.shape[1]))
        vectors = np.ascontiguousarray(vectors)

        def fill(part: slice) -> None:
            columns = self.columns[part]
            np.matmul(columns, columns.mT @ vectors.take(self.sets[part], axis=0), out=parts[part])

        self._each(fill)
        return (self._sums @ parts.reshape(self.sets.size, -1)).astype(vectors.dtype, copy=False)

    def log_determinant(self) -> float:
        return self._log_determinant

    def draws(self, signs: np.ndarray) -> np.ndarray:
        """G⁻¹ signs, one block after another."""
        from scipy.linalg.blas import dtrsm

        draws = np.zeros((self.sources + 1, signs.shape[1]))  # the last row is for −1
        for part, rows, columns in zip(
            spans(len(signs), BLOCK), self.sets, self.columns, strict=True
        ):
            left = signs[part]
            count = len(left)
            left = left - columns[:-BLOCK, :count].T @ draws.take(rows[:-BLOCK], axis=0)
            own = columns[-BLOCK:][:count, :count]
            draws[rows[-BLOCK:][:count]] = dtrsm(1, own.T, left, lower=True)
        return draws[:-1]

    def diagonal(self) -> np.ndarray:
        return self._sums @ np.einsum("bij,bij->bi", self.columns, self.columns).ravel()

    def blocks(self, entries: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """P⁻¹ as a sum of dense blocks: runs of the sets, and stacks of so many entries."""
        for part in spans(len(self.sets), max(1, entries // self.sets.shape[1] ** 2)):
            yield self.sets[part], self.columns[part] @ self.columns[part].mT

    def _each(self, function: Callable[[slice], None]) -> None:
        step = max(1, ENTRIES_AT_ONCE // self.columns[0].size)
        map_in_threads(function, spans(len(self.sets), step), self._threads)
