"""Means and covariances at new points. `cross` is always k(new points, old points)."""

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from gramian._arrays.libraries import Array, along_last_axis, matmul, namespace_of, spans
from gramian._arrays.moving import to_host
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.gaussian.trend import Regression, Trend
from gramian._methods.solve import ConvergenceError, SolveInfo
from gramian._methods.solver.conjugate_gradients import conjugate_gradients
from gramian._methods.solver.strategy import VECTORS_ALIVE
from gramian._methods.solver.system import System

Spread: TypeAlias = Literal["variance", "covariance"] | None

_RTOL = 1e-9  # of the solves, whose error reaches a covariance to first order


class Posterior(NamedTuple):
    trend: Trend
    regression: Regression

    def at(self, points: Array, products: Array) -> tuple[Array, Array]:
        """The means, and rows whose dot products the trend adds to the covariance.

        `products` is cross @ regression.weights.
        """
        xp, (trend, regression), count = namespace_of(products), self, self.regression.count
        means = products[:, :count] + along_last_axis(trend.mean, 2)
        if count == products.shape[1]:
            return means, products[:, :0]
        basis = trend.basis(points)
        own = matmul(basis, regression.coefficients, xp)
        means = means + (own[:, :count] + matmul(basis, trend.fitted, xp))
        return means, products[:, count:] + own[:, count:]


def symmetrised(covariance: Array) -> Array:
    """Also with no negative variance."""
    xp = namespace_of(covariance)
    variances = xp.linalg.diagonal(covariance)
    on_diagonal = xp.tril(xp.triu(xp.ones_like(covariance, dtype=xp.bool)))
    return xp.where(on_diagonal, not_negative(variances)[:, None], (covariance + covariance.T) / 2)


def not_negative(variances: Array) -> Array:
    return namespace_of(variances).where(variances < 0, 0.0, variances)


def covariance(
    system: System, cross: KernelMatrix, workspace: int, advance: Callable[[float], None]
) -> np.ndarray:
    """Without the trend's part, and symmetric only to within rounding. `advance` takes shares."""
    size = cross.shape[0]
    result = np.array(to_host(cross.on_points(cross.rows).to_dense()))
    for part in spans(size, solved_at_once(len(system.ridge), workspace // 2)):
        result[:, part] -= to_host(cross @ solved(system, to_host(cross[part, :]).T))
        advance((part.stop - part.start) / size)
    return result


def solved(system: System, rhs: np.ndarray) -> np.ndarray:
    if system.is_direct:
        return system.precondition(rhs)
    strategy = system.strategy
    solution, steps, residual = conjugate_gradients(
        system, rhs, None, rtol=_RTOL, aim=_RTOL, max_iterations=2 * strategy.max_iterations
    )
    if not residual <= strategy.rtol:
        raise ConvergenceError(
            f"a solve for the covariance reached a relative residual of {residual:.2g}, not "
            f"{strategy.rtol:g}; raise noise, or the preconditioner's rank (and max_memory)",
            solution,
            SolveInfo(int(steps), float(residual)),
        )
    return solution


def solved_at_once(rows: int, memory: int) -> int:
    return max(1, min(256, memory // (8 * VECTORS_ALIVE * rows)))
