"""LLᵀ = K + ridge I, in the memory of the dense matrix on the host."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, get_blas_funcs, get_lapack_funcs

from gramian._arrays.libraries import spans
from gramian._arrays.memory import require_memory
from gramian._arrays.moving import to_host
from gramian._engines.blas import MOST_THREADED_ROWS, serial_blas, symmetric_update
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.solver.inverses import jitter

MOST_AT_ONCE = MOST_THREADED_ROWS  # beyond which panels keep the threads at work
PANEL = 256  # columns


class Cholesky(NamedTuple):
    """One array in Fortran's order holds L, and above its diagonal K."""

    lower: np.ndarray
    diagonal: np.ndarray  # of K

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        return cho_solve((self.lower, True), vectors, check_finite=False)

    def log_determinant(self) -> float:
        return 2 * np.log(self.lower.diagonal()).sum()

    def times_kernel(self, vectors: np.ndarray) -> np.ndarray:
        both, own = self.lower, self.lower.diagonal().copy()
        symv, symm = get_blas_funcs(("symv", "symm"), (both,))
        np.fill_diagonal(both, self.diagonal)
        is_one = vectors.shape[1] == 1
        product = symv(1, both, vectors[:, 0])[:, None] if is_one else symm(1, both, vectors)
        np.fill_diagonal(both, own)
        return product

    def inverted(self) -> np.ndarray:
        """What lies below its diagonal means nothing."""
        with symmetric_update(len(self.lower)):
            return get_lapack_funcs("potri", (self.lower,))(self.lower, lower=True)[0].T


def factorised(matrix: KernelMatrix, ridge: np.ndarray, exact: bool) -> Cholesky:
    require_memory(matrix.shape, ridge.dtype, "Give a max_memory below that, to iterate instead.")
    both = np.require(to_host(matrix.to_dense()), requirements=["C", "W", "A"]).T
    diagonal = both.diagonal().copy()
    if not np.isfinite(diagonal).all():
        row = np.argmin(np.isfinite(diagonal))
        raise ValueError(
            f"K must be finite, but {matrix.kernel!r} gives {diagonal[row]} in row {row}; "
            "check that row, or rescale the data"
        )
    np.fill_diagonal(both, diagonal + (ridge if exact else np.maximum(ridge, jitter(diagonal, np))))
    if not factorise(both) or not np.isfinite(both.diagonal()).all():
        raise np.linalg.LinAlgError(
            f"K + ridge I must be positive definite, and with {matrix.kernel!r} it is not; "
            "raise ridge, or use a positive semidefinite kernel"
        )
    return Cholesky(both, diagonal)


def factorise(matrix: np.ndarray) -> bool:
    """Whether it is positive definite. L replaces the lower triangle of this Fortran array."""
    potrf, trsm = get_lapack_funcs("potrf", (matrix,)), get_blas_funcs("trsm", (matrix,))
    if len(matrix) <= MOST_AT_ONCE:
        return not potrf(matrix, lower=True, overwrite_a=True, clean=False)[1]
    for part in spans(len(matrix), PANEL):
        first, width = part.start, part.stop - part.start
        panel = matrix[first:, :first] @ matrix[part, :first].T
        np.subtract(matrix[first:, part], panel, out=panel)
        with serial_blas():  # SciPy's BLAS would wake threads that fight NumPy's
            corner, failed = potrf(panel[:width], lower=True)
            if failed:
                return False
            if part.stop < len(matrix):
                below = trsm(1, corner, panel[width:].T, lower=True, overwrite_b=True)
                matrix[part.stop :, part] = below.T
        np.copyto(matrix[part, part], corner, where=np.tri(width, dtype=bool))
    return True
