"""Names what makes a kernel system singular."""

import numpy as np

from gramian._arrays.libraries import is_sparse
from gramian._arrays.moving import to_host
from gramian._features.definiteness import indefiniteness
from gramian._matrix.matrix import KernelMatrix


def cause_of_singularity(matrix: KernelMatrix, knob: str, small: str) -> str:
    """With the remedy. `knob` is the caller's name for the ridge, and `small` says that it is."""
    if (defect := indefiniteness(matrix)) is not None:
        return f"{defect}; raise {knob}, or use a positive semidefinite kernel"
    points = to_host(matrix.x)
    small += f" beside kernel values of up to {to_host(matrix.diagonal()).max():.3g}"
    if not is_sparse(points):
        hashes = np.fromiter((hash((row + 0.0).tobytes()) for row in points), np.int64)
        if repeats := len(hashes) - len(np.unique(hashes)):
            return f"X has {repeats:,} duplicate row(s), and {small}; merge them, or raise {knob}"
    return (
        f"rows of X are so alike, as {matrix.kernel!r} sees them, that K is singular, and "
        f"{small}; centre and scale the features, or raise {knob}"
    )
