"""What one feature of a pair adds to the gradients in x, in y and in the statistic's scale."""

from typing import Any, NamedTuple

import numpy as np

from gramian._core.derivative import Dual, pushed
from gramian._core.expression import Recording, Results, Unrecordable, record
from gramian._core.functions import ONE
from gramian._core.statistics import SquaredDistance, Statistic
from gramian._engines.host.compiled.gradients.chain import stages_of
from gramian._engines.host.compiled.operations import lowered
from gramian._engines.interface import Obstacle

_MODERATE = 1e6


class Pull(NamedTuple):
    """The loops sum `recording(x, y, scale)` of points × `unit`. Each sum then has its factor."""

    statistic: Statistic
    stages: list[Any]  # of its embedding
    recording: Recording
    scale: np.ndarray
    unit: np.ndarray | None
    factors: tuple[Any, Any, Any]


def pull_of(statistic: Statistic, features: int, dtype: np.dtype) -> Pull:
    scale = np.broadcast_to(statistic.scale, features)
    unit, factors = None, (1.0, 1.0, 1.0)

    def derived(inputs: Any) -> Results:
        duals = [Dual(value, {way: ONE}) for way, value in enumerate(inputs)]
        slopes = pushed(lambda x, y, s: statistic.contribution(x, y, s, np), duals, dtype).slopes
        return Results(slopes.get(way, 0.0) for way in range(3))

    slopes = derived
    if type(statistic) is SquaredDistance:
        if not (scale.min() > 1 / _MODERATE and scale.max() < _MODERATE):
            unit = np.ldexp(1.0, np.frexp(scale)[1] - 1)  # exact, and keeps squares in range
        rest = scale if unit is None else scale / unit
        slopes, factors = _differences, (2 * rest * scale, -2 * rest * scale, 2 * rest**2 / scale)
    try:
        recording = lowered(record(slopes, 3, dtype), [False] * 3, dtype)
    except Unrecordable as reason:
        raise Obstacle(f"the contribution of {type(statistic).__name__} {reason}") from None
    row = scale[None, :].astype(dtype, order="C")
    return Pull(statistic, stages_of(statistic.embedding), recording, row, unit, factors)


def _differences(inputs: Any) -> Results:
    """Σ w (x − y) is never split into x Σ w − Σ w y, which would cancel on offset data."""
    difference = inputs[0] - inputs[1]
    return Results((difference, difference, difference * difference))
