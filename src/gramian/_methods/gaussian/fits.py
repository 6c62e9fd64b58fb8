"""A model's deviance in whichever library its arrays are, and `logdet`, that of targets of 0."""

import functools
from typing import Any, Protocol

import numpy as np

from gramian._arrays.libraries import Array, is_tracer, library_of
from gramian._arrays.moving import to_host
from gramian._arrays.placement import Workspace
from gramian._arrays.tensors import is_tensor, uncompiled
from gramian._core.origins import less_origin, origin_for
from gramian._features.pivoting import for_reuse
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.gaussian import failures
from gramian._methods.gaussian.evidence import gathered, log_determinant
from gramian._methods.gaussian.model import Model, model_of, require_in_one_piece, strategy_for
from gramian._methods.gaussian.trend import Regression
from gramian._methods.solver.arguments import checked_diagonal, require_symmetric
from gramian._methods.solver.strategy import Pattern, Strategy
from gramian._methods.solver.system import System


class Fit(Protocol):
    """It factorises or preconditions once, when it is made."""

    @property
    def deviance(self) -> tuple[Array, Array]:
        """With its derivatives, where the library has them; and its standard error."""

    @property
    def on_host(self) -> tuple[System, np.ndarray]:
        """The system, and A⁻¹ times the model's columns."""


def fit_of(model: Model, strategy: Strategy) -> Fit:
    if is_tensor(model.targets):
        from gramian._methods.gaussian.on_torch import TorchFit

        return TorchFit(model, strategy)
    leaves_jax = model.matrix.options.asks_for_host and not any(map(is_tracer, model.arrays))
    if library_of(model.targets) == "jax" and not leaves_jax:
        from gramian._methods.gaussian.on_jax import JaxFit

        return JaxFit(model, strategy)
    return HostFit(model, strategy)


class HostFit:
    """With an earlier system's `pattern`, it keeps that one's rung, pivots and neighbours."""

    def __init__(self, model: Model, strategy: Strategy, pattern: Pattern | None = None) -> None:
        failures.require_usable(model, strategy.knob)
        self.model, columns, shown = model, to_host(model.columns), model.matrix.options.progress
        matrix = for_reuse(model.matrix, max_memory=strategy.engine_memory)
        self.system = system = System(matrix, to_host(model.noise), strategy)
        try:
            if pattern is not None:
                system.follow(pattern)
            self.evidence = system.climbing(lambda: gathered(system, columns), shown)
        except np.linalg.LinAlgError:
            raise failures.singular(model, strategy.knob) from None
        if not self.evidence.holds(strategy.rtol):
            raise failures.failure(model, self.evidence, strategy)
        self.regression = Regression.of(to_host(model.basis), self.evidence.weights)
        self.on_host = system, self.evidence.weights

    @functools.cached_property
    def deviance(self) -> tuple[Any, Any]:
        value, error = self.estimate(refined=True)
        if np.isnan(value):
            raise failures.failure(self.model, self.evidence, self.system.strategy)
        return value, error

    def estimate(self, refined: bool) -> tuple[Any, Any]:
        value, error = log_determinant(self.system, self.evidence, refined)
        return value + self.regression.misfit(to_host(self.model.targets)), error


@uncompiled
def logdet(K: KernelMatrix, ridge: Any = 0.0, *, seed: int = 0) -> tuple[Array, Array]:
    """log det (K + ridge I) for K = k.lazy(X), and its standard error.

    The error is 0 where the matrix is factorised. Elsewhere the value is a stochastic Lanczos
    quadrature, with as many probes as bring the error to 1e-3 a row, and the same `seed` gives the
    same value. `ridge` is one number or one per row. It keeps to K's `max_memory`.
    """
    require_symmetric(K, "logdet")
    size, points = K.shape[0], K.x
    ridge = checked_diagonal(ridge, "ridge", size)
    require_in_one_piece({"X": points, "ridge": ridge}, "logdet")
    lead = K.lead(ridge)
    strategy = strategy_for(K, "ridge", seed)
    home, results = Workspace.of(lead, [points]), (0.0, 0.0)
    if size:
        moved = K.on_points(less_origin(K.kernel, points, origin_for(K.kernel, points)))
        results = fit_of(model_of(moved, ridge, np.zeros(size), 0.0, lead), strategy).deviance
    with home.scope():
        return home.array(results[0])[()], home.array(results[1])[()]
