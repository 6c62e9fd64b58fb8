"""A kernel's slopes as one graph: in its statistics, and in the parameters of its profiles."""

import functools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gramian._core.derivative import BESIDE_ZERO, Dual, pushed, times
from gramian._core.expression import Results, Unrecordable, record
from gramian._core.formula import Term, plain_derivative, plain_log_profile, plain_profile
from gramian._core.functions import ONE
from gramian._core.gradients import Wanted, with_leaves
from gramian._engines.host.compiled.gradients.chain import rates_of
from gramian._engines.host.compiled.obstacle import Obstacle
from gramian._engines.host.compiled.operations import lowered
from gramian._engines.host.compiled.recipe import Recipe

_SMALLEST_DIVISOR = 1e-10


class Channel(NamedTuple):
    """A slope in a statistic, which is summed against the statistic's own slope in each feature.

    Terms share one, unless a term needs those sums for its period or its scale in each feature.
    """

    source: int
    term: int | None = None
    stretches: bool = False
    turns: bool = False


class Total(NamedTuple):
    """A slope that is only added up: in a leaf that profiles read, or the log of a term's scale."""

    kind: str
    place: int


class Slopes:
    """`recording` gives the slope of the kernel, or of its log: for `channels`, then `totals`."""

    def __init__(self, recipe: Recipe, wanted: Wanted, logarithm: bool) -> None:
        self._recipe, self._wanted, self._logarithm = recipe, wanted, logarithm
        self._kernel, self._dtype = recipe.formula.kernel, recipe.ingredients[0].dtype
        leaves = self._kernel._leaves()
        self._leaves = [Dual(np.float64(leaves[p]), {Total("leaf", p): ONE}) for p in wanted.leaves]
        self.rates = [rates_of(self._kernel, place) for place in wanted.leaves]
        self.channels: list[Channel] = []
        self.totals: list[Total] = []
        distances = recipe.structure.profile.distances
        try:
            with np.errstate(all="ignore"):
                recording = record(self.at, len(distances), self._dtype)
            self.recording = lowered(recording, distances, self._dtype)
        except Unrecordable as reason:
            raise Obstacle(f"the profile's derivative {reason}") from None

    def at(self, tiles: Sequence[Any]) -> Results:
        terms = [
            self._term(index, term, self._statistic(index, tiles))
            for index, term in enumerate(self._recipe.formula.terms)
        ]

        def combined(*inputs: Any) -> Any:
            kernel = self._moved(inputs[len(terms) :])
            combine = kernel._combine_logs if self._logarithm else kernel._combine
            return combine(iter(inputs), np)

        slopes = pushed(combined, [*terms, *self._leaves], self._dtype).slopes
        self.channels = [way for way in slopes if isinstance(way, Channel)]
        self.totals = [way for way in slopes if isinstance(way, Total)]
        return Results(slopes[way] for way in (*self.channels, *self.totals))

    def _moved(self, leaves: Sequence[Any]) -> Any:
        return with_leaves(self._kernel, dict(zip(self._wanted.leaves, leaves, strict=True)))

    def _statistic(self, index: int, tiles: Sequence[Any]) -> Dual:
        """As one term sees it."""
        formula = self._recipe.formula
        source, ratio = formula._sources[index], formula._ratios[index]
        statistic, value = formula.statistics[source], tiles[source]
        if statistic.is_distance:
            value = value * self._recipe.ingredients[source].gain
        ratio = ONE if ratio is None else np.float64(ratio)
        value = times(value, ratio)
        scales, turns = (any(np.any(r[index][part]) for r in self.rates) for part in (0, 1))
        slopes: dict[Hashable, Any] = {}
        if scales and statistic.is_isotropic and statistic.scale_power:
            slopes[Total("scale", index)], scales = value * statistic.scale_power, False
        if scales or turns:
            slopes[Channel(source, index, scales, turns)] = ratio
        elif self._wanted.x or self._wanted.y:
            slopes[Channel(source)] = ratio
        return Dual(value, slopes)

    def _term(self, index: int, term: Term, statistic: Dual) -> Dual:
        def evaluate(value: Any, *leaves: Any) -> Any:
            moved = self._moved(leaves)._terms()[index]
            return (plain_log_profile if self._logarithm else plain_profile)(moved, value, np)

        push = functools.partial(pushed, evaluate, dtype=self._dtype)
        if not term._has_derivative:
            return push([statistic, *self._leaves])
        r2, still = statistic.value, [Dual(leaf.value, {}) for leaf in self._leaves]
        value, slopes = push([Dual(r2, {"r2": ONE}), *still])
        slope = plain_derivative(term, r2, np)
        if self._logarithm:  # from the log profile, where values underflow
            profile = plain_profile(term, r2, np)
            near = (r2 == 0) | (profile > _SMALLEST_DIVISOR)
            slope = np.where(near, slope / profile, slopes.get("r2", 0.0))
        beside = Dual(np.where(r2 == 0, BESIDE_ZERO, r2), {})
        by_statistic = {way: times(rate, slope) for way, rate in statistic.slopes.items()}
        return Dual(value, {**by_statistic, **push([beside, *self._leaves]).slopes})
