"""The compiled program: the fastest forward pass, and a derivative rule in O(n + m) memory."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from gramian._arrays import keeping_float64
from gramian._engines.jax import loops, nearest
from gramian._engines.jax.blocks import varying, varying_axes
from gramian._engines.jax.calculus import tangent_of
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
        return (tangent_of(functools.partial(loops.product, layout), problem, moves),)
    total = functools.partial(loops.total_below, result[0], layout)
    return jnp.zeros_like(result[0]), tangent_of(total, problem, moves)


evaluate.defjvp(_rule, symbolic_zeros=True)
