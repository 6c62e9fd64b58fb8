"""Names what makes a kernel system singular."""

import numpy as np

from gramian._arrays.libraries import FLOAT32, FLOAT64, is_sparse
from gramian._arrays.moving import to_host
from gramian._features.definiteness import indefiniteness
from gramian._matrix.matrix import KernelMatrix

_NEGLIGIBLE = {FLOAT32: 1e-4, FLOAT64: 1e-10}  # of k(x, x)


def _repeats(matrix: KernelMatrix) -> int:
    """How many rows of X repeat an earlier one."""
    points = to_host(matrix.x)
    rows = (row.toarray() for row in points) if is_sparse(points) else points
    hashes = np.fromiter((hash((row + 0).tobytes()) for row in rows), np.int64)  # −0 is 0
    return len(hashes) - len(np.unique(hashes))


def cause_of_singularity(matrix: KernelMatrix, knob: str, small: str) -> str:
    """With the remedy. `knob` is the caller's name for the ridge, and `small` says that it is."""
    if (defect := indefiniteness(matrix)) is not None:
        return f"{defect}; raise {knob}, or use a positive semidefinite kernel"
    small += f" beside kernel values of up to {to_host(matrix.diagonal()).max():.3g}"
    if count := _repeats(matrix):
        return f"X has {count:,} duplicate row(s), and {small}; merge them, or raise {knob}"
    return (
        f"rows of X are so alike, as {matrix.kernel!r} sees them, that K is singular, and "
        f"{small}; centre and scale the features, or raise {knob}"
    )


def cause_in_repeats(matrix: KernelMatrix, knob: str, ridge: float) -> str | None:
    """The same, if rows repeat and the ridge is too small to tell them apart."""
    diagonal = to_host(matrix.diagonal())
    if ridge <= _NEGLIGIBLE[diagonal.dtype] * diagonal.max() and _repeats(matrix):
        return cause_of_singularity(matrix, knob, f"{knob}={ridge:g} is too small")
    return None
