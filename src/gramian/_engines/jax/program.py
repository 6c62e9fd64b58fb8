"""The compiled program: the fastest forward pass, and a derivative rule in O(n + m) memory."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import zero_from_primal

from gramian._arrays.libraries import Array, keeping_float64
from gramian._core import cap
from gramian._core.reductions import Paired, Partial, RowReduction, TopK
from gramian._engines.jax import batches, fusion, loops, nearest
from gramian._engines.jax.blocks import varying, varying_axes
from gramian._engines.jax.calculus import Places, moving_leaves, tangent_of, with_leaves
from gramian._engines.jax.expansion import centre
from gramian._engines.jax.fused import RowGradients
from gramian._engines.jax.layout import Layout
from gramian._engines.jax.operations import Function, Operation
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
        return _finished(layout.row_reduction, result, problem)
    return result


def _finished(reduction: RowReduction, partial: Partial, problem: Problem) -> Any:
    """With NaN for a log or a rank that the cap on distances has decided.

    Where points can be read, the driver `overflow` moves such a job to float64, or refuses it.
    """
    result = reduction.finish(partial, problem.formula.with_derivative_rules(), jnp)
    if not cap.may_decide(reduction, problem.formula):
        return result
    peaks, (formula, x, y, operand, *_) = jax.lax.stop_gradient((partial[0], problem))
    scale = jnp.max(jnp.stack([jnp.max(statistic.scale) for statistic in formula.statistics]))
    reach = (jnp.nanmax(abs(x)) + jnp.nanmax(abs(y))) * scale * math.sqrt(x.shape[1])
    is_far = reach > math.sqrt(formula.ceiling(x.dtype))
    is_lost = is_far & cap.decided(reduction, formula, peaks, operand, jnp)
    if reduction.ranks:
        return jnp.where(is_lost, math.nan, result[0]), result[1]
    return jnp.where(is_lost[(..., None)[: result.ndim]], math.nan, result)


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
        # With the other parts of a sum held fixed, only its last one moves.
        parts, is_sum = jax.tree.leaves(result), _is_sum(layout)
        held, moving = (result[:-1], [len(parts) - 1]) if is_sum else ((), _numbers(parts))
        arrays, structure = jax.tree.flatten((problem, held, rows))
        types = [jax.typeof(parts[place]) for place in moving]
        function = functools.partial(_tiled, layout, structure)
        tiled = Operation(function, types, problem.x.dtype, layout.together)
        shortcut = None
        if fuses:
            gradients = tiled.pulled(list(map(jax.typeof, arrays)), places, (0,))
            shortcut = functools.partial(_by_passes, layout, structure, places, gradients)
        found = tiled.tangents(arrays, places, moves, shortcut)
        return result, with_leaves(zero_from_primal(result), moving, found)


def _is_sum(layout: Layout) -> bool:
    return not layout.reduction.stores_matrix and layout.row_reduction.is_sum


def _numbers(parts: Sequence[Array]) -> list[int]:
    """The places of the parts that do not name columns."""
    return [place for place, part in enumerate(parts) if jnp.issubdtype(part.dtype, jnp.floating)]


def _early_sums(layout: Layout, places: Places, problem: Problem) -> RowGradients:
    """The product, from a fused pass that also does the rows' share of the gradient."""
    fused = jax.jit(lambda problem: Pullback(layout, problem, places).early_sums())

    def tiled(layout: Layout, problem: Problem) -> RowGradients:
        unused = jax.tree.map(jnp.zeros_like, fused.eval_shape(problem))
        return unused._replace(product=loops.reduced(layout, problem)[0])

    return _where_fused(layout, lambda _, problem: fused(problem), tiled, problem)


def _tiled(layout: Layout, structure: Any, *arrays: Array) -> list[Array]:
    """What is differentiated."""
    problem, held, _ = structure.unflatten(arrays)
    if layout.reduction.stores_matrix:
        return [loops.dense_in_strips(layout, problem)]
    if layout.row_reduction.is_sum:
        return [loops.summed(layout, held, problem)]
    parts = loops.reduced(layout, problem, differentiated=True)
    return [parts[place] for place in _numbers(parts)]


def _by_passes(
    layout: Layout, structure: Any, places: Places, gradients: Operation, live: Places
) -> Function:
    """The same as `gradients`, whose derivatives it takes, by fused passes."""

    def fused(layout: Layout, given: Sequence[Array]) -> list[Array]:
        problem, _, rows = structure.unflatten(given[:-1])
        return Pullback(layout, problem, places)(given[-1], rows)

    @jax.custom_jvp
    def fast(*given: Array) -> list[Array]:
        return _where_fused(layout, fused, lambda _, at: list(gradients.function(*at)), given)

    fast.defjvp(
        lambda at, moves: (fast(*at), tangent_of(lambda each: gradients(*each), at, moves)),
        symbolic_zeros=True,
    )
    return fast


evaluate.defjvp(_rule, symbolic_zeros=True)
