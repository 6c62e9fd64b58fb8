"""Whether a kernel is positive semidefinite, by its numbers: a user's kernel does not say."""

import math

import numpy as np

from gramian._arrays.libraries import FLOAT32, FLOAT64
from gramian._arrays.moving import to_host
from gramian._matrix.matrix import KernelMatrix

# The share of k(x, x) by which rounding alone cannot make anything negative.
SLACK = {FLOAT32: 1e-3, FLOAT64: 1e-9}
_MOST_ROWS = 256


def indefiniteness(matrix: KernelMatrix) -> str | None:
    """What a sample of the symmetric matrix's rows shows to be wrong with it, if anything."""
    size = matrix.shape[0]
    count = min(size, _MOST_ROWS, math.isqrt(matrix.options.budget() // 64))
    rows = np.sort(np.random.default_rng(0).choice(size, count, replace=False))
    block = to_host(matrix[rows, rows])
    slack, peak = SLACK[block.dtype], np.abs(block).max()
    if not 0 < peak < np.inf:
        return None
    block = block.astype(FLOAT64) / peak
    roots = np.sqrt(np.maximum(block.diagonal(), slack))
    if np.linalg.eigvalsh(block / roots / roots[:, None])[0] >= -slack:
        return None
    least = np.linalg.eigvalsh(block)[0] * peak
    return f"on {count} rows of X, {matrix.kernel!r} has an eigenvalue of {least:.3g}"
