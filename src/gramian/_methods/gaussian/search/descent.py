"""BFGS within bounds, for an objective whose value is noisy, and which may not exist everywhere.

SciPy's line searches need the gradient to be the value's derivative, and stop at a point with no
value. Here the gradient steers, and the value only vetoes a step that is worse beyond its error.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gramian._methods.gaussian.search.objectives import Likelihood, Sounding

MOST_STEPS = 300
NEGLIGIBLE, _NO_GAIN = 0.01, 1e-5  # of a gain
_LONGEST_STEP = 2.0  # in any coordinate
_TRIALS = 12  # of one line search
_FLAT, _FLAT_PER_ROOT = 0.005, 5e-4  # a slope that is level, for an exact value
_SLIGHT = 0.05  # a slope that is let pass where no step gains anything
_ROUNDING = 1e-9  # of a value, for each row
_ON_BOUND = 1e-9
# Of the first inverse Hessian. One stiff parameter, such as a period, would hold back all others.
_LEAST_INVERSE = 0.1


class Descent(NamedTuple):
    end: Sounding
    inverse: np.ndarray | None  # of the Hessian
    slope: float  # the steepest that is left; 0 at a minimum


def descended(
    objective: Likelihood,
    here: Sounding,
    inverse: np.ndarray | None,
    report: Callable[[Sounding], None],
) -> Descent:
    flat, restarted_at = max(_FLAT, _FLAT_PER_ROOT * math.sqrt(objective.size)), math.inf
    is_handed_over = inverse is not None
    for steps_left in range(MOST_STEPS, -1, -1):
        free = ~_is_blocked(objective, here.position, -here.gradient)
        steepest = float(np.abs(here.gradient[free]).max(initial=0))
        if steepest <= flat + here.error / 4:
            return Descent(here, inverse, 0.0)
        direction = -here.gradient * free / steepest
        if inverse is not None:
            direction[free] = -_reduced(inverse, free) @ here.gradient[free]
            direction[_is_blocked(objective, here.position, direction)] = 0
        # A gain that the Hessian promises is believed only if the slope could belong to it.
        is_slight = steepest <= _SLIGHT + math.sqrt(objective.size * here.error)
        gain = -direction @ here.gradient / 2
        # One that was handed over from a finished search is believed more.
        enough = min(here.error, 1) if is_handed_over else math.sqrt(here.error) / 8
        if is_slight and inverse is not None and gain <= _NO_GAIN + enough:
            return Descent(here, inverse, 0.0)
        there = _searched(objective, here, direction) if steps_left else None
        if there is not None:
            moved, turned = there.position - here.position, there.gradient - here.gradient
            inverse, here = _updated(inverse, moved, turned), objective.settled(there)
            report(here)
        elif steps_left and is_slight and gain <= _SLIGHT + here.error:
            return Descent(here, inverse, 0.0)
        elif inverse is None or here.value > restarted_at - NEGLIGIBLE:
            break
        else:
            inverse, is_handed_over, restarted_at = None, False, here.value
    return Descent(here, inverse, steepest)


def _is_blocked(objective: Likelihood, position: np.ndarray, direction: np.ndarray) -> np.ndarray:
    room = np.where(direction > 0, objective.upper - position, position - objective.lower)
    return room <= _ON_BOUND


def _reduced(inverse: np.ndarray, free: np.ndarray) -> np.ndarray:
    """The inverse of the Hessian among the free coordinates."""
    if free.all():
        return inverse
    across, held = inverse[np.ix_(free, ~free)], inverse[np.ix_(~free, ~free)]
    return inverse[np.ix_(free, free)] - across @ np.linalg.lstsq(held, across.T, rcond=None)[0]


def _searched(objective: Likelihood, here: Sounding, direction: np.ndarray) -> Sounding | None:
    """Wolfe's conditions, in Hager and Zhang's form that needs no exact difference of values."""
    slope, moving = direction @ here.gradient, direction != 0
    if not slope < 0:
        return None
    room = np.abs(np.where(direction > 0, objective.upper, objective.lower) - here.position)
    longest = np.min(np.minimum(room, _LONGEST_STEP)[moving] / np.abs(direction[moving]))
    highest = here.value + 2 * here.error + _ROUNDING * objective.size
    length, best, near, far = min(1.0, longest), None, (0.0, slope), None
    for _ in range(_TRIALS):
        there = objective.at(here.position + length * direction)
        along = np.nan if there is None else direction @ there.gradient
        if there is None or there.value > highest or along > -0.9 * slope:
            far = length, along
        elif along >= 0.9 * slope or length == longest:
            return there
        else:
            best, near = there, (length, along)
        if far is None:
            length = min(4 * length, longest)
        else:
            share = near[1] / (near[1] - far[1]) if far[1] > 0 else 0.3
            length = near[0] + (far[0] - near[0]) * np.clip(share, 0.1, 0.7)
    return best


def _updated(
    inverse: np.ndarray | None, moved: np.ndarray, turned: np.ndarray
) -> np.ndarray | None:
    curvature = moved @ turned
    if not curvature > 1e-10 * np.linalg.norm(moved) * np.linalg.norm(turned):
        return inverse
    if inverse is None:
        inverse = np.eye(len(moved)) * max(moved @ moved / curvature, _LEAST_INVERSE)
    # BFGS is quick to shrink an estimate that is too large, and slow to grow one.
    inverse = inverse * max(1, curvature / (turned @ inverse @ turned))
    mixing = np.eye(len(moved)) - np.outer(moved, turned) / curvature
    return mixing @ inverse @ mixing.T + np.outer(moved, moved) / curvature
