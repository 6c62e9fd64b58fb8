"""Takes an origin off integer points that float64 would round, such as times in nanoseconds.

Where that cannot keep the digits that the kernel needs, the job is refused.
"""

import functools
import math
from dataclasses import replace
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from gramian._arrays import integers
from gramian._arrays.cache import Cache, remembered
from gramian._arrays.libraries import FLOAT64, Array, frozen, is_sparse, known
from gramian._arrays.magnitudes import largest_of
from gramian._arrays.placement import Workspace, replicated
from gramian._core.accuracy import TOLERANCE
from gramian._core.embeddings import Circle
from gramian._core.job import Job
from gramian._core.stack import by_member
from gramian._core.statistics import Dot, Manhattan, SquaredDistance
from gramian._engines.interface import Prepared, Refusal, Route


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


def prepare(job: Job, rest: Route) -> Prepared | Refusal:
    if not (integers.may_outgrow(job.x, FLOAT64) or integers.may_outgrow(job.y, FLOAT64)):
        return Refusal()

    def mended(job: Job) -> Prepared | None:
        if not any(integers.outgrows(points, FLOAT64) for points in job.sides):
            return None
        movable, allowed = _needs(job)
        if (allowed == math.inf).all():
            return None
        return rest.prepare_instead(_moved(job, movable, allowed))

    return rest.prepare_unless(job, mended)


def _needs(job: Job) -> tuple[np.ndarray, np.ndarray]:
    """For each feature: whether only its differences count, and how far it may be rounded."""
    width = max(job.x.shape[1], job.y.shape[1])
    movable, allowed = np.ones(width, bool), np.full(width, math.inf)
    for use in job.kernel._map(frozen)._uses():
        statistic, seen = use.term._statistic(), list(use.features(width))
        is_gap = type(statistic) in (SquaredDistance, Manhattan)
        if not (is_gap and type(statistic.embedding) in (NoneType, Circle)):
            movable[seen] &= use.term._is_constant
        if type(statistic) is not Dot:  # whose promise is relative to the norms
            scale = (
                largest_of(statistic.scale, FLOAT64) if is_gap and not statistic.embedding else None
            )
            most = TOLERANCE[FLOAT64] / scale / use.exponent if type(scale) is float else 0
            allowed[seen] = np.minimum(allowed[seen], most)
    return movable, allowed


def _moved(job: Job, movable: np.ndarray, allowed: np.ndarray) -> Job:
    if any(map(is_sparse, job.sides)):  # which an origin would fill
        for points in job.sides:
            entries = points.data if is_sparse(points) else points
            errors = _Exact.of(entries.reshape(-1, 1), Workspace(None, FLOAT64), 1).less(0.0)[1]
            _require_kept(bool((errors > allowed.min()).any()), job)
        return job
    space = Workspace(job.lead, FLOAT64)
    xp = space.xp

    def move() -> list[tuple[Array, Array, Cache]]:
        sides = [_Exact.of(points, space, job.members) for points in job.sides]
        origin = _origin(sides, movable, space) if movable.any() else 0.0
        moved = (side.less(origin) for side in sides)
        return [(*(xp.reshape(a, (-1, a.shape[2])) for a in both), {}) for both in moved]

    # A snapshot keeps its moved points, and with them whatever engines keep.
    cache = job.x_cache if job.symmetric and job.lead is None else None
    sides, caches = [], []
    for points, errors, own in remembered(cache, __name__, movable.tobytes(), move, variants=1):
        is_lost = errors > space.array(allowed[None, : points.shape[1]])
        _require_kept(verdict := known(xp.any(is_lost)), job)
        sides.append(points if verdict is False else xp.where(is_lost, math.nan, points))
        caches.append(None if cache is None else own)
    return replace(job, x=sides[0], y=sides[-1], x_cache=caches[0], y_cache=caches[-1])


def _origin(sides: list[_Exact], movable: np.ndarray, space: Workspace) -> Array:
    """For each member, the middle of the features that would be rounded as they stand."""
    xp = space.xp

    def over_sides(reduce: Any, merge: Any, arrays: list[Array]) -> Array:
        return functools.reduce(
            merge, (replicated(reduce(a, axis=1, keepdims=True)) for a in arrays)
        )

    highs = [side.high for side in sides if side.low is not None]
    errors = [side.less(0.0)[1] for side in sides if side.low is not None]
    ends = over_sides(xp.min, xp.minimum, highs) + over_sides(xp.max, xp.maximum, highs)
    middle = xp.round(ends / (2 * integers.ORIGIN_STEP)) * integers.ORIGIN_STEP
    is_rounded = over_sides(xp.max, xp.maximum, errors) > 0
    return xp.where(is_rounded, middle * space.array(movable[None, None]), 0.0)


def _require_kept(is_lost: bool | None, job: Job) -> None:
    if is_lost:
        raise ValueError(
            f"the points have integers beyond 2⁵³, and no origin lets float64 hold the digits "
            f"that {job.kernel!r} tells apart; {integers.REMEDY}"
        )
