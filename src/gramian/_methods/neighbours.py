"""Nearest neighbours by Euclidean distance."""

import math
from typing import Any, Unpack

import numpy as np

from gramian._arrays.libraries import Array, Namespace, namespace_of
from gramian._arrays.reshaping import for_any_shape
from gramian._arrays.tensors import uncompiled
from gramian._core.options import LazyOptions, parse_options
from gramian._kernels.distance import Euclidean
from gramian._matrix.calls import checked_matrix


class _Nearness(Euclidean):
    """−‖x − y‖, held to a relative tolerance."""

    decreasing = _signed = True

    def profile(self, r2: Array, xp: Namespace, /) -> Array:
        return -super().profile(r2, xp)

    def profile_derivative(self, r2: Array, xp: Namespace, /) -> Array:
        return -super().profile_derivative(r2, xp)


@for_any_shape
def _distances(nearness: Array, farthest: float) -> Array:
    return namespace_of(nearness).where(nearness < -farthest, math.inf, -nearness)


@uncompiled
def knn(X: Any, Y: Any = None, k: int = 10, **options: Unpack[LazyOptions]) -> tuple[Array, Array]:
    """The distances from each row of X to its k nearest rows of Y, and their indices.

    Both have shape (…, n, k): ascending, with the lowest index first on ties. Without Y the
    candidates are the other rows of X. A vector X is one point, and its axis is dropped.

    >>> distances, indices = gm.knn([[0.0], [1.0], [5.0]], k=1)
    >>> distances.tolist(), indices.tolist()
    ([[1.0], [1.0], [4.0]], [[1], [0], [1]])
    """
    settings = parse_options(options)
    matrix, single, _ = checked_matrix(_Nearness(), X, Y, settings, vectors_are_points=True)
    space = matrix.workspace()
    with space.scope():
        nearness, indices = matrix.topk(k, skip_diagonal=Y is None)
        # Squares that overflow were capped, and must not pass for distances.
        farthest = math.sqrt(np.finfo(space.dtype).max) * (1 - 1e-6)
        if isinstance(nearness, np.ndarray) and nearness.min(initial=0) >= -farthest:
            distances = np.negative(nearness, out=nearness)  # a copy might exceed max_memory
        else:
            distances = _distances(nearness, farthest)
        return (distances[..., 0, :], indices[..., 0, :]) if single else (distances, indices)
