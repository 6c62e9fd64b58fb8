"""Features from the kernel's values at a few well-chosen rows."""

from typing import Any, Unpack, cast

import numpy as np

from gramian._arrays.inputs import require_untracked
from gramian._arrays.integers import outgrows
from gramian._arrays.libraries import Array
from gramian._arrays.moving import to_host
from gramian._arrays.points import Points
from gramian._arrays.tensors import outside_transforms, uncompiled
from gramian._core.options import SMALLEST_MEMORY, LazyOptions
from gramian._features.definiteness import indefiniteness
from gramian._features.factors import Factor, ImplicitFactor, StoredFactor
from gramian._features.pivoting import for_reuse, pivoted_cholesky
from gramian._kernels.base import Kernel, require_kernel
from gramian._kernels.parameters import whole_number
from gramian._matrix.indexing import select_rows
from gramian._matrix.matrix import KernelMatrix

_LEAST_BLOCK = 32  # pivots. Each block reads the whole factor, which fewer do not repay.
_STORED_AS = {"_landmarks": "landmarks", "_weights": "weights"}  # pickles of 0.1 hold the former
_BYTES_PER_ROW = 28  # of the diagonal, what is left of it, and arithmetic on them


class Nystroem:
    """φ(x) = L⁻¹ k(Z, x), with Z rows of X picked by randomly pivoted Cholesky and LLᵀ = k(Z).

    There are min(rank, len(X)) columns. If fewer rows already give k(X) to within rounding, the
    last columns are zero. `pivots` holds the rows picked. Fitting holds len(X) × rank numbers,
    unless they exceed `max_memory`.
    """

    @uncompiled
    @outside_transforms
    def __init__(
        self,
        kernel: Kernel,
        X: Any,
        rank: int = 1000,
        *,
        seed: int = 0,
        **options: Unpack[LazyOptions],
    ) -> None:
        self._fit(kernel, X, rank, seed, options)

    @classmethod
    def _with_features(
        cls, kernel: Kernel, X: Any, rank: int, seed: int, device: Any
    ) -> tuple["Nystroem", np.ndarray]:
        """The map, and its values on the host array X, which the factor already holds."""
        self = cls.__new__(cls)
        found = cast(StoredFactor, self._fit(kernel, X, rank, seed, {"device": device})).rows
        missing = self._weights.shape[1] - len(found)
        features = (np.pad(found, ((0, missing), (0, 0))) if missing else found).T
        features[self.pivots] = self(X[self.pivots], device=device)  # without the pivots' shift
        return self, features

    def _fit(self, kernel: Kernel, X: Any, rank: int, seed: int, options: LazyOptions) -> Factor:
        from scipy.linalg.lapack import dtrtri

        require_kernel(kernel)
        rank, seed = whole_number(rank, "rank", least=1), whole_number(seed, "seed", least=0)
        matrix = kernel.lazy(X, **options)
        matrix.require_unbatched("Nystroem")
        points = matrix.rows
        remedy = "fit it first, in PyTorch under no_grad, and differentiate only its call"
        require_untracked([points._array, *kernel._leaves()], "Nystroem", remedy)
        if len(points) == 0:
            raise ValueError(f"X must have at least one row to pick from, got shape {points.shape}")
        rank, dtype = min(rank, len(points)), matrix.workspace().dtype
        matrix, factor = _empty_factor(matrix, rank, dtype)
        left = pivoted_cholesky(matrix, factor, seed, progress=options.get("progress", False))
        defect = indefiniteness(matrix)
        if defect is None and left.overshot is not None:
            defect = f"with {kernel!r}, the features of row {left.overshot} exceed its k(x, x)"
        if defect is not None:
            raise ValueError(
                f"Nystroem needs a positive semidefinite kernel, but {defect}; "
                "use another kernel, or the matrix itself through k.lazy(X, Y)"
            )
        self.kernel, self.pivots, found = kernel, factor.pivots, len(factor.pivots)
        landmarks = to_host(select_rows(points, self.pivots)._array)
        if not outgrows(landmarks, dtype):
            landmarks = landmarks.astype(dtype)
        self._landmarks = Points(Points._wrap(landmarks, points._columns))
        inverse = dtrtri(factor.triangle(), overwrite_c=True)[0] if found else np.zeros((0, 0))
        if found < rank:
            inverse = np.pad(inverse[:found, :found], ((0, 0), (0, rank - found)))
        self._weights = inverse.astype(dtype, copy=False)
        return factor

    @uncompiled
    def __call__(self, X: Any, **options: Unpack[LazyOptions]) -> Array:
        """The features of the rows of X."""
        matrix = self.kernel.lazy(X, self._landmarks, **options)
        matrix.require_unbatched("Nystroem")
        return matrix @ self._weights

    def __getstate__(self) -> dict[str, Any]:
        return {_STORED_AS.get(name, name): value for name, value in vars(self).items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        attributes = {stored: name for name, stored in _STORED_AS.items()}
        vars(self).update({attributes.get(name, name): value for name, value in state.items()})

    def __repr__(self) -> str:
        return f"Nystroem({self.kernel!r}, rank={self._weights.shape[1]})"


def _empty_factor(matrix: KernelMatrix, rank: int, dtype: np.dtype) -> tuple[KernelMatrix, Factor]:
    """The matrix with its share of `max_memory`, and a factor that keeps to the rest."""
    size, memory = matrix.shape[0], matrix.options.max_memory
    if memory is None:
        matrix = for_reuse(matrix)
        return matrix, StoredFactor(matrix, rank, dtype, _LEAST_BLOCK)
    half = max(SMALLEST_MEMORY, memory - _BYTES_PER_ROW * size) // 2
    matrix = matrix.on_points(matrix.rows).with_options(max_memory=half, progress=False)
    if StoredFactor.needed(rank, size, dtype, _LEAST_BLOCK) <= half:
        return matrix, StoredFactor(matrix, rank, dtype, _LEAST_BLOCK)
    return matrix, ImplicitFactor(matrix, rank, half, _LEAST_BLOCK)
