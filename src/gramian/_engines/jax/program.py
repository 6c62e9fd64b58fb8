"""The compiled program: the fastest forward pass, and a derivative rule in O(n + m) memory."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from gramian._arrays import Array, keeping_float64
from gramian._engines.jax import fusion, loops, nearest, transposes
from gramian._engines.jax.blocks import varying, varying_axes
from gramian._engines.jax.calculus import moving_leaves, tangent_at, tangent_of, with_leaves
from gramian._engines.jax.layout import Layout
from gramian._engines.jax.tiles import Problem
from gramian._reductions import Dense, Paired, Partial, Product, RowReduction, TopK


@functools.partial(jax.jit, static_argnames=("layout", "finish"))
def compute(layout: Layout, problem: Problem, finish: bool) -> Any:
    reduction, axes = layout.reduction, varying_axes(problem)
    problem = jax.tree.map(lambda leaf: varying(leaf, axes), problem)  # as loops will carry them
    if isinstance(reduction, Paired):
        return loops.paired(layout, problem)
    result = (nearest.largest if isinstance(reduction, TopK) else evaluate)(layout, problem)
    if finish and isinstance(reduction, RowReduction):
        return reduction.finish(result, problem.formula.with_derivative_rules(), jnp)
    return result


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def evaluate(layout: Layout, problem: Problem) -> Any:
    """The dense matrix, or the partial result of a product or log-sum-exp."""
    if layout.fused is not None:
        return fusion.run(layout, problem)
    return (loops.dense if isinstance(layout.reduction, Dense) else loops.reduced)(layout, problem)


def _rule(layout: Layout, primals: Any, tangents: Any) -> tuple[Any, Any]:
    (problem,), (moves,) = primals, tangents
    # JAX may call this long after the scope of the original call has closed.
    with keeping_float64("jax", problem.x.dtype):
        result = evaluate(layout, problem)
        return result, _tangent(layout, problem, moves, result)


def _tangent(layout: Layout, problem: Problem, moves: Problem, result: Partial) -> Any:
    if isinstance(layout.reduction, Dense):
        return tangent_of(functools.partial(loops.dense_in_strips, layout), problem, moves)
    if isinstance(layout.reduction, Product):
        return (_product_tangent(layout, problem, moves, result[0]),)
    total = functools.partial(loops.total_below, result[0], layout)
    return jnp.zeros_like(result[0]), tangent_of(total, problem, moves)


def _product_tangent(layout: Layout, problem: Problem, moves: Problem, product: Array) -> Array:
    """Tiles give the tangent. Reverse mode transposes it, by fused passes where it can."""
    places, tangents = moving_leaves(moves)
    leaves, structure = jax.tree.flatten(problem)

    def forward(fixed: Any, tangents: Any) -> Array:
        problem = jax.tree.unflatten(structure, fixed[1:])
        return tangent_at(functools.partial(loops.product, layout), problem, places, tangents)

    def backward(fixed: Any, cotangent: Array) -> list[Array]:
        return _fused_gradient(
            layout, places, (jax.tree.unflatten(structure, fixed[1:]), cotangent)
        )

    if layout.fused is not None and fusion.Pullback(layout, problem, places).fuses:
        return transposes.linear(forward, backward, [product, *leaves], tangents)
    return forward([product, *leaves], tangents)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _fused_gradient(layout: Layout, places: tuple[int, ...], inputs: Any) -> list[Array]:
    problem, cotangent = inputs
    return fusion.Pullback(layout, problem, places)(cotangent)


def _fused_gradient_rule(layout: Layout, places: Any, primals: Any, tangents: Any) -> Any:
    def tiled_gradient(inputs: Any) -> list[Array]:
        problem, cotangent = inputs
        values = [jax.tree.leaves(problem)[place] for place in places]
        product = functools.partial(with_leaves, problem, places)
        return jax.vjp(lambda moved: loops.product(layout, product(moved)), values)[1](cotangent)[0]

    gradient = _fused_gradient(layout, places, *primals)
    return gradient, tangent_of(jax.checkpoint(tiled_gradient), *primals, *tangents)


evaluate.defjvp(_rule, symbolic_zeros=True)
_fused_gradient.defjvp(_fused_gradient_rule, symbolic_zeros=True)
