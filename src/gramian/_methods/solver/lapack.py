"""Cholesky's factor and the inverse from it, also at sizes that `symmetric_update` guards."""

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs

from gramian._arrays.libraries import spans
from gramian._engines.blas import MOST_THREADED_ROWS, serial_blas, symmetric_update

MOST_AT_ONCE = MOST_THREADED_ROWS  # beyond which panels keep the threads at work
PANEL = 256  # columns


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


def inverted(lower: np.ndarray) -> np.ndarray:
    """The lower triangle of (LLᵀ)⁻¹."""
    with symmetric_update(len(lower)):
        return get_lapack_funcs("potri", (lower,))(lower, lower=True)[0]
