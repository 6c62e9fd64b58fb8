"""Pair statistics: what a kernel measures between two points before it applies its profile.

Each is a sum over features of `contribution(x, y)`, taken after an optional embedding.
"""

import math
import operator
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from gramian._arrays.libraries import Array, Namespace, fold_pairwise, matmul, spans


@dataclass(frozen=True, eq=False)
class Circle:
    """Wraps each feature round a unit circle, where a chord is 2 sin(π(x − y)/period)."""

    period: Array
    widening: ClassVar[int] = 2

    def __call__(self, points: Array, xp: Namespace) -> Array:
        half_angle = self._phase(points, xp) * (math.pi / self.period)
        sine = xp.sin(half_angle)
        # Sine and 1 − cosine of the whole angle: both keep zero at zero.
        return xp.concat([2 * sine * xp.cos(half_angle), 2 * sine * sine], axis=1)

    def _phase(self, points: Array, xp: Namespace) -> Array:
        # The remainder of a positive number is exact; scaling first would lose large times.
        sign = xp.where(points < 0, -xp.ones_like(points), xp.ones_like(points))
        phase = sign * ((sign * points) % self.period)
        if isinstance(self.period, float) and points.dtype == xp.float32:
            rounded = float(np.float32(self.period))
            phase = phase - (points - phase) * ((self.period - rounded) / rounded)
        return phase


@dataclass(frozen=True)
class Sphere:
    """Scales each point to unit length, and leaves the zero vector alone."""

    widening: ClassVar[int] = 1

    def __call__(self, points: Array, xp: Namespace) -> Array:
        peak = xp.max(xp.abs(points), axis=1, keepdims=True)
        zero, one = peak == 0, xp.ones_like(peak)
        points = points / xp.where(zero, one, peak)  # so that no square overflows
        squares = xp.sum(points * points, axis=1, keepdims=True)
        return points / xp.sqrt(xp.where(zero, one, squares))


@dataclass(frozen=True, eq=False)
class Statistic:
    """`scale` is a Python float, a 0-D array, or one value per embedded feature."""

    scale: Array = 1.0
    embedding: Circle | Sphere | None = None

    is_distance: ClassVar[bool] = True  # never negative, and 0 between equal points
    needs_nonnegative_data: ClassVar[bool] = False
    scale_power: ClassVar[int] = 1

    def contribution(self, x: Array, y: Array, scale: Array, xp: Namespace) -> Array:
        """Elementwise: what one feature adds to the statistic."""
        raise NotImplementedError

    @property
    def is_isotropic(self) -> bool:
        return getattr(self.scale, "ndim", 0) == 0

    def with_scale(self, scale: Array) -> Self:
        return replace(self, scale=scale)

    def width(self, features: int) -> int:
        """The number of features after embedding."""
        return features if self.embedding is None else features * self.embedding.widening

    def embed(self, points: Array, xp: Namespace) -> Array:
        return points if self.embedding is None else self.embedding(points, xp)

    def paired(self, x: Array, y: Array, xp: Namespace) -> Array:
        """Between row i of `x` and row i of `y`, both embedded."""
        return xp.sum(self.contribution(x, y, self.scale, xp), axis=-1)

    def between(self, x: Array, y: Array, xp: Namespace, features_at_once: int = 1) -> Array:
        """Between every row of `x` and of `y`, both embedded, with no cancellation."""

        def part(span: slice) -> Array:
            if features_at_once == 1:
                k = span.start
                return self.contribution(x[:, k][:, None], y[:, k][None, :], self.scale_of(k), xp)
            rows, columns = x[:, span][:, None, :], y[:, span][None, :, :]
            return xp.sum(self.contribution(rows, columns, self.scale_of(span), xp), axis=-1)

        return fold_pairwise(operator.add, map(part, spans(x.shape[1], features_at_once)))

    def scale_of(self, features: Array) -> Array:
        return self.scale if self.is_isotropic else self.scale[features]


class SquaredDistance(Statistic):
    scale_power = 2

    def contribution(self, x: Array, y: Array, scale: Array, xp: Namespace) -> Array:
        difference = (x - y) * scale  # subtract first: scaling would round away close pairs
        return difference * difference


class Manhattan(Statistic):
    def contribution(self, x: Array, y: Array, scale: Array, xp: Namespace) -> Array:
        return xp.abs(x - y) * scale


class ChiSquared(Statistic):
    needs_nonnegative_data = True

    def contribution(self, x: Array, y: Array, scale: Array, xp: Namespace) -> Array:
        difference, total = x - y, x + y
        return difference * (difference / xp.where(total == 0, xp.ones_like(total), total))


class Dot(Statistic):
    is_distance = False

    def contribution(self, x: Array, y: Array, scale: Array, xp: Namespace) -> Array:
        return x * y

    def between(self, x: Array, y: Array, xp: Namespace, features_at_once: int = 1) -> Array:
        step = longest_sum(x.dtype == xp.float32)
        parts = (matmul(x[:, span], y[:, span].T, xp) for span in spans(x.shape[1], step))
        return fold_pairwise(operator.add, parts)


def longest_sum(is_float32: bool) -> int:
    """How many terms a dot product may add one by one, and keep the promise whatever they are."""
    return 160 if is_float32 else 448
