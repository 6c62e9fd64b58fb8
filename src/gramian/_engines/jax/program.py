"""The compiled program: the fastest forward pass, and a derivative rule in O(n + m) memory."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from gramian._arrays.libraries import FLOAT64, Array, keeping_float64
from gramian._core.reductions import Dense, Paired, Product, RowReduction, TopK
from gramian._engines.jax import fusion, loops, nearest, transposes
from gramian._engines.jax.blocks import varying, varying_axes
from gramian._engines.jax.calculus import moving_leaves, tangent_at, tangent_of, with_leaves
from gramian._engines.jax.expansion import centre
from gramian._engines.jax.layout import Layout
from gramian._engines.jax.pullback import Pullback
from gramian._engines.jax.tiles import Problem


@functools.partial(jax.jit, static_argnames=("layout", "finish"))
def compute(layout: Layout, problem: Problem, finish: bool) -> Any:
    reduction, axes = layout.reduction, varying_axes(problem)
    problem = jax.tree.map(lambda leaf: varying(leaf, axes), problem)  # as loops will carry them
    origin = functools.partial(centre, problem.y, problem.extent.columns)
    problem = problem._replace(formula=problem.formula.about(origin))
    if isinstance(reduction, Paired):
        return loops.paired(layout, problem)
    result = (nearest.largest if isinstance(reduction, TopK) else evaluate)(layout, problem)
    if finish and isinstance(reduction, RowReduction):
        return reduction.finish(result, problem.formula.with_derivative_rules(), jnp)
    return result


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def evaluate(layout: Layout, problem: Problem) -> Any:
    """The dense matrix, or the partial result of a product or log-sum-exp."""
    tiled = loops.dense if isinstance(layout.reduction, Dense) else loops.reduced
    return _where_fused(layout, fusion.run, tiled, problem)


def _where_fused(layout: Layout, fused: Any, tiled: Any, operands: Any) -> Any:
    """A tracer does not tell its device, so a caller's jit may yet compile this for the CPU."""
    fused, tiled = functools.partial(fused, layout), functools.partial(tiled, layout)
    if layout.fused is None:
        return tiled(operands)
    if layout.fused.device.platform == "gpu":
        return jax.lax.platform_dependent(operands, cuda=fused, default=tiled)
    return fused(operands)


def _rule(layout: Layout, primals: Any, tangents: Any) -> tuple[Any, Any]:
    (problem,), (moves,) = primals, tangents
    with keeping_float64("jax", problem.x.dtype):
        result = evaluate(layout, problem)
        if isinstance(layout.reduction, Dense):
            return result, _tangent(layout, problem, moves, result, None)
        if isinstance(layout.reduction, Product):
            return result, (_tangent(layout, problem, moves, result[0], None),)
        peak, total = result
        return result, (jnp.zeros_like(peak), _tangent(layout, problem, moves, total, peak))


def _tiled(layout: Layout, peak: Array | None, problem: Problem) -> Array:
    if isinstance(layout.reduction, Dense):
        return loops.dense_in_strips(layout, problem)
    if isinstance(layout.reduction, Product):
        return loops.product(layout, problem)
    return loops.total_below(peak, layout, problem)


def _tangent(
    layout: Layout, problem: Problem, moves: Problem, value: Array, peak: Array | None
) -> Array:
    """Tiles give the tangent. Reverse mode transposes it, by fused passes where it can."""
    (places, tangents), dtype = moving_leaves(moves), value.dtype
    fixed, structure = jax.tree.flatten((value, peak, problem))
    fuses = layout.fused is not None and Pullback(layout, problem, places).fuses

    def forward(fixed: Any, tangents: Any) -> Array:
        _, peak, problem = jax.tree.unflatten(structure, fixed)
        with keeping_float64("jax", dtype):
            return tangent_at(functools.partial(_tiled, layout, peak), problem, places, tangents)

    def backward(fixed: Any, cotangent: Array) -> list[Array]:
        _, peak, problem = jax.tree.unflatten(structure, fixed)
        if fuses:
            return _fused_gradient(layout, places, (problem, cotangent))
        with keeping_float64("jax", dtype):
            return _tiled_gradient(layout, places, peak, (problem, cotangent))

    # JAX transposes after the caller's scope has closed, and would then narrow float64.
    if fuses or dtype == FLOAT64:
        return transposes.linear(forward, backward, fixed, tangents)
    return forward(fixed, tangents)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _fused_gradient(layout: Layout, places: tuple[int, ...], inputs: Any) -> list[Array]:
    return _where_fused(
        layout,
        lambda layout, inputs: Pullback(layout, inputs[0], places)(inputs[1]),
        lambda layout, inputs: _tiled_gradient(layout, places, None, inputs),
        inputs,
    )


def _tiled_gradient(layout: Layout, places: Any, peak: Array | None, inputs: Any) -> list[Array]:
    @jax.checkpoint
    def gradient(peak: Array | None, problem: Problem, cotangent: Array) -> list[Array]:
        values = [jax.tree.leaves(problem)[place] for place in places]
        moved = functools.partial(with_leaves, problem, places)
        return jax.vjp(lambda at: _tiled(layout, peak, moved(at)), values)[1](cotangent)[0]

    return gradient(peak, *inputs)


def _fused_gradient_rule(layout: Layout, places: Any, primals: Any, tangents: Any) -> Any:
    tiled = functools.partial(_tiled_gradient, layout, places, None)
    return _fused_gradient(layout, places, *primals), tangent_of(tiled, *primals, *tangents)


evaluate.defjvp(_rule, symbolic_zeros=True)
_fused_gradient.defjvp(_fused_gradient_rule, symbolic_zeros=True)
