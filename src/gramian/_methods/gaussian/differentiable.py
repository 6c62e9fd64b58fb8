"""Predictions in JAX's or PyTorch's own arithmetic, which gives them derivatives."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gramian._arrays.libraries import FLOAT64, Array
from gramian._arrays.placement import Workspace
from gramian._arrays.tensors import is_tensor
from gramian._methods.gaussian.model import Model
from gramian._methods.gaussian.posterior import Posterior, Spread
from gramian._methods.gaussian.trend import Regression, Trend
from gramian._methods.solve import solve
from gramian._methods.solver.system import System


class Predictor(NamedTuple):
    """A model with no derivatives of its own brings what the host has worked out."""

    spread: Spread
    solving: dict[str, Any]  # arguments of `solve`
    solution: np.ndarray | None = None
    system: System | None = None

    def predict(
        self, model: Model, trend: Trend, new: Array, lead: Array, finish: Callable[[Any], Any]
    ) -> Any:
        """`finish` takes the moments in float64, while that is still kept."""
        space = Workspace(lead, FLOAT64)

        def finished(model: Model, trend: Trend, new: Array) -> Any:
            return finish(self._moments(model, trend, space.array(new), space))

        if is_tensor(lead):
            return finished(model, trend, new)
        from gramian._engines.jax.sealing import in_float64

        return in_float64(finished, model, trend, new)

    def _moments(
        self, model: Model, trend: Trend, new: Array, space: Workspace
    ) -> tuple[Array, ...]:
        cross = model.matrix.on_points(new, model.matrix.rows)
        solution = self._solved(model, model.columns) if self.solution is None else self.solution
        regression = Regression.of(space.array(model.basis), space.array(solution))
        posterior = Posterior(Trend(*map(space.array, trend)), regression)
        if self.spread is None:
            return posterior.at(new, cross @ regression.weights)[:1]
        among = cross.on_points(cross.rows)
        prior = among.diagonal() if self.spread == "variance" else among.to_dense()
        block = cross.to_dense()
        return posterior.from_blocks(new, block, prior, (block.T, self._solved(model, block.T)))

    def _solved(self, model: Model, rhs: Array) -> Array:
        if self.system is not None and is_tensor(rhs):
            from gramian._methods.gaussian.on_torch import solved_on_host

            return solved_on_host(self.system, rhs)
        if self.system is not None and self.system.is_direct:
            from jax.scipy.linalg import cho_solve

            return cho_solve((self.system.inverse.lower, True), rhs)
        return solve(model.matrix, rhs, model.noise, **self.solving)[0]
