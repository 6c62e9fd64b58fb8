"""Minus the log likelihood of host arrays, less its constant, as `descent` needs it."""

import functools
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gramian._core.formula import Formula
from gramian._core.options import Options
from gramian._methods.gaussian.fits import HostFit
from gramian._methods.gaussian.model import Model, strategy_for
from gramian._methods.gaussian.search.coordinates import Coordinates
from gramian._methods.gaussian.search.host_gradients import log_gradients
from gramian._methods.gaussian.trend import Regression
from gramian._methods.solve import ConvergenceError
from gramian._methods.solver.strategy import Pattern

_DRIFT = 1.0  # of a logarithm, after which a preconditioner's pattern no longer suits the kernel
_NEAR = 0.25  # in each logarithm, of a point with no likelihood
_PER_CALL, _PER_ENGINE = 15_000, 1_000_000  # overheads, in passes of NumPy's over one number
_LEAST_NUDGE, _MOST_NUDGE = 1e-5, 1e-3
_NUDGE_PER_WEIGHT = 1e-13  # leaves an error of about 1e-3 in a slope
FAILURES = ValueError, ConvergenceError  # LinAlgError is a ValueError

# A deviance, its standard error, and its gradient.
Estimate: TypeAlias = tuple[float, float, np.ndarray]


class Sounding(NamedTuple):
    position: np.ndarray
    value: float
    error: float  # the value's standard error
    gradient: np.ndarray


class Likelihood:
    def __init__(self, model: Model, coordinates: Coordinates) -> None:
        self.model, self.coordinates = model, coordinates
        self.size = model.targets.size  # the value has so many terms, and curves that much at most
        self.lower, self.upper = coordinates.lower, coordinates.upper
        self.failures: list[tuple[np.ndarray, Exception]] = []

    def estimate(self, model: Model, position: np.ndarray) -> Estimate:
        raise NotImplementedError

    def at(self, position: np.ndarray) -> Sounding | None:
        """None where there is no value."""
        share = self.model.targets.shape[1] / 2
        try:
            with np.errstate(all="ignore"):
                model = self.coordinates.model(self.model, position)
                value, error, gradient = self.estimate(model, position)
            if not np.isfinite(value + gradient.sum()):
                raise ValueError(f"the likelihood of {model.matrix.kernel!r} has no finite slope")
        except FAILURES as failure:
            failure.__traceback__ = failure.__context__ = None  # which would keep a matrix alive
            self.failures.append((position, failure))
            return None
        return Sounding(position, share * float(value), share * float(error), share * gradient)

    def begun(self, position: np.ndarray) -> Sounding | None:
        """At a start, with more noise if that has no likelihood and the noise is free."""
        while (found := self.at(position)) is None and self.coordinates.fits_noise:
            if position[-1] >= min(self.upper[-1], np.log(np.mean(self.model.targets**2))):
                break
            position = self.coordinates.within(np.append(position[:-1], position[-1] + 5))
        return found

    def settled(self, reached: Sounding) -> Sounding:
        """After each step, and so between comparisons, it may change its estimates."""
        return reached

    def failure_near(self, position: np.ndarray) -> Exception | None:
        near = (why for at, why in self.failures[::-1] if np.abs(at - position).max() <= _NEAR)
        return next(near, None)


class Exact(Likelihood):
    """Probes, pivots and neighbours are held, which makes the estimates smooth in the position."""

    def __init__(self, model: Model, coordinates: Coordinates, seed: int) -> None:
        super().__init__(model, coordinates)
        self.seed, self._strategy = seed, strategy_for(model.matrix, "noise", seed)
        self._held: tuple[np.ndarray, Pattern] | None = None
        self._last: tuple[np.ndarray, HostFit] | None = None

    def estimate(self, model: Model, position: np.ndarray) -> Estimate:
        self._last = None  # there may be no room for two
        fit = HostFit(model, self._strategy, self._held and self._held[1])
        self._last, self._held = (position, fit), self._held or (position, fit.system.pattern)
        return *fit.estimate(refined=False), log_gradients(fit)[self.coordinates.free]

    def begun(self, position: np.ndarray) -> Sounding | None:
        self._held = None
        return super().begun(position)

    def settled(self, reached: Sounding) -> Sounding:
        if (held := self._held) is None or not reached.error:
            return reached
        if np.abs(reached.position - held[0]).max() > _DRIFT:
            self._held = None
            reached, self._held = self.at(reached.position) or reached, self._held or held
        return reached

    def fit_at(self, position: np.ndarray) -> HostFit | None:
        """If it is the last that was made."""
        return self._last[1] if self._last and self._last[0] is position else None


class Differenced(Exact):
    """For so few rows that preparing an engine for each new kernel would take most of the time.

    K comes straight from the kernel's formula, and its slopes from central differences.
    """

    @staticmethod
    def suits(model: Model, coordinates: Coordinates) -> bool:
        (rows, features), matrix = model.matrix.x.shape, model.matrix
        cost = (2 * len(coordinates.free) - 1) * (rows * rows / 2 * (features + 5) + _PER_CALL)
        is_plain = matrix.options == Options() and matrix.bound() is matrix.kernel
        return is_plain and cost <= _PER_ENGINE

    @functools.cached_property
    def _pairs(self) -> tuple[tuple[np.ndarray, ...], list[np.ndarray]]:
        upper = np.triu_indices(len(self.model.noise))
        return upper, [np.asfortranarray(self.model.matrix.x[side]) for side in upper]

    def _entries(self, kernel: Any) -> np.ndarray:
        formula, (x, y) = Formula(kernel), self._pairs[1]
        tiles = [s.paired(s.embed(x, np), s.embed(y, np), np) for s in formula.statistics]
        return formula.values(tiles, np)

    def estimate(self, model: Model, position: np.ndarray) -> Estimate:
        from scipy.linalg.lapack import dpotrf, dpotri, dpotrs

        upper, entries = self._pairs[0], self._entries(model.matrix.kernel)
        shifted = np.zeros((len(model.noise),) * 2, order="F")
        shifted[upper] = entries
        factor, failed = dpotrf(shifted + np.diag(model.noise))
        if failed or not np.isfinite(factor).all():
            return super().estimate(model, position)  # which names the cause
        regression = Regression.of(model.basis, dpotrs(factor, model.columns)[0])
        weights = regression.balanced().weights
        by_matrix = 2 * (dpotri(factor)[0] - weights @ weights.T)  # each entry and its mirror image
        np.fill_diagonal(by_matrix, by_matrix.diagonal() / 2)
        by_entries = by_matrix[upper]
        nudge = max(_LEAST_NUDGE, _NUDGE_PER_WEIGHT * np.linalg.norm(by_entries * entries))
        if not nudge <= _MOST_NUDGE:  # rounding would swamp the differences
            return super().estimate(model, position)
        slopes, moves = np.zeros(len(position)), np.eye(len(position))
        for at, move in enumerate(moves[:-1] if self.coordinates.fits_noise else moves):
            kernels = (self.coordinates.kernel(position + way * move) for way in (nudge, -nudge))
            slopes[at] = by_entries @ np.subtract(*map(self._entries, kernels)) / (2 * nudge)
        if self.coordinates.fits_noise:
            slopes[-1] = by_matrix.diagonal() @ model.noise
        return 2 * np.log(factor.diagonal()).sum() + regression.misfit(model.targets), 0.0, slopes
