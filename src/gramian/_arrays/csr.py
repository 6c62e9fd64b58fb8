"""Arithmetic on the stored entries of CSR matrices."""

import copy

import numpy as np

from gramian._arrays.libraries import Array


def with_data(matrix: Array, data: np.ndarray) -> Array:
    """With as many other values. SciPy's constructor would check the indices all over again."""
    result = copy.copy(matrix)
    result.data = np.ascontiguousarray(data)
    return result


def row_sums(matrix: Array, values: np.ndarray, add: np.ufunc = np.add) -> np.ndarray:
    """Sums, row by row, one value for each stored entry."""
    sums = np.zeros(matrix.shape[0])
    filled = np.flatnonzero(np.diff(matrix.indptr))
    sums[filled] = add.reduceat(values, matrix.indptr[filled])
    return sums
