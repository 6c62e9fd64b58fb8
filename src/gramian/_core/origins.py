"""An origin for integer points that float64 would round, such as times in nanoseconds."""

import functools
import math
from collections.abc import Sequence
from types import NoneType
from typing import NamedTuple

import numpy as np

from gramian._arrays import integers
from gramian._arrays.inputs import leading_array
from gramian._arrays.libraries import FLOAT64, Array, frozen, is_sparse, known
from gramian._arrays.magnitudes import largest_of
from gramian._arrays.placement import Workspace, replicated
from gramian._core.accuracy import TOLERANCE
from gramian._core.embeddings import Circle
from gramian._core.formula import Expression
from gramian._core.stack import by_member
from gramian._core.statistics import Dot, Manhattan, SquaredDistance


class _Exact(NamedTuple):
    """Points as the sum of two arrays of shape (members, rows, features), with nothing rounded."""

    high: Array
    low: Array | None

    @classmethod
    def of(cls, points: Array, space: Workspace, members: int) -> "_Exact":
        high, low = (
            None if part is None else by_member(space.array(part), members, space.xp)
            for part in integers.split(points)
        )
        return cls(high, low)

    def less(self, origin: Array) -> tuple[Array, Array]:
        """The offsets from a multiple of `ORIGIN_STEP`, and how far integers were rounded."""
        high = self.high - origin
        if self.low is None:
            return high, 0 * frozen(high)
        offsets = high + self.low
        return offsets, abs((offsets - high) - self.low)


class Digits:
    """What a kernel needs of each feature's digits. Use it in the scope of a float64 `space`."""

    def __init__(self, kernel: Expression | None, features: int, space: Workspace) -> None:
        self._kernel, self._space = kernel, space
        self.movable = np.ones(features, bool)  # only its differences count
        self.allowed = np.full(features, math.inf)  # how far it may be rounded
        for use in () if kernel is None else kernel._map(frozen)._uses():
            statistic, seen = use.term._statistic(), list(use.features(features))
            is_gap = type(statistic) in (SquaredDistance, Manhattan)
            if not (is_gap and type(statistic.embedding) in (NoneType, Circle)):
                self.movable[seen] &= use.term._is_constant
            if type(statistic) is not Dot:  # whose promise is relative to the norms
                is_plain = is_gap and statistic.embedding is None
                scale = largest_of(statistic.scale, FLOAT64) if is_plain else None
                most = TOLERANCE[FLOAT64] / scale / use.exponent if type(scale) is float else 0
                self.allowed[seen] = np.minimum(self.allowed[seen], most)

    def origin(self, sides: Sequence[Array], members: int = 1) -> Array:
        """For each member: the middle of the integers, in the features where that gains digits."""
        if not self.movable.any() or any(map(is_sparse, sides)):
            return 0.0
        space, xp = self._space, self._space.xp
        wide = [_Exact.of(s, space, members) for s in sides if integers.may_outgrow(s, FLOAT64)]

        def largest(arrays: list[Array]) -> Array:
            each = (replicated(xp.max(array, axis=1, keepdims=True)) for array in arrays)
            return functools.reduce(xp.maximum, each)

        low, high = -largest([-side.high for side in wide]), largest([side.high for side in wide])
        middle = xp.round((low + high) / (2 * integers.ORIGIN_STEP)) * integers.ORIGIN_STEP
        gains = (largest([side.less(0.0)[1] for side in wide]) > 0) | (high - low < abs(middle))
        return xp.where(gains, middle * space.array(self.movable[None, None]), 0.0)

    def offsets(self, points: Array, origin: Array, members: int = 1) -> Array:
        """Refuses points that lose digits even so. Where they are traced, those become NaN."""
        space, xp = self._space, self._space.xp
        if is_sparse(points):  # whose origin is 0
            errors = _Exact.of(points.data[:, None], space, 1).less(0.0)[1]
            self._refuse_if(known((errors.ravel() > self.allowed[points.indices]).any()))
            return points
        offsets, errors = _Exact.of(points, space, members).less(origin)
        is_lost = errors > space.array(self.allowed[None, None, : points.shape[1]])
        self._refuse_if(verdict := known(xp.any(is_lost)))
        offsets = offsets if verdict is False else xp.where(is_lost, math.nan, offsets)
        return xp.reshape(offsets, points.shape)

    def _refuse_if(self, is_lost: bool | None) -> None:
        if is_lost:
            raise ValueError(
                f"the points have integers beyond 2⁵³, and no origin lets float64 hold the digits "
                f"that {self._kernel!r} tells apart; {integers.REMEDY}"
            )


def origin_for(kernel: Expression, points: Array) -> Array | None:
    """For a method that keeps its points in float64; None if that holds them as they are."""
    if not integers.outgrows(points, FLOAT64):
        return None
    space = Workspace(leading_array([points]), FLOAT64)
    with space.scope():
        return Digits(kernel, points.shape[1], space).origin([points])


def less_origin(kernel: Expression | None, points: Array, origin: Array | None) -> Array:
    """Those points or new ones, as that method is to keep them. With no kernel none is refused."""
    if origin is None and not integers.outgrows(points, FLOAT64):
        return points
    space = Workspace(leading_array([points, origin]), FLOAT64)
    with space.scope():
        origin = space.parameter(0.0 if origin is None else origin)
        return Digits(kernel, points.shape[1], space).offsets(points, origin)
