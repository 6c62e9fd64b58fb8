"""The backward pass of a product, put together from one fused pass for each side."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from gramian._arrays.libraries import Array, along_last_axis
from gramian._core.reductions import Product
from gramian._engines.jax import fused
from gramian._engines.jax.calculus import with_leaves
from gramian._engines.jax.formula import DeviceFormula
from gramian._engines.jax.fusion import job_of
from gramian._engines.jax.layout import Layout
from gramian._engines.jax.tiles import Problem


class Pullback:
    """The gradient of Σ cotangent ∘ (K @ V) in the leaves of the problem at `places`."""

    def __init__(self, layout: Layout, problem: Problem, places: Sequence[int]) -> None:
        self._layout, self._problem, self._places = layout, problem, places
        still = jax.tree.map(lambda _: False, problem)
        moving = with_leaves(still, places, [True] * len(places))
        statistics = moving.formula.statistics
        circles = any(leaf is True for leaf in jax.tree.leaves([s.embedding for s in statistics]))
        # The formula's leaves come first, so its places are also the problem's.
        self._parameters = [p for p in _read_by_profiles(problem.formula) if p in places]
        self._stretch = any(statistic.scale for statistic in statistics)
        self._operand, self._y = moving.operand, moving.y or circles
        self._x = moving.x or circles or self._stretch or bool(self._parameters)

    @property
    def fuses(self) -> bool:
        layout, problem = self._layout, self._problem
        if layout.fused is None or type(layout.reduction) is not Product:
            return False
        leaves = jax.tree.leaves(problem.formula)
        if any(jnp.ndim(leaves[place]) for place in self._parameters):
            return False
        job, device, formula = job_of(layout, problem), layout.fused.device, problem.formula
        swapped = job.transposed(jax.ShapeDtypeStruct((len(job.x), job.vectors), job.dtype))
        derivatives = functools.partial(self._derivatives, self._parameters)
        slopes = functools.partial(self._derivatives, [])
        return not (
            (self._x and fused.gradient_obstacle(job, device, formula, derivatives, self._stretch))
            or (self._y and fused.gradient_obstacle(swapped, device, formula, slopes, False))
            or (self._operand and fused.obstacle(swapped, device, formula))
        )

    @property
    def starts_early(self) -> bool:
        """With one column the cotangent only multiplies the rows' sums, which so need not wait."""
        operand: Any = self._problem.operand
        return self._x and operand.shape[1] == 1

    def early_sums(self) -> fused.RowGradients:
        return self._row_sums(jnp.ones_like(self._problem.x[:, :1]), product=True)

    def _row_sums(self, cotangent: Array, product: bool = False) -> fused.RowGradients:
        job, formula = job_of(self._layout, self._problem), self._problem.formula
        derivatives = functools.partial(self._derivatives, self._parameters)
        return fused.gradient_pass(job, formula, cotangent, derivatives, product, self._stretch)

    def __call__(self, cotangent: Array, early: fused.RowGradients | None) -> list[Array]:
        job, formula = job_of(self._layout, self._problem), self._problem.formula
        leaves = jax.tree.leaves(self._problem)
        inputs, pull_back = jax.vjp(self._inputs, [leaves[place] for place in self._places])
        gradient = jax.tree.map(jnp.zeros_like, inputs)
        scales = inputs["scales"]
        if self._x:
            if early is None:
                rows = self._row_sums(cotangent)
            else:
                rows = jax.vmap(lambda row, by: jax.tree.map(by[0].__mul__, row))(early, cotangent)
            gradient["x"] = _by_points(rows.pulls, scales)
            gradient["parameters"] = [jnp.sum(sums) for sums in rows.sums]
            if self._stretch:
                pairs = zip(rows.stretches, scales, strict=True)
                gradient["scales"] = [2 * jnp.sum(sums, axis=0) / scale for sums, scale in pairs]
        swapped = job.transposed(cotangent)
        if self._y:
            slopes = functools.partial(self._derivatives, [])
            columns = fused.gradient_pass(
                swapped, formula, job.operand, slopes, self._operand, False
            )
            gradient["y"] = _by_points(columns.pulls, scales)
            if self._operand:
                gradient["operand"] = columns.product
        elif self._operand:
            (gradient["operand"],) = fused.run(swapped, formula)
        return pull_back(gradient)[0]

    def _inputs(self, values: list[Array]) -> dict[str, Any]:
        """What the fused passes give gradients for, as a function of the moving leaves."""
        formula, x, y, operand, *_ = with_leaves(self._problem, self._places, values)
        return {
            "x": [statistic.embed(x, jnp) for statistic in formula.statistics],
            "y": [statistic.embed(y, jnp) for statistic in formula.statistics],
            "scales": [statistic.scale for statistic in formula.statistics],
            "parameters": [jax.tree.leaves(formula)[place] for place in self._parameters],
            "operand": operand,
        }

    def _derivatives(self, places: list[int], tiles: list[Array]) -> list[Array]:
        formula = self._problem.formula

        def value(tiles: list[Array], parameters: list[Array]) -> Array:
            return (
                with_leaves(formula, places, parameters).with_derivative_rules().values(tiles, jnp)
            )

        leaves = jax.tree.leaves(formula)
        slopes, others = jax.grad(value, (0, 1))(list(tiles), [leaves[place] for place in places])
        return slopes + others


def _by_points(pulls: list[Array], scales: list[Array]) -> list[Array]:
    pairs = zip(pulls, (along_last_axis(scale, 2) for scale in scales), strict=True)
    return [2 * (pull * scale) * scale for pull, scale in pairs]


def _read_by_profiles(formula: DeviceFormula) -> list[int]:
    """A lengthscale is a leaf too, but acts only through its scale and needs no sum of its own."""
    tiles = [jnp.float32(1)] * len(formula.statistics)
    jaxpr = jax.make_jaxpr(lambda traced: traced.values(tiles, jnp))(formula).jaxpr
    read = {id(v) for v in [*jaxpr.outvars, *(v for step in jaxpr.eqns for v in step.invars)]}
    return [place for place, variable in enumerate(jaxpr.invars) if id(variable) in read]
