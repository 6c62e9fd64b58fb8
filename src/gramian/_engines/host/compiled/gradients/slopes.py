"""A kernel's slopes as one graph: in its statistics, and in the parameters of its profiles."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gramian._core.derivative import Dual, pushed, times
from gramian._core.expression import Results, Unrecordable, record
from gramian._core.formula import DERIVATIVE, LOG, PROFILE, Rule, Term, evaluated
from gramian._core.functions import ONE
from gramian._core.profiles import log_slope, smooth
from gramian._core.reductions import LogSumExp
from gramian._core.slots import Gradients, Slots, with_leaves
from gramian._engines.host.compiled.gradients.chain import rates_of
from gramian._engines.host.compiled.operations import lowered
from gramian._engines.host.compiled.recipe import Recipe
from gramian._engines.interface import Obstacle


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

    def __init__(self, recipe: Recipe, wanted: Slots) -> None:
        self._recipe, self._in_points = recipe, "x" in wanted or "y" in wanted
        self._kernel, self._dtype = recipe.formula.kernel, recipe.ingredients[0].dtype
        self.logarithm = isinstance(recipe.structure.reduction, LogSumExp)
        self._through_logs = self.logarithm or recipe.formula.values_are_from_logs
        self._rates = {p: rates_of(self._kernel, p) for p in wanted if isinstance(p, int)}
        leaves = self._kernel._leaves()
        self._leaves = [Dual(np.float64(leaves[p]), {Total("leaf", p): ONE}) for p in self._rates]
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
        formula = self._recipe.formula
        terms = [self._statistic(index, tiles) for index in range(len(formula.terms))]
        for index, term in enumerate(formula.terms):
            if self._is_given(term):
                terms[index] = self._by_hook(index, term, terms[index])

        def rule(term: Term, hook: str, value: Any, xp: Any) -> Any:
            return value if self._is_given(term) else smooth(term, hook, value, xp)

        def view(*inputs: Any) -> Any:
            each = formula.term_by_term(self._moved(inputs[len(terms) :]), rule)
            return (each.logs if self.logarithm else each.values)(inputs[: len(terms)], np)

        slopes = pushed(view, [*terms, *self._leaves], self._dtype).slopes
        self.channels = [way for way in slopes if isinstance(way, Channel)]
        self.totals = [way for way in slopes if isinstance(way, Total)]
        return Results(slopes[way] for way in (*self.channels, *self.totals))

    def by_leaves(
        self, totals: np.ndarray, by_scales: Mapping[Any, Any], by_periods: Mapping[Any, Any]
    ) -> Gradients:
        """From the sums of `totals`, and the gradients in some terms' scales and periods."""
        found, gradients = dict(zip(self.totals, totals, strict=True)), Gradients()
        by_scales = {**by_scales} | {
            term: total / self._kernel._terms()[term]._statistic().scale
            for (kind, term), total in found.items()
            if kind == "scale"
        }
        for (place, rates), leaf in zip(self._rates.items(), self._leaves, strict=True):
            shape = np.shape(leaf.value)
            gradients[place] = np.full(shape, found.get(Total("leaf", place), 0.0))
            for part, by_terms in enumerate((by_scales, by_periods)):
                for term, known in by_terms.items():
                    if np.any(rate := rates[term][part]):
                        gradients[place] += np.sum(rate * np.reshape(known, (-1, *shape)), axis=0)
        return gradients

    def _moved(self, leaves: Sequence[Any]) -> Any:
        return with_leaves(self._kernel, dict(zip(self._rates, leaves, strict=True)))

    def _statistic(self, index: int, tiles: Sequence[Any]) -> Dual:
        """As one term sees it."""
        formula = self._recipe.formula
        source, ratio = formula._sources[index], formula._ratios[index]
        statistic, value = formula.statistics[source], tiles[source]
        if statistic.is_distance:
            value = value * self._recipe.ingredients[source].gain
        ratio = ONE if ratio is None else np.float64(ratio)
        value = times(value, ratio)
        scales, turns = (
            any(np.any(r[index][part]) for r in self._rates.values()) for part in (0, 1)
        )
        slopes: dict[Hashable, Any] = {}
        if scales and statistic.is_isotropic and statistic.scale_power:
            slopes[Total("scale", index)], scales = value * statistic.scale_power, False
        if scales or turns:
            slopes[Channel(source, index, scales, turns)] = ratio
        elif self._in_points:
            slopes[Channel(source)] = ratio
        return Dual(value, slopes)

    def _is_given(self, term: Term) -> bool:
        """Whether a term's hooks give the slope of what is differentiated."""
        return term._has_derivative and (term._has_log or not self._through_logs)

    def _by_hook(self, index: int, term: Term, statistic: Dual) -> Dual:
        hook, r2 = LOG if self._through_logs else PROFILE, statistic.value

        def push(rule: Rule, r2: Dual) -> Dual:
            def profile(value: Any, *leaves: Any) -> Any:
                return rule(self._moved(leaves)._terms()[index], hook, value, np)

            return pushed(profile, [r2, *self._leaves], self._dtype)

        value, slopes = push(evaluated, Dual(r2, {"r2": ONE}))
        if self._through_logs:
            profile = evaluated(term, PROFILE, r2, np)
            slope = log_slope(term, r2, np, profile, lambda far: slopes.get("r2", 0.0))
        else:
            slope = evaluated(term, DERIVATIVE, r2, np)
        by_leaves = push(smooth, Dual(r2, {})).slopes if slopes.keys() - {"r2"} else {}
        by_statistic = {way: times(rate, slope) for way, rate in statistic.slopes.items()}
        return Dual(value, {**by_statistic, **by_leaves})
