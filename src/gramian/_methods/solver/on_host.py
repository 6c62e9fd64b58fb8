"""Vectors and inverse on the host, wherever the matrix computes its products."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, get_blas_funcs, get_lapack_funcs

from gramian._arrays.memory import require_memory
from gramian._arrays.moving import to_host
from gramian._features.factors import StoredFactor
from gramian._features.pivoting import pivoted_cholesky
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.solver import lapack
from gramian._methods.solver.inverses import TRACE_PER_RIDGE, LowRank, jitter, nugget

xp = np

_PIVOT_SHIFT = 1e-11  # keeps pivots that have come to repeat each other from failing
_FEWEST_ROWS_TO_NARROW = 8192  # each width of product is compiled, which must be repaid


class Cholesky(NamedTuple):
    """One array in Fortran's order holds L, and above its diagonal K."""

    lower: np.ndarray
    diagonal: np.ndarray  # of K

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        return cho_solve((self.lower, True), vectors, check_finite=False)

    def times_kernel(self, vectors: np.ndarray) -> np.ndarray:
        both, own = self.lower, self.lower.diagonal().copy()
        symv, symm = get_blas_funcs(("symv", "symm"), (both,))
        np.fill_diagonal(both, self.diagonal)
        is_one = vectors.shape[1] == 1
        product = symv(1, both, vectors[:, 0])[:, None] if is_one else symm(1, both, vectors)
        np.fill_diagonal(both, own)
        return product

    def inverted(self) -> np.ndarray:
        return lapack.inverted(self.lower).T


def product(matrix: KernelMatrix, vectors: np.ndarray) -> np.ndarray:
    """Columns that have converged are 0, and are left out where that halves the width."""
    if len(vectors) >= _FEWEST_ROWS_TO_NARROW and vectors.shape[1] > 1:
        idle = ~vectors.any(axis=0)
        width = 1 << max(0, int(np.sum(~idle)) - 1).bit_length()
        if width < vectors.shape[1]:
            live, result = np.argsort(idle, kind="stable")[:width], np.zeros_like(vectors)
            result[:, live] = to_host(matrix @ vectors[:, live])
            return result
    return to_host(matrix @ vectors)


def diagonal(matrix: KernelMatrix) -> np.ndarray:
    return to_host(matrix.diagonal())


def signs(seed: int, number: int, shape: tuple[int, ...]) -> np.ndarray:
    random = np.random.default_rng([seed, 1 + int(number)])  # 0 would be the pivots' stream
    return random.integers(2, size=shape, dtype=np.int8) * 2.0 - 1


def solved(inverse: Cholesky | LowRank, vectors: np.ndarray) -> np.ndarray:
    return inverse.solve(vectors)


def factorised(matrix: KernelMatrix, ridge: np.ndarray, exact: bool) -> Cholesky:
    require_memory(matrix.shape, ridge.dtype, "Give a max_memory below that, to iterate instead.")
    both = np.require(to_host(matrix.to_dense()), requirements=["C", "W", "A"]).T
    diagonal = both.diagonal().copy()
    if not np.isfinite(diagonal).all():
        row = np.argmin(np.isfinite(diagonal))
        raise ValueError(
            f"K must be finite, but {matrix.kernel!r} gives {diagonal[row]} in row {row}; "
            "check that row, or rescale the data"
        )
    np.fill_diagonal(both, diagonal + (ridge if exact else np.maximum(ridge, jitter(diagonal, np))))
    if not lapack.factorise(both) or not np.isfinite(both.diagonal()).all():
        raise np.linalg.LinAlgError(
            f"K + ridge I must be positive definite, and with {matrix.kernel!r} it is not; "
            "raise ridge, or use a positive semidefinite kernel"
        )
    return Cholesky(both, diagonal)


def low_rank(matrix: KernelMatrix, ridge: np.ndarray, rank: int, seed: int) -> LowRank:
    factor = StoredFactor(matrix, rank, ridge.dtype)
    left = pivoted_cholesky(matrix, factor, seed, enough=TRACE_PER_RIDGE * float(ridge.min()))
    return preconditioner(factor.rows, factor.pivots, left.diagonal, ridge)


def low_rank_at(matrix: KernelMatrix, ridge: np.ndarray, pivots: np.ndarray) -> LowRank:
    """With the pivots given, it changes smoothly with the kernel."""
    factor = np.require(to_host(matrix[pivots, :]), requirements=["C", "W"])
    if len(pivots):
        among = factor[:, pivots]
        np.fill_diagonal(among, among.diagonal() * (1 + _PIVOT_SHIFT))
        upper, trsm = cholesky(among, overwrite_a=True), get_blas_funcs("trsm", (factor,))
        factor = trsm(1, upper, factor.T, side=1, overwrite_b=True).T
    residual = np.maximum(diagonal(matrix) - np.einsum("ij,ij->j", factor, factor), 0)
    return preconditioner(factor, pivots, residual, ridge)


def preconditioner(
    factor: np.ndarray, pivots: np.ndarray, residual: np.ndarray, ridge: np.ndarray
) -> LowRank:
    """It takes over the factor's memory. `residual` is the diagonal of K − FᵀF."""
    root = np.sqrt(nugget(factor, residual.astype(factor.dtype), ridge, np))
    factor /= root
    core = (factor @ factor.T).astype(np.float64, copy=False).T
    np.fill_diagonal(core, core.diagonal() + 1)
    potrf, trtri = get_lapack_funcs(("potrf", "trtri"), (core,))
    if len(core):
        core, failed = potrf(core, lower=True, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError("the preconditioner is not positive definite; raise ridge")
        core = trtri(core, lower=True, overwrite_c=True)[0]
    return LowRank(factor, root[:, None], core.astype(factor.dtype, copy=False), pivots)
