"""Vectors and inverse on the host, wherever the matrix computes its products."""

import contextlib

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs

from gramian._arrays.libraries import spans
from gramian._arrays.moving import to_host
from gramian._features.factors import StoredFactor, block_size
from gramian._features.pivoting import pivoted_cholesky
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.solver import lapack
from gramian._methods.solver.cholesky import Cholesky as Cholesky
from gramian._methods.solver.cholesky import factorised as factorised
from gramian._methods.solver.inverses import Inverse, Preconditioner
from gramian._methods.solver.low_rank import TRACE_PER_RIDGE, LowRank, nugget
from gramian._methods.solver.neighbourhoods import Neighbourhoods
from gramian._methods.solver.sparse_factor import SparseFactor, sparse_ridge
from gramian._methods.solver.stacks import Stacks
from gramian._methods.solver.strategy import Pattern, Rung

xp = np

_PIVOT_SHIFT = 1e-11  # keeps pivots that have come to repeat each other from failing
_FEWEST_ROWS_TO_NARROW = 8192  # each width of product is compiled, which must be repaid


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


def solved(inverse: Inverse, vectors: np.ndarray) -> np.ndarray:
    return inverse.solve(vectors)


def preconditioner(
    matrix: KernelMatrix, ridge: np.ndarray, rung: Rung, seed: int
) -> Preconditioner:
    factor = StoredFactor(matrix, rung.rank or 0, ridge.dtype)
    pivoted_cholesky(matrix, factor, seed, enough=TRACE_PER_RIDGE * float(ridge.min()))
    sets = Neighbourhoods(matrix).sets(rung.neighbours) if rung.neighbours else None
    return _completed(matrix, ridge, factor.rows, Pattern(rung, factor.pivots, sets))


def following(matrix: KernelMatrix, ridge: np.ndarray, pattern: Pattern) -> Preconditioner:
    """With its pivots and neighbours given, it changes smoothly with the kernel."""
    pivots, factor = pattern.pivots, np.empty((0, len(ridge)), ridge.dtype)
    if len(pivots):
        factor = np.require(to_host(matrix[pivots, :]), requirements=["C", "W"])
        among, trsm = np.asfortranarray(factor[:, pivots]), get_blas_funcs("trsm", (factor,))
        np.fill_diagonal(among, among.diagonal() * (1 + _PIVOT_SHIFT))
        _factorise(among)
        factor = trsm(1, among, factor.T, side=1, lower=True, trans_a=True, overwrite_b=True).T
    return _completed(matrix, ridge, factor, pattern)


def _completed(
    matrix: KernelMatrix, ridge: np.ndarray, factor: np.ndarray, pattern: Pattern
) -> Preconditioner:
    rank, residual = len(factor), diagonal(matrix) - np.einsum("ij,ij->j", factor, factor)
    base: Preconditioner = nugget(factor, np.maximum(residual, 0), ridge, np)
    if pattern.sets is not None:
        stacks = Stacks(matrix, sparse_ridge(matrix, ridge, rank), factor if rank else None)
        with contextlib.suppress(np.linalg.LinAlgError):  # the iteration will show the cause
            base = SparseFactor(stacks, pattern.sets)
            if not rank:
                return base
    core = np.eye(rank, order="F")
    for part in spans(rank, block_size(rank)):  # F B⁻¹Fᵀ, on and below its diagonal
        core[part.start :, part] += factor[part.start :] @ base.solve(factor[part].T)
    if rank:
        _factorise(core)
        core = get_lapack_funcs("trtri", (core,))(core, lower=True, overwrite_c=True)[0]
        core[~np.tri(rank, dtype=bool)] = 0
    return LowRank(factor, base, core.astype(factor.dtype, copy=False), pattern.pivots)


def _factorise(matrix: np.ndarray) -> None:
    if not lapack.factorise(matrix):
        raise np.linalg.LinAlgError("the preconditioner is not positive definite; raise ridge")
