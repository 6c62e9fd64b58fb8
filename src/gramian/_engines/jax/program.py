"""The compiled program: the fastest forward pass, and a derivative rule in O(n + m) memory."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gramian._arrays.libraries import FLOAT64, Array, keeping_float64
from gramian._core.reductions import Average, LogSumExp, Paired, Partial, Product, TopK
from gramian._engines.jax import fusion, loops, nearest, transposes
from gramian._engines.jax.blocks import varying, varying_axes
from gramian._engines.jax.calculus import moving_leaves, tangent_at, tangent_of, with_leaves
from gramian._engines.jax.expansion import centre
from gramian._engines.jax.layout import Layout
from gramian._engines.jax.pullback import Pullback
from gramian._engines.jax.tiles import Problem

_PROGRAMS: dict[type, Any] = {Paired: loops.paired, TopK: nearest.largest}
_SUMS: dict[type, Any] = {
    Product: lambda _, layout, problem: loops.product(layout, problem),
    LogSumExp: loops.total_below,
    Average: loops.total_below,
}


@functools.partial(jax.jit, static_argnames=("layout", "finish"))
def compute(layout: Layout, problem: Problem, finish: bool) -> Any:
    reduction, axes = layout.reduction, varying_axes(problem)
    problem = jax.tree.map(lambda leaf: varying(leaf, axes), problem)  # as loops will carry them
    origin = functools.partial(centre, problem.y, problem.extent.columns)
    problem = problem._replace(formula=problem.formula.about(origin))
    result = _PROGRAMS.get(type(reduction), evaluate)(layout, problem)
    if finish and not (reduction.stores_matrix or reduction.pairs_rows):
        return layout.row_reduction.finish(result, problem.formula.with_derivative_rules(), jnp)
    return result


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def evaluate(layout: Layout, problem: Problem) -> Any:
    """The dense matrix, or the partial result of a row reduction."""
    tiled = loops.dense if layout.reduction.stores_matrix else loops.reduced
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
        if layout.reduction.stores_matrix:
            return result, _tangent(layout, problem, moves, result, None)
        if type(layout.reduction) in _SUMS:  # any peak stays fixed, since no result depends on it
            *peak, total = result
            tangent = _tangent(layout, problem, moves, total, peak[0] if peak else None)
            return result, (*map(jnp.zeros_like, peak), tangent)
        tangent = _tangent(layout, problem, moves, _side_by_side(result), None)
        return result, _tangents_like(result, tangent)


def _tiled(layout: Layout, peak: Array | None, problem: Problem) -> Array:
    """What is differentiated, as one array."""
    if layout.reduction.stores_matrix:
        return loops.dense_in_strips(layout, problem)
    if type(layout.reduction) in _SUMS:
        return _SUMS[type(layout.reduction)](peak, layout, problem)
    return _side_by_side(loops.reduced(layout, problem, differentiated=True))


def _side_by_side(partial: Partial) -> Array:
    numbers = [part for part in partial if jnp.issubdtype(part.dtype, jnp.floating)]
    return jnp.concat([part.reshape(len(part), -1) for part in numbers], axis=1)


def _tangents_like(partial: Partial, joined: Array) -> Partial:
    tangents = []
    for part in partial:
        if jnp.issubdtype(part.dtype, jnp.floating):
            width = math.prod(part.shape[1:])
            tangent, joined = joined[:, :width].reshape(part.shape), joined[:, width:]
        else:
            tangent = np.zeros(part.shape, jax.dtypes.float0)
        tangents.append(tangent)
    return tuple(tangents)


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
