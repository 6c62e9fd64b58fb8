"""Kernel ridge regression on the host: `solve`, and what to do where that falls short."""

import numpy as np

from gramian._arrays.libraries import FLOAT32, FLOAT64
from gramian._arrays.memory import format_bytes
from gramian._arrays.moving import to_host
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.solve import ConvergenceError, SolveInfo, solve
from gramian._methods.solver.causes import cause_of_singularity
from gramian._methods.solver.conjugate_gradients import variation
from gramian._methods.solver.tolerance import predictions

_USABLE_RESIDUAL = 1e-3  # of the targets' variation
_LARGEST_NARROW_RIDGE = 1e30
_DENSE_COPIES = 3


def fit_ridge(
    matrix: KernelMatrix, y: np.ndarray, alpha: float, weights: np.ndarray, rtol: float | None
) -> tuple[np.ndarray, str | None]:
    """The coefficients, and any reason to doubt them.

    Unless an `rtol` is asked for, ill-conditioned systems fit, as in scikit-learn.
    """
    ridge = alpha / weights
    if ridge.max(initial=0) > _LARGEST_NARROW_RIDGE:
        y = y.astype(FLOAT64)
    if rtol is not None or not len(y):
        return solve(matrix, y, ridge, rtol=rtol)[0], None
    try:
        solution, info = solve(matrix, y, ridge)
        reached = True
    except ConvergenceError as error:
        solution, info, reached = error.solution, error.info, False
    except np.linalg.LinAlgError:
        solution, info, reached = np.zeros(y.shape, FLOAT64), SolveInfo(0, 1.0), False
    spread = variation(y.astype(FLOAT64), ridge, np)[0]
    left = info.residual / spread.min()
    if _USABLE_RESIDUAL < left < np.inf and spread.min() < spread.max():  # each beside its own
        errors = (y - predictions(matrix, solution) - ridge[:, None] * solution).astype(FLOAT64)
        left = np.max(np.hypot.reduce(errors) / np.maximum(np.hypot.reduce(y) * spread, 1e-300))
    usable = left <= _USABLE_RESIDUAL
    if reached and usable:
        return solution, None
    if solution.dtype == FLOAT32:
        return fit_ridge(matrix, y.astype(FLOAT64), alpha, weights, rtol)
    if usable or reached:
        remedy = "centre y" if reached else "scale the features, or raise alpha"
        return solution, f"reached a relative residual of only {left:.2g}; {remedy}"
    small = f"alpha={alpha:g} is too small"
    if ridge.min() < alpha:
        small += f", with sample weights of up to {alpha / ridge.min():.3g},"
    cause = cause_of_singularity(matrix, "alpha", small)
    needed, budget = _DENSE_COPIES * 8 * len(y) ** 2, matrix.options.budget()
    if needed > budget:
        raise ConvergenceError(
            f"KernelRidge reached a relative residual of only {left:.2g}: {cause}. A least-squares "
            f"fit would need {format_bytes(needed)}, and max_memory is {format_bytes(budget)}",
            solution,
            info,
        )
    return _least_squares(matrix, y, alpha, weights), f"took a least-squares fit: {cause}"


def _least_squares(
    matrix: KernelMatrix, y: np.ndarray, alpha: float, weights: np.ndarray
) -> np.ndarray:
    """Leaves out the directions in which K + ridge I is 0 to within rounding."""
    from scipy.linalg import eigh

    # Integers give float64 anyway, and may have more digits.
    points = matrix.x.astype(FLOAT64) if matrix.x.dtype == FLOAT32 else matrix.x
    dense = to_host(matrix.on_points(points).to_dense())
    roots = np.sqrt(weights / weights.max())[:, None]
    dense = np.multiply(dense, roots, out=dense if dense.flags.writeable else None)
    dense *= roots.T
    np.fill_diagonal(dense, dense.diagonal() + alpha / weights.max())
    values, vectors = eigh(dense.T, overwrite_a=True)
    kept = np.abs(values) > np.sqrt(len(y)) * 4 * np.finfo(FLOAT64).eps * np.abs(values).max()
    inverse = np.divide(1, values, out=np.zeros_like(values), where=kept)[:, None]
    return roots * (vectors @ (inverse * (vectors.T @ (roots * y))))
