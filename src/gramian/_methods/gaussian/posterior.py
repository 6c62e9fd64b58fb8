"""Means and covariances at new points. `cross` is always k(new points, old points)."""

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from gramian._arrays.libraries import Array, along_last_axis, matmul, namespace_of, spans
from gramian._arrays.moving import to_host
from gramian._core.progress import progress_bar
from gramian._engines.blas import symmetric_update
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.gaussian.trend import Regression, Trend
from gramian._methods.gaussian.variances import variances
from gramian._methods.solve import ConvergenceError, SolveInfo
from gramian._methods.solver.conjugate_gradients import conjugate_gradients
from gramian._methods.solver.strategy import VECTORS_ALIVE
from gramian._methods.solver.system import System
from gramian._methods.solver.tolerance import predictions

Spread: TypeAlias = Literal["variance", "covariance"] | None

_RTOL = 1e-9  # of the solves, whose error reaches a covariance to first order


class Posterior(NamedTuple):
    trend: Trend
    regression: Regression

    def at(self, points: Array, products: Array) -> tuple[Array, Array]:
        """The means, and rows whose dot products the trend adds to the covariance.

        `products` is cross @ regression.weights.
        """
        xp, (trend, regression), count = namespace_of(products), self, self.regression.targets
        means = products[:, :count] + along_last_axis(trend.mean, 2)
        if count == products.shape[1]:
            return means, products[:, :0]
        basis = trend.basis(points)
        own = matmul(basis, regression.coefficients, xp)
        means = means + (own[:, :count] + matmul(basis, trend.fitted, xp))
        return means, products[:, count:] + own[:, count:]

    def from_blocks(
        self, new: Array, block: Array, prior: Array, halves: tuple[Array, Array]
    ) -> tuple[Array, Array]:
        """In any library, from `cross` as stored, and the prior's variances or covariance.

        With u and v for `halves`, uᵀv = cross A⁻¹ crossᵀ.
        """
        xp, (left, right) = namespace_of(block), halves
        means, doubts = self.at(new, matmul(block, self.regression.weights, xp))
        if doubts.shape[1]:
            left, right = xp.concat([left, doubts.T]), xp.concat([right, -doubts.T])
        if prior.ndim == 1:
            return means, _not_negative(prior - xp.sum(left * right, axis=0))
        return means, symmetrised(prior - matmul(left.T, right, xp))

    def means(self, cross: KernelMatrix) -> tuple[np.ndarray, np.ndarray]:
        """As `at`, on the host."""
        return self.at(to_host(cross.x), predictions(cross, self.regression.weights))

    def moments(
        self, system: System, cross: KernelMatrix, spread: Spread, shown: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """On the host, and without storing `cross`."""
        means, doubts = self.means(cross)
        if spread == "covariance":
            with progress_bar(shown, 1.0, "covariance") as advance:
                own = covariance(system, cross.with_options(tolerance=None), advance)
            with symmetric_update(len(own)):
                return means, symmetrised(own + doubts @ doubts.T)
        prior = to_host(cross.on_points(cross.rows).diagonal())
        with progress_bar(shown, len(prior), "variances") as advance:
            own = variances(system, cross, prior, advance)
        return means, own + np.einsum("ij,ij->i", doubts, doubts)


def symmetrised(covariance: Array) -> Array:
    """Also with no negative variance."""
    xp = namespace_of(covariance)
    diagonal = _not_negative(xp.linalg.diagonal(covariance))
    on_diagonal = xp.tril(xp.triu(xp.ones_like(covariance, dtype=xp.bool)))
    return xp.where(on_diagonal, diagonal[:, None], (covariance + covariance.T) / 2)


def _not_negative(values: Array) -> Array:
    return namespace_of(values).where(values < 0, 0.0, values)


def covariance(system: System, cross: KernelMatrix, advance: Callable[[float], None]) -> np.ndarray:
    """Without the trend's part, and symmetric only to within rounding. `advance` takes shares."""
    size = cross.shape[0]
    result = np.array(to_host(cross.on_points(cross.rows).to_dense()))
    for part in spans(size, solved_at_once(system, len(system.ridge))):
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


def solved_at_once(system: System, rows: int) -> int:
    """Columns of so many rows, in half of the workspace."""
    return max(1, min(256, system.strategy.workspace // 2 // (8 * VECTORS_ALIVE * rows)))
