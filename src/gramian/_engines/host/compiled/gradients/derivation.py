"""What a kernel's gradients come to in compiled code, before any points are seen."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gramian._core.gradients import Wanted
from gramian._core.reductions import LogSumExp
from gramian._engines.host.compiled.gradients import chain
from gramian._engines.host.compiled.gradients.loops import Backward, Summed
from gramian._engines.host.compiled.gradients.pulls import pull_of
from gramian._engines.host.compiled.gradients.slopes import Slopes, Total
from gramian._engines.host.compiled.recipe import Recipe


class Derivation:
    """`statistics`, `stages` and `pulls` have one entry for each channel of the slopes."""

    def __init__(self, recipe: Recipe, wanted: Wanted) -> None:
        reduction, dtype = recipe.structure.reduction, recipe.ingredients[0].dtype
        self.wanted, self._kernel = wanted, recipe.formula.kernel
        self.slopes = slopes = Slopes(recipe, wanted, isinstance(reduction, LogSumExp))
        ingredients = [recipe.ingredients[channel.source] for channel in slopes.channels]
        self.statistics = [ingredient.statistic for ingredient in ingredients]
        self.stages = [chain.stages_of(statistic.embedding) for statistic in self.statistics]
        self.pulls = [pull_of(part.statistic, part.features, dtype) for part in ingredients]
        self.constants = np.array([slopes.recording.constants], dtype)
        by_operand = None
        if wanted.operand and isinstance(reduction, LogSumExp):
            plain = getattr(reduction, "weighted", True) and not reduction.logarithmic
            by_operand = "weights" if plain else "logs"
        self.reducer = Backward(
            slopes.recording.graph,
            self.constants.size,
            tuple(
                Summed(pull.recording, wanted.x or c.turns, wanted.y or c.turns, c.stretches)
                for pull, c in zip(self.pulls, slopes.channels, strict=True)
            ),
            reduction.stores_matrix,
            isinstance(reduction, LogSumExp),
            by_operand,
            widths=tuple(ingredient.features for ingredient in ingredients),
        )
        self.frame = self.reducer.frame

    def by_leaves(
        self, totals: np.ndarray, by_scales: Mapping[Any, Any], by_periods: Mapping[Any, Any]
    ) -> list[Any]:
        """The wanted leaves' gradients, from the loops' totals and those of each term."""
        found, leaves = dict(zip(self.slopes.totals, totals, strict=True)), self._kernel._leaves()
        by_scales = {**by_scales} | {
            term: total / self._kernel._terms()[term]._statistic().scale
            for (kind, term), total in found.items()
            if kind == "scale"
        }
        gradients = []
        for place, rates in zip(self.wanted.leaves, self.slopes.rates, strict=True):
            shape = np.shape(leaves[place])
            gradient = np.full(shape, found.get(Total("leaf", place), 0.0))
            for part, by_terms in enumerate((by_scales, by_periods)):
                for term, known in by_terms.items():
                    gradient += chain.by_leaf(rates[term][part], known, shape)
            gradients.append(gradient)
        return gradients
