"""A kernel as a function of x − y in the few features that count."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gramian._arrays.libraries import FLOAT64
from gramian._core.expression import Unrecordable, record
from gramian._core.formula import Formula
from gramian._core.statistics import Manhattan, SquaredDistance
from gramian._engines.host.compiled.ranges import RangeProduct
from gramian._engines.host.compiled.target import Target
from gramian._engines.interface import Obstacle

MOST_FEATURES = 3
_SAMPLES_A_DECADE = 233  # 1% apart


@functools.cache
def fine_samples(decades: int) -> np.ndarray:
    """Shares of a distance, from 0 to 1. Every check of a method looks at the function there."""
    return np.append(0.0, np.logspace(-decades, 0, _SAMPLES_A_DECADE * decades))


def decades_for(lengthscales: float) -> int:
    """Down to a millionth of a distance, and to 1e-4 of a lengthscale however far that is."""
    return 4 + math.ceil(math.log10(max(lengthscales, 100)))


class Metric:
    """How a formula's statistics follow from the differences in the features `axes`."""

    def __init__(self, formula: Formula, features: int) -> None:
        self.formula = formula
        seen = [statistic.boxed_features(features) for statistic in formula.statistics]
        kinds = {type(statistic) for statistic in formula.statistics}
        if not (all(seen) and kinds <= {SquaredDistance, Manhattan}):
            raise Obstacle("the kernel is not one of the Euclidean or Manhattan distance")
        self.axes = tuple(sorted(set().union(*seen)))
        if len(self.axes) > MOST_FEATURES:
            raise Obstacle(f"{len(self.axes)} features count, and at most {MOST_FEATURES} may")
        self.places = [[self.axes.index(feature) for feature in chosen] for chosen in seen]
        self.scales = np.zeros((len(seen), len(self.axes)))
        for row, places, statistic in zip(
            self.scales, self.places, formula.statistics, strict=True
        ):
            row[places] = statistic.scale
        if not 1e-100 < self.scales.max(axis=0).min() <= self.scales.max() < 1e100:
            raise Obstacle("a lengthscale is beyond 1e±100")
        self.units = 1 / self.scales.max(axis=0)  # each axis's shortest lengthscale

    @property
    def is_isotropic(self) -> bool:
        return bool((self.scales == self.scales[:, :1]).all())

    def part(self, index: int, axis: int, gap: Any) -> Any:
        """What the difference along one axis adds to one statistic."""
        scaled = gap * float(self.scales[index, axis])
        return np.square(scaled) if self.formula.statistics[index].scale_power == 2 else abs(scaled)

    def slope(self, index: int, axis: int, gap: Any) -> Any:
        """Of that part, in the difference."""
        scale = float(self.scales[index, axis])
        squares = self.formula.statistics[index].scale_power == 2
        return gap * (2 * scale * scale) if squares else np.sign(gap) * scale

    def statistics(self, gaps: Sequence[Any]) -> list[Any]:
        return [
            functools.reduce(operator.add, (self.part(index, axis, gaps[axis]) for axis in places))
            for index, places in enumerate(self.places)
        ]

    def values(self, gaps: Sequence[Any]) -> Any:
        return self.formula.values(self.statistics(gaps), np)


class Stationary:
    """A function of the differences. It is even in each, but for the axis `odd`."""

    def __init__(
        self,
        metric: Metric,
        target: Target,
        function: Callable[[Sequence[Any]], Any],
        odd: int | None = None,
        is_isotropic: bool = False,
        is_derivative: bool = False,
    ) -> None:
        self.metric, self.target, self.odd, self.is_isotropic = metric, target, odd, is_isotropic
        self.features, self.is_derivative = len(metric.axes), is_derivative
        try:
            self._recording = record(function, self.features, FLOAT64)
            self.direct = RangeProduct(self._recording, self.features, target)
        except Unrecordable as reason:
            raise Obstacle(f"the profile {reason}") from None
        # Equal for equal functions, whatever a user's profile may read.
        self.key = self._recording, metric.axes, metric.units.tobytes(), odd, is_isotropic

    def __call__(self, gaps: Sequence[np.ndarray]) -> np.ndarray:
        """At differences that broadcast against each other."""
        values = self._recording.replayed(gaps, lambda node, given: node.operation(*given))
        return np.broadcast_to(values, np.broadcast_shapes(*(gap.shape for gap in gaps)))

    def samples(self, extents: np.ndarray) -> np.ndarray:
        return fine_samples(decades_for(np.max(extents / self.metric.units)))

    def on_lattice(self, gaps: Sequence[np.ndarray]) -> np.ndarray:
        return self(np.ix_(*gaps))
