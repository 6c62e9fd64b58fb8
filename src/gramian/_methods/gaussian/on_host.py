"""A deviance worked out on the host, wherever the matrix computes its products."""

import functools
from typing import Any

import numpy as np

from gramian._arrays.moving import to_host
from gramian._features.pivoting import for_reuse
from gramian._methods.gaussian import failures
from gramian._methods.gaussian.evidence import first_probes, gathered, log_determinant
from gramian._methods.gaussian.model import Model, Settings
from gramian._methods.gaussian.trend import Regression
from gramian._methods.solver.strategy import Pattern
from gramian._methods.solver.system import System


class HostFit:
    """With an earlier system's `pattern`, it keeps that one's rung, pivots and neighbours."""

    def __init__(self, model: Model, settings: Settings, pattern: Pattern | None = None) -> None:
        failures.require_usable(model, settings.knob)
        self.model, self.settings, columns = model, settings, to_host(model.columns)
        self._shown, strategy = model.matrix.options.progress, settings.strategy
        matrix = for_reuse(model.matrix, max_memory=strategy.engine_memory)
        self.system = system = System.beside(
            matrix, to_host(model.noise), strategy, seed=settings.seed, exact=True
        )
        try:
            if pattern is not None:
                system.follow(pattern)
            with system.watched(self._shown, "solve"):
                self.evidence = system.climbing(lambda: gathered(system, columns, settings.width))
        except np.linalg.LinAlgError:
            raise failures.singular(model, settings.knob) from None
        if not self.evidence.holds(strategy.rtol):
            raise failures.failure(model, self.evidence, settings)
        self.regression = Regression.of(to_host(model.basis), self.evidence.weights)

    def on_host(self) -> tuple[System, np.ndarray]:
        return self.system, self.evidence.weights

    def deviance(self) -> tuple[Any, Any]:
        """And its standard error."""
        return self._deviance

    @functools.cached_property
    def _deviance(self) -> tuple[Any, Any]:
        value, error = self.estimate(refined=True)
        if np.isnan(value):
            raise failures.failure(self.model, self.evidence, self.settings)
        return value, error

    def estimate(self, refined: bool) -> tuple[Any, Any]:
        value, error = log_determinant(self.system, self.evidence, self.settings.width, refined)
        return value + self.regression.misfit(to_host(self.model.targets)), error

    def probes(self) -> np.ndarray | None:
        return None if self.system.is_direct else first_probes(self.system, self.settings.width)

    def solved(self) -> Any:
        """A⁻¹ probes, or without probes the upper triangle of A⁻¹."""
        return self.system.inverse.inverted() if self.system.is_direct else self.evidence.solved
