"""Nearest neighbours by Euclidean distance."""

from typing import Any, Unpack

import numpy as np

from gramian._arrays.libraries import Array
from gramian._arrays.reshaping import for_any_shape
from gramian._arrays.tensors import uncompiled
from gramian._core.options import LazyOptions, parse_options
from gramian._kernels.distance import Nearness
from gramian._matrix.calls import checked_matrix


@for_any_shape
def _distances(nearness: Array) -> Array:
    # On the host, a copy might exceed max_memory.
    return np.abs(nearness, out=nearness) if isinstance(nearness, np.ndarray) else abs(nearness)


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
    matrix, single, _ = checked_matrix(Nearness(), X, Y, settings, vectors_are_points=True)
    with matrix.workspace().scope():
        nearness, indices = matrix.topk(k, skip_diagonal=Y is None)
        distances = _distances(nearness)
        return (distances[..., 0, :], indices[..., 0, :]) if single else (distances, indices)
