"""Checks of what defines a kernel system."""

import math
from typing import Any

import numpy as np

from gramian._arrays.inputs import as_array, require_finite, require_nonnegative
from gramian._arrays.libraries import FLOAT32, FLOAT64, Array, library_of
from gramian._core.options import checked_fraction
from gramian._kernels.base import require_kernel
from gramian._matrix.matrix import KernelMatrix

_DEFAULT_RTOL = {FLOAT32: 1e-3, FLOAT64: 1e-6}


def require_symmetric(K: Any, caller: str) -> None:
    if not isinstance(K, KernelMatrix):
        raise TypeError(f"K must be a KernelMatrix, from k.lazy(X), got {type(K).__name__}")
    K.require_unbatched(caller)
    if not K.one_sided:
        raise ValueError(f"{caller} needs the symmetric matrix: use k.lazy(X), with no Y")
    require_kernel(K.kernel, caller)


def checked_targets(y: Any, size: int) -> Array:
    y = as_array(y, "y")
    if y.ndim not in (1, 2) or y.shape[0] != size:
        raise ValueError(
            f"y must have shape ({size},) or ({size}, r), with one value or one row of targets "
            f"for each row of X, got {tuple(y.shape)}"
        )
    require_finite(y, "y")
    return y


def checked_diagonal(value: Any, name: str, size: int) -> Array:
    """A ridge, or a noise."""
    array = as_array(value, name)
    if tuple(array.shape) not in ((), (size,)):
        raise ValueError(
            f"{name} must be one number or one per row, shape ({size},), got {tuple(array.shape)}"
        )
    if library_of(array) == "host" and array.ndim == 0:
        if not 0 <= array < math.inf:
            raise ValueError(f"{name} must be finite and not negative, got {array}")
    else:
        require_finite(array, name)
        require_nonnegative(array, name, "it is added to the diagonal of K")
    return array


def checked_rtol(rtol: Any, dtype: np.dtype) -> float:
    return checked_fraction(rtol, "rtol", "the default") or _DEFAULT_RTOL[dtype]
