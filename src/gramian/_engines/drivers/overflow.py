"""Keeps distances within the range of the dtype, where overflow or underflow would show.

float32 gives way to float64, or a length is squared in a unit that suits the points. Where neither
helps, the job is refused; or if it is traced, its far points spoil their results.
"""

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from gramian._arrays.libraries import FLOAT32, Array, frozen, is_tracer, known
from gramian._arrays.magnitudes import about_largest, largest_of, smallest_and_largest
from gramian._arrays.moving import is_in_host_memory
from gramian._arrays.placement import Workspace
from gramian._core import cap
from gramian._core.formula import Formula, Term, is_built_in, reads_columns
from gramian._core.job import Job
from gramian._core.statistics import Statistic
from gramian._engines.drivers import widening
from gramian._engines.interface import Prepared, Refusal, Route

_SMALL = 1e-4  # beside a larger coordinate, a sum does not need the gaps whose squares underflow


def prepare(job: Job, rest: Route) -> Prepared | Refusal:
    terms = job.kernel._terms()
    if job.dtype == FLOAT32 and any(term._is_steep for term in terms):
        return widening.widened(job, rest, "the kernel tells apart gaps whose squares underflow")
    has_tail = any(map(_may_have_tail, terms))
    if not (has_tail or (_sees_far(job) and not is_tracer(job.lead))):  # XLA checks traced ones
        return Refusal()
    statistics = [s for term in terms for s in (term._statistic(), *term._sums) if s.grows_with_gap]
    if not statistics:
        return Refusal()
    return rest.prepare_unless(job, _Guard(job, rest, statistics, has_tail).mended)


def _sees_far(job: Job) -> bool:
    """Logs and ranks tell far points apart under any kernel."""
    return job.reduces_rows and not job.row_reduction.underflows


def _may_have_tail(term: Term) -> bool:
    return term._has_long_tail or term._reads_columns or not is_built_in(term)


class _Guard:
    def __init__(self, job: Job, rest: Route, statistics: list[Statistic], has_tail: bool) -> None:
        self._rest, self._space = rest, Workspace(job.lead, job.dtype)
        terms, limits = job.kernel._terms(), np.finfo(job.dtype)
        self._is_length = len(terms) == 1 and terms[0]._is_length
        # A distance that overflows is infinite, which misleads nobody.
        self._may_level_off = has_tail and not terms[0]._is_distance
        most = float(limits.max) / 1024 / job.features  # for each feature
        # Between these a gap has a safe square, since it is at least a coordinate's last digit.
        self._least, self._most = math.sqrt(limits.tiny) / float(limits.epsneg), math.sqrt(most) / 2
        reaches = (
            most ** (1 / (s.scale_power or 1)) / 2 / (largest_of(s.scale, job.dtype) + 1e-300)
            for s in statistics
        )
        self._farthest = self._folded(min, reaches)  # before a scaled distance meets the cap

    def mended(self, job: Job) -> Prepared | None:
        least, most = self._sizes(job)
        is_read = type(least) is type(most) is type(self._farthest) is float
        if is_read and self._least <= least and most <= min(self._most, self._farthest):
            return None
        if not (is_read or self._space.library == "jax"):
            return None  # PyTorch's `vmap` hides values only until it hands each slice on
        # A unit may not help on the host, whose engines may square a gap before they scale it.
        widens = is_read and job.dtype == FLOAT32 and is_in_host_memory(job.lead)
        mended, farthest = job, self._farthest
        if self._is_length and not widens and _takes_unit(job):
            unit = self._unit(least, most)
            mended = replace(job, kernel=job.kernel._in_units(unit), kernel_cache=None)
            farthest = farthest * unit
        is_far = known(most > farthest)
        if widens or (is_far and job.dtype == FLOAT32):
            return widening.widened(job, self._rest, "float32 cannot square these distances")
        if is_far is not False and self._may_level_off:
            mended = self._without_far_points(mended, farthest, is_far)
        if is_far and self._cap_decides(mended):
            raise _too_far(job, farthest)
        return None if mended is job else self._rest.prepare_instead(mended)

    def _sizes(self, job: Job) -> tuple[Any, Any]:
        """Of the smallest coordinate that matters, and of the largest."""
        caches = job.x_cache, job.y_cache
        if not (self._is_length and (job.reduction.ranks or job.reduction.stores_matrix)):
            most = self._folded(max, map(about_largest, job.sides, caches))
            if not self._is_length or (type(most) is float and _SMALL < most <= self._most):
                return math.inf, most
        smallest, largest = zip(*map(smallest_and_largest, job.sides, caches), strict=True)
        return self._folded(min, smallest), self._folded(max, largest)

    def _unit(self, least: Any, most: Any) -> Any:
        """1 if that will do, or else the middle of the powers of two that do.

        If there are none, it mends one end of the range only as far as the other allows.
        """
        xp = np if type(least) is float else self._space.xp
        low = xp.ceil(xp.log2(most) - math.log2(self._most))
        high = xp.floor(xp.log2(least) - math.log2(self._least))
        power = xp.clip(xp.zeros_like(low), xp.minimum(low, high), xp.maximum(low, high))
        power = xp.where((low < high) & (power != 0), xp.floor((low + high) / 2), power)
        furthest = np.finfo(self._space.dtype).maxexp - 16
        unit = 2.0 ** xp.clip(power, -furthest, furthest)
        return float(unit) if xp is np else unit

    def _without_far_points(self, job: Job, farthest: Any, is_far: bool | None) -> Job:
        space, shows = self._space, self._shows_cap(job)
        if known(shows) is False:
            return job
        if is_far:
            raise _too_far(job, farthest)
        sides = map(space.array, job.sides)
        x, *y = (
            side + space.xp.where(shows & (abs(side) > farthest), math.nan, 0) for side in sides
        )
        return job.with_points(x, y[0] if y else x)

    @np.errstate(all="ignore")
    def _shows_cap(self, job: Job) -> Any:
        if reads_columns(job.kernel):  # which cannot be tried at the cap, so other terms must fade
            others = (term for term in job.kernel._terms() if term._statistic().grows_with_gap)
            return any(_sees_far(job) or _may_have_tail(term) for term in others)
        space, formula = self._space, self._formula(job)
        tile = space.array(formula.ceiling(job.dtype) * np.array([[1, 1 / 4]]))
        values = formula.values([tile] * len(formula.statistics), space.xp)
        return abs(values[0, 0] - values[0, 1]) > cap.faded(tile, space.xp)

    @np.errstate(all="ignore")
    def _cap_decides(self, job: Job) -> bool | None:
        """Far points may lose to nearer ones, so this takes a run of its own."""
        space, formula = self._space, self._formula(job)
        if not cap.may_decide(job.reduction, formula):
            return False
        arrays = (a if a is None else frozen(a) for a in (job.x, job.y, job.operand))
        trial = replace(job.on(*arrays), kernel=job.kernel._map(frozen), finish=False)
        peaks = space.array(self._rest.run(trial)[0])
        operand = None if job.operand is None else space.array(trial.operand)
        return known(space.xp.any(cap.decided(job.reduction, formula, peaks, operand, space.xp)))

    def _formula(self, job: Job) -> Formula:
        return Formula(job.kernel._map(frozen)._map(self._space.parameter))

    def _folded(self, choose: Callable[..., Any], numbers: Iterable[Any]) -> Array:
        """`min` or `max` of numbers, of which some may be traced."""
        numbers, space = list(numbers), self._space
        if all(type(number) is float for number in numbers):
            return choose(numbers)
        merge = space.xp.minimum if choose is min else space.xp.maximum
        with np.errstate(over="ignore"):
            return functools.reduce(merge, map(space.array, numbers))


def _too_far(job: Job, farthest: float) -> ValueError:
    return ValueError(
        f"{job.kernel!r} cannot square distances between coordinates beyond "
        f"{farthest:.1g} in {job.dtype}; drop any fill values, or rescale the points"
    )


def _takes_unit(job: Job) -> bool:
    """Not if it has one; nor if its scores will be merged with those of other blocks."""
    return not job.kernel._terms()[0]._leaves() and (job.finish or not job.reduction.ranks)
