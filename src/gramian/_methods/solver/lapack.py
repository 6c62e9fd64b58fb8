"""Cholesky's factor and the inverse from it, at sizes where LAPACK cannot simply be called.

With threads, OpenBLAS's symmetric update overruns its buffer on a large matrix and corrupts memory:
from between 11,700 and 22,700 rows, by the processor. `potrf`, `potri` and NumPy's `a @ a.T` are
built on that update, so no matrix whose size the caller sets may go to them but through here.
"""

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs
from threadpoolctl import threadpool_limits

from gramian._arrays.libraries import spans
from gramian._engines.blas import serial_blas

MOST_AT_ONCE = 8192  # rows
PANEL = 384  # columns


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
    potri = get_lapack_funcs("potri", (lower,))
    if len(lower) <= MOST_AT_ONCE:
        return potri(lower, lower=True)[0]
    with serial_blas(), threadpool_limits(1, "blas"):  # the former may not know SciPy's BLAS
        return potri(lower, lower=True)[0]
