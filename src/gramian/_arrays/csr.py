"""Arithmetic on the stored entries of CSR matrices."""

import numpy as np

from gramian._arrays.libraries import Array


def with_data(matrix: Array, data: np.ndarray) -> Array:
    from scipy.sparse import csr_array  # slow to import, and often not needed

    return csr_array((np.ascontiguousarray(data), matrix.indices, matrix.indptr), matrix.shape)


def row_sums(matrix: Array, values: np.ndarray, add: np.ufunc = np.add) -> np.ndarray:
    """Sums, row by row, one value for each stored entry."""
    sums = np.zeros(matrix.shape[0])
    filled = np.flatnonzero(np.diff(matrix.indptr))
    sums[filled] = add.reduceat(values, matrix.indptr[filled])
    return sums
