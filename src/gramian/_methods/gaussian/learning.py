"""The kernel's parameters and the noise that make host arrays most likely."""

import contextlib
import math
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gramian._core.gradients import with_leaves
from gramian._engines.blas import serial_blas
from gramian._kernels.parameters import continuous
from gramian._methods.gaussian.descent import MOST_STEPS, Sounding, descended
from gramian._methods.gaussian.host_gradients import log_gradients
from gramian._methods.gaussian.model import Model, Settings
from gramian._methods.gaussian.on_host import HostFit
from gramian._methods.solve import ConvergenceError

_LEAST_NOISE = 1e-8  # of the targets' variance: exact targets would lead on to a singular matrix
_DRIFT = 1.0  # of a logarithm, after which the pivots no longer suit the kernel
_NEAR = 0.25  # in each logarithm, of a point with no likelihood
_PATIENCE = 10.0  # seconds of silence
# Rows. BLAS threads gain little on so few, and on a busy machine wait for each other at each block.
_MOST_SERIAL = 1000


class Learnt(NamedTuple):
    kernel: Any
    noise: np.ndarray  # (n,)
    doubt: str | None  # why it may not be a maximum


def learnt(start: Model, settings: Settings, progress: bool | None) -> Learnt:
    """Raises if the start has no likelihood. A noise of 0, or one per row, is kept."""
    objective = _Objective(start, settings)
    report = _reporter(progress, len(start.noise))
    with serial_blas() if len(start.noise) <= _MOST_SERIAL else contextlib.nullcontext():
        end, converged = descended(objective, objective.with_new_pivots(objective.origin), report)
    matrix, noise, _, _ = objective.model(end.position)
    failure = objective.failure_near(end.position)
    if converged and (failure is None or end.is_level):  # else rounding made the gain look small
        return Learnt(matrix.kernel, noise, None)
    cause = f"it takes at most {MOST_STEPS} steps, and stops where rounding hides the slope"
    if failure is not None:
        cause = f"just beyond, {failure}"
    return Learnt(
        matrix.kernel,
        noise,
        f"has not converged: the log likelihood still has a slope of {end.steepest:.2g} in the "
        f"logarithm of a parameter; {cause}. Scale X and y, or start from other parameters",
    )


class _Objective:
    """Minus the log likelihood, less its constant. A position holds logarithms of factors on the
    starting values, so each parameter keeps its sign, and its units do not matter.

    Probes and pivots are held, which makes the estimates smooth in the position.
    """

    def __init__(self, start: Model, settings: Settings) -> None:
        self._start, self._settings = start, settings
        self._fits_noise = not settings.is_per_row and bool(start.noise[0])
        self._leaves = start.matrix.kernel._leaves()
        self._ends = np.cumsum([np.size(leaf) for leaf in self._leaves], dtype=int)
        self._floor = min(start.noise[0] / 2, _LEAST_NOISE * (start.targets.var() or 1))
        self.origin = self._anchor = np.zeros(sum(map(np.size, self._leaves)) + self._fits_noise)
        self._failures: list[tuple[np.ndarray, str]] = []

    def failure_near(self, position: np.ndarray) -> str | None:
        near = (why for at, why in self._failures[::-1] if np.abs(at - position).max() <= _NEAR)
        return next(near, None)

    def model(self, position: np.ndarray) -> Model:
        matrix, noise, targets, basis = self._start
        *factors, last = np.split(np.exp(position), self._ends)
        leaves = (
            continuous(leaf * factor.reshape(np.shape(leaf)), "a parameter")
            for leaf, factor in zip(self._leaves, factors, strict=True)
        )
        kernel = with_leaves(matrix.kernel, dict(enumerate(leaves)))
        if self._fits_noise:
            noise = self._floor + (noise - self._floor) * last
        return Model(matrix.with_kernel(kernel), noise, targets, basis)

    def with_new_pivots(self, position: np.ndarray) -> Sounding:
        fit = HostFit(self.model(position), self._settings)
        self._anchor, self._pattern = position, fit.system.pattern
        return self._sounding(fit, position)

    def at(self, position: np.ndarray) -> Sounding | None:
        try:
            with np.errstate(all="ignore"):
                found = self._sounding(
                    HostFit(self.model(position), self._settings, self._pattern), position
                )
        except (ValueError, ConvergenceError) as error:  # LinAlgError is a ValueError
            self._failures.append((position, str(error)))
            return None
        return found if np.isfinite([found.value, *found.gradient]).all() else None

    def settled(self, reached: Sounding) -> Sounding:
        if (
            self._pattern.rung.rank is not None
            and np.abs(reached.position - self._anchor).max() > _DRIFT
        ):
            with contextlib.suppress(np.linalg.LinAlgError, ConvergenceError):
                return self.with_new_pivots(reached.position)
        return reached

    def _sounding(self, fit: HostFit, position: np.ndarray) -> Sounding:
        value, error = fit.estimate(refined=False)
        by_leaves, by_noise = log_gradients(fit)
        last = [by_noise * (1 - self._floor / fit.model.noise[0])] if self._fits_noise else []
        gradient = np.concatenate([*map(np.ravel, by_leaves), last])
        return Sounding(position, float(value) / 2, float(error) / 2, gradient / 2)


def _reporter(progress: bool | None, rows: int) -> Callable[[int, Sounding], None]:
    """Lines and not a bar, since nobody knows how many steps there will be."""
    began = last = time.monotonic()

    def report(step: int, here: Sounding) -> None:
        nonlocal last
        now = time.monotonic()
        if progress or (progress is None and now - last >= _PATIENCE):
            last, likelihood = now, -here.value - rows / 2 * math.log(2 * math.pi)
            print(
                f"step {step}, {now - began:.0f} s: log likelihood {likelihood:.2f}, "
                f"steepest slope {here.steepest:.2g}",
                file=sys.stderr,
            )

    return report
