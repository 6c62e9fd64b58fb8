"""The compiled program: the fastest forward pass, and a derivative rule in O(n + m) memory."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gramian._arrays.libraries import Array, keeping_float64
from gramian._core.reductions import Paired, Partial, TopK
from gramian._engines.jax import batches, capped, fusion, loops, nearest, transposes
from gramian._engines.jax.blocks import varying, varying_axes
from gramian._engines.jax.calculus import moving_leaves, tangent_at, with_leaves
from gramian._engines.jax.expansion import centre
from gramian._engines.jax.fused import RowGradients
from gramian._engines.jax.layout import Layout
from gramian._engines.jax.pullback import Pullback
from gramian._engines.jax.tiles import Problem

_PROGRAMS: dict[type, Any] = {Paired: loops.paired, TopK: nearest.largest}


@functools.partial(jax.jit, static_argnames=("layout", "finish"))
def compute(layout: Layout, problem: Problem, finish: bool) -> Any:
    reduction, axes = layout.reduction, varying_axes(problem)
    problem = jax.tree.map(lambda leaf: varying(leaf, axes), problem)  # as loops will carry them
    origin = functools.partial(centre, problem.y, problem.extent.columns)
    problem = problem._replace(formula=problem.formula.about(origin))
    result = _PROGRAMS.get(type(reduction), evaluate)(layout, problem)
    if finish and not (reduction.stores_matrix or reduction.pairs_rows):
        return capped.finished(layout.row_reduction, result, problem)
    return result


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def evaluate(layout: Layout, problem: Problem, known: Partial | None = None) -> Any:
    """The dense matrix, or the partial result of a row reduction, unless that is `known`."""
    tiled = loops.dense if layout.reduction.stores_matrix else loops.reduced
    return known or _where_fused(layout, fusion.run, tiled, problem)


def _where_fused(layout: Layout, fused: Any, tiled: Any, operands: Any) -> Any:
    """A tracer does not tell its device, so a caller's jit may yet compile this for the CPU."""
    fused, tiled = functools.partial(fused, layout), functools.partial(tiled, layout)
    tiled = functools.partial(batches.at_most, layout.together, tiled)
    if layout.fused is None:
        return tiled(operands)
    fused = functools.partial(batches.at_most, layout.fused.together, fused)
    if layout.fused.device.platform == "gpu":
        return jax.lax.platform_dependent(operands, cuda=fused, default=tiled)
    return fused(operands)


def _rule(layout: Layout, primals: Any, tangents: Any) -> tuple[Any, Any]:
    (problem, known), (places, moves) = primals, moving_leaves(tangents[0])
    with keeping_float64("jax", problem.x.dtype):
        pullback, rows = layout.fused and Pullback(layout, problem, places), None
        fuses = bool(pullback and pullback.fuses)
        if pullback and fuses and pullback.starts_early:
            rows = _early_sums(layout, places, jax.lax.stop_gradient(problem))
            known = known or (rows.product,)
        result = evaluate(layout, problem, known)

        def tangent(value: Array, held: Partial = ()) -> Array:
            fixed, structure = jax.tree.flatten((held, rows, problem))
            linear = _linearised(layout, places, structure, fuses, value.dtype)
            return linear([value], fixed, moves)[0]

        if layout.reduction.stores_matrix:
            return result, tangent(result)
        if layout.row_reduction.is_sum:
            *held, total = result
            return result, (*map(jnp.zeros_like, held), tangent(total, tuple(held)))
        return result, _tangents_like(result, tangent(_side_by_side(result)))


def _early_sums(layout: Layout, places: tuple[int, ...], problem: Problem) -> RowGradients:
    """The product, from a fused pass that also does the rows' share of the gradient."""
    fused = jax.jit(lambda problem: Pullback(layout, problem, places).early_sums())

    def tiled(layout: Layout, problem: Problem) -> RowGradients:
        unused = jax.tree.map(jnp.zeros_like, fused.eval_shape(problem))
        return unused._replace(product=loops.reduced(layout, problem)[0])

    return _where_fused(layout, lambda _, problem: fused(problem), tiled, problem)


def _tiled(layout: Layout, held: Partial, problem: Problem) -> Array:
    """What is differentiated, as one array."""
    if layout.reduction.stores_matrix:
        return loops.dense_in_strips(layout, problem)
    if layout.row_reduction.is_sum:
        return loops.summed(layout, held, problem)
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


def _linearised(
    layout: Layout, places: tuple[int, ...], structure: Any, fuses: bool, dtype: np.dtype
) -> transposes.Linear:
    """Tiles give the tangent. Reverse mode transposes it, by fused passes where it can."""

    def forward(fixed: Any, tangents: Any) -> list[Array]:
        held, _, problem = structure.unflatten(fixed)
        return [tangent_at(functools.partial(_tiled, layout, held), problem, places, tangents)]

    def backward(fixed: Any, cotangents: Any) -> list[Array]:
        held, _, problem = structure.unflatten(fixed)
        values = [jax.tree.leaves(problem)[place] for place in places]
        moved = functools.partial(with_leaves, problem, places)
        return jax.vjp(lambda at: _tiled(layout, held, moved(at)), values)[1](*cotangents)[0]

    def by_passes(layout: Layout, inputs: Any) -> list[Array]:
        _, rows, problem = structure.unflatten(inputs[0])
        return Pullback(layout, problem, places)(inputs[1][0], rows)

    def shortcut(*inputs: Any) -> list[Array]:
        return _where_fused(layout, by_passes, lambda _, inputs: backward(*inputs), inputs)

    return transposes.Linear(
        forward, jax.checkpoint(backward), dtype, layout.together, shortcut if fuses else None
    )


evaluate.defjvp(_rule, symbolic_zeros=True)
