"""A kernel matrix for SciPy's solvers."""

import operator
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from gramian._arrays.moving import to_host


class KernelOperator(LinearOperator):
    def __init__(self, matrix: Any, dtype: np.dtype) -> None:
        super().__init__(dtype, matrix.shape)
        self._matrix = matrix

    def _matmat(self, vectors: Any) -> np.ndarray:
        return np.asarray(to_host(self._matrix @ vectors))

    def _rmatmat(self, vectors: Any) -> np.ndarray:
        return np.asarray(to_host(self._matrix.T @ vectors))

    _matvec, _rmatvec = _matmat, _rmatmat

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.methodcaller("as_linear_operator"), (self._matrix,)
