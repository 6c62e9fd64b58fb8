"""The gradients of a product, as products with the kernel's derivatives."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gramian._core.job import Job
from gramian._core.slots import Gradients, Slots
from gramian._engines.drivers.approximating.rows import Sums
from gramian._engines.drivers.approximating.stationary import Stationary
from gramian._engines.drivers.approximating.summation import kernel_of
from gramian._engines.host.compiled.gradients.slopes import Slopes
from gramian._engines.host.compiled.recipe import recipe_for
from gramian._engines.interface import Obstacle, Route


class Backward:
    """Any method raises `Obstacle` if one of its products should be exact."""

    def __init__(self, job: Job, cotangent: np.ndarray, wanted: Slots) -> None:
        self._job = job = job.in_float64().with_options(skipping="never")  # as in an exact gradient
        self._cotangent, self._wanted, self._kernel = cotangent, wanted, kernel_of(job)
        self._metric, self._recipe = self._kernel.metric, recipe_for(job, self._kernel.target)

    def gradients(self, route: Route) -> Gradients:
        job, wanted, cotangent = self._job, self._wanted, self._cotangent
        assert job.operand is not None
        leaves = tuple(slot for slot in wanted if isinstance(slot, int))
        found = self._by_leaves(leaves) if leaves else {}
        if "x" in wanted and job.symmetric:
            both = dataclasses.replace(job, operand=np.hstack([job.operand, cotangent]))
            found["x"] = self._by_rows(both, np.hstack([cotangent, job.operand]))
        elif "x" in wanted:
            found["x"] = self._by_rows(job, cotangent)
        if "y" in wanted:
            found["y"] = self._by_rows(job.transposed(cotangent), job.operand)
        if "operand" in wanted:
            found["operand"] = route.run(job.transposed(cotangent))
        return found

    def _by_rows(self, job: Job, cotangent: np.ndarray) -> np.ndarray:
        slopes, metric, gradient = Slopes(self._recipe, ("x",)), self._metric, np.zeros(job.x.shape)

        def slope(axis: int, gaps: Sequence[Any]) -> Any:
            pairs = zip(slopes.channels, self._at(slopes, gaps), strict=False)
            terms = (rate * metric.slope(c.source, axis, gaps[axis]) for c, rate in pairs)
            return functools.reduce(operator.add, terms)

        for axis, feature in enumerate(metric.axes):
            function = functools.partial(slope, axis)
            gradient[:, feature] = self._contracted(job, cotangent, function, odd=axis)
        return gradient

    def _by_leaves(self, leaves: Slots) -> Gradients:
        slopes = Slopes(self._recipe, leaves)
        metric, channels = self._metric, slopes.channels

        def total(function: Callable[[Sequence[Any]], Any], is_isotropic: bool = False) -> float:
            rows = self._contracted(self._job, self._cotangent, function, None, is_isotropic)
            return float(rows.sum())

        def slope(index: int, gaps: Sequence[Any]) -> Any:
            return self._at(slopes, gaps)[index]

        def stretch(index: int, axis: int, gaps: Sequence[Any]) -> Any:
            rate = metric.slope(channels[index].source, axis, gaps[axis]) * gaps[axis]
            return slope(index, gaps) * rate * (1 / metric.scales[channels[index].source, axis])

        places = range(len(channels), len(channels) + len(slopes.totals))
        totals = [total(functools.partial(slope, index), metric.is_isotropic) for index in places]
        by_scales = {
            term: [total(functools.partial(stretch, index, axis)) for axis in metric.places[source]]
            for index, (source, term, *_) in enumerate(channels)
        }
        return slopes.by_leaves(np.array(totals), by_scales, {})

    def _at(self, slopes: Slopes, gaps: Sequence[Any]) -> Sequence[Any]:
        pairs = zip(self._metric.statistics(gaps), self._recipe.ingredients, strict=True)
        return slopes.at([statistic / part.gain for statistic, part in pairs])

    def _contracted(
        self,
        job: Job,
        cotangent: np.ndarray,
        function: Callable[[Sequence[Any]], Any],
        odd: int | None,
        is_isotropic: bool = False,
    ) -> np.ndarray:
        """For each row, the cotangent's dot product with that row of the function's product."""
        kernel = Stationary(
            self._metric, self._kernel.target, function, odd, is_isotropic, is_derivative=True
        )
        sums, doubtful = Sums(job, kernel).approximate(lambda _: None)
        if doubtful.any():
            raise Obstacle("the skipped diagonal outweighs the rest")
        return np.einsum("ij,ij->i", sums, cotangent)
