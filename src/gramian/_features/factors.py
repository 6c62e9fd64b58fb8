"""Two ways to keep the factor F of a pivoted Cholesky factorisation, K ≈ FᵀF."""

import bisect
from typing import Protocol

import numpy as np

from gramian._arrays.libraries import library_of, spans
from gramian._arrays.memory import require_memory
from gramian._arrays.moving import to_host
from gramian._matrix.indexing import select_rows
from gramian._matrix.matrix import KernelMatrix


class Factor(Protocol):
    rank: int
    block: int  # the most pivots that are added at once
    pivots: np.ndarray

    def columns(self, rows: np.ndarray) -> np.ndarray:
        """F[:, rows]."""

    def extend(
        self, chosen: np.ndarray, known: np.ndarray, triangle: np.ndarray, residual: np.ndarray
    ) -> None:
        """Adds rows to F, so that F[:, chosen] is `known` above `triangle`.

        Takes their squares from the `residual`.
        """

    def triangle(self) -> np.ndarray:
        """F[:, pivots] in float64 and Fortran's order, perhaps padded with the identity."""


def block_size(rank: int, least: int = 1) -> int:
    """How many rows of K are held at once, each up to three times."""
    return max(1, min(least, rank), min(256, rank // 8))


class StoredFactor:
    """All rank × n numbers."""

    def __init__(self, matrix: KernelMatrix, rank: int, dtype: np.dtype, least: int = 1) -> None:
        require_memory(
            (rank, matrix.shape[0]), dtype, "That is the Cholesky factor: lower the rank."
        )
        self._matrix, self._rows = matrix, np.empty((rank, matrix.shape[0]), dtype)
        self.rank, self.pivots = rank, np.empty(0, np.intp)
        self.block = block_size(rank, least)

    @staticmethod
    def needed(rank: int, size: int, dtype: np.dtype, least: int = 1) -> int:
        return (rank + 3 * block_size(rank, least)) * size * dtype.itemsize + 24 * rank * rank

    @classmethod
    def most_within(cls, memory: int, size: int, dtype: np.dtype) -> int:
        """The highest rank."""
        ranks = range(1, size + 1)
        return bisect.bisect(ranks, memory, key=lambda rank: cls.needed(rank, size, dtype))

    @property
    def rows(self) -> np.ndarray:
        return self._rows[: len(self.pivots)]

    def columns(self, rows: np.ndarray) -> np.ndarray:
        return self.rows[:, rows]

    def extend(
        self, chosen: np.ndarray, known: np.ndarray, triangle: np.ndarray, residual: np.ndarray
    ) -> None:
        new = self._rows[len(self.pivots) :][: len(chosen)]
        rows = np.require(self._rows_of_kernel(chosen), new.dtype, ["C", "W"])
        rows -= np.matmul(known.T, self.rows, out=new)
        inverse = np.linalg.inv(triangle).T  # SciPy's BLAS would wake threads that fight NumPy's
        self.pivots = np.r_[self.pivots, chosen]
        np.matmul(inverse.astype(rows.dtype), rows, out=new)
        new[:, chosen] = triangle
        residual -= np.einsum("ij,ij->j", new, new)

    def triangle(self) -> np.ndarray:
        return np.asfortranarray(np.triu(self.columns(self.pivots)), np.float64)

    def _rows_of_kernel(self, chosen: np.ndarray) -> np.ndarray:
        matrix = self._matrix
        library = library_of(matrix.lead())
        if library == "host" and not matrix.options.asks_for_jax:
            return matrix[chosen, :]
        # One shape compiles once, and columns follow the shards or chunks of X.
        return to_host(matrix[:, np.resize(chosen, self.block)])[:, : len(chosen)].T


class ImplicitFactor:
    """Only F[:, pivots]. The rest is computed from the kernel whenever it is needed."""

    def __init__(self, matrix: KernelMatrix, rank: int, memory: int, least: int = 1) -> None:
        self._matrix, self._triangle = matrix, np.eye(rank, order="F")
        self.rank, self.pivots = rank, np.empty(0, np.intp)
        self.block = max(1, min(block_size(rank, least), memory // (128 * rank)))
        self._step = max(16, memory // (48 * self.block))

    def columns(self, rows: np.ndarray) -> np.ndarray:
        padded, found = np.zeros((self.rank, len(rows)), order="F"), len(self.pivots)
        padded[:found] = to_host(self._matrix[self._padded_pivots(), rows])[:found]
        return self._solve(padded, "T")[:found]

    def extend(
        self, chosen: np.ndarray, known: np.ndarray, triangle: np.ndarray, residual: np.ndarray
    ) -> None:
        matrix, found = self._matrix, len(self.pivots)
        self._triangle[: found + len(chosen), found : found + len(chosen)] = np.r_[known, triangle]
        self.pivots = np.r_[self.pivots, chosen]
        picks = np.eye(self.rank, self.block, -found, order="F")
        picks[:, len(chosen) :] = 0
        landmarks = select_rows(matrix.rows, self._padded_pivots())
        weights = self._solve(picks, "N")[: len(landmarks)]
        for rows in spans(len(residual), self._step):
            points = select_rows(matrix.rows, range(rows.start, rows.stop))
            block = matrix.on_points(points, landmarks)
            new = to_host(block @ weights)
            residual[rows] -= np.einsum("ij,ij->i", new, new)

    def triangle(self) -> np.ndarray:
        return self._triangle

    def _padded_pivots(self) -> np.ndarray:
        """To a power of two, so that JAX compiles for few shapes."""
        return np.resize(self.pivots, min(self.rank, 1 << len(self.pivots).bit_length()))

    def _solve(self, right: np.ndarray, trans: str) -> np.ndarray:
        from scipy.linalg import solve_triangular

        return solve_triangular(self._triangle, right, trans, overwrite_b=True, check_finite=False)
