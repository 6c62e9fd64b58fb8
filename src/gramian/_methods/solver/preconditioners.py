"""Makes the preconditioner that a rung asks for, on the host."""

import contextlib

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs

from gramian._arrays.libraries import spans
from gramian._arrays.moving import to_host
from gramian._features.factors import StoredFactor, block_size
from gramian._features.pivoting import pivoted_cholesky
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.solver.cholesky import factorise
from gramian._methods.solver.inverses import Preconditioner
from gramian._methods.solver.low_rank import TRACE_PER_RIDGE, LowRank, nugget
from gramian._methods.solver.neighbourhoods import Neighbourhoods
from gramian._methods.solver.sparse_factor import SparseFactor, sparse_ridge
from gramian._methods.solver.stacks import Stacks
from gramian._methods.solver.strategy import Pattern, Rung

_PIVOT_SHIFT = 1e-11  # keeps pivots that have come to repeat each other from failing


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
    rank, residual = len(factor), to_host(matrix.diagonal()) - np.einsum("ij,ij->j", factor, factor)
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
    if not factorise(matrix):
        raise np.linalg.LinAlgError("the preconditioner is not positive definite; raise ridge")
