"""Float64 work that stays float64 in a caller's program with x64 off.

JAX batches, transposes and lowers a program after the scope that traced it has closed, and many of
its rules then narrow their types. So the work is one primitive, whose own rules open the scope.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import jaxpr_as_fun

from gramian._arrays.libraries import Array
from gramian._engines.jax.calculus import tangent_at, with_leaves
from gramian._engines.jax.primitives import Zero, is_undefined_primal, lowering_of, primitive


def sealed(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, for trees of arrays, with no derivative.

    A `range` in its result passes as it is. Under `vmap` the members run one after another, which
    keeps the batch to one memory budget.
    """
    with jax.enable_x64(True):
        return _bound(function, jax.lax.stop_gradient(arguments), in_turn=True)


def in_float64(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, for trees of arrays, with derivatives of every order."""
    return function(*arguments) if jax.config.jax_enable_x64 else _bound(function, arguments)  # type: ignore[attr-defined]


def _bound(function: Callable[..., Any], arguments: Any, in_turn: bool = False) -> Any:
    template: list[Any] = []

    def flat(*arrays: Array) -> list[Array]:
        leaves, structure = jax.tree.flatten(function(*jax.tree.unflatten(layout, arrays)))
        template[:] = structure, [leaf if type(leaf) is range else None for leaf in leaves]
        return [leaf for leaf in leaves if type(leaf) is not range]

    with jax.enable_x64(True):
        given, layout = jax.tree.flatten(jax.tree.map(jax.numpy.asarray, arguments))
        # In a tuple: for a bare program with custom derivatives, newer JAX wants a private rule.
        program = (jax.make_jaxpr(flat)(*given),)
        results = iter(_sealed.bind(*given, program=program, in_turn=in_turn))
    structure, ranges = template
    return jax.tree.unflatten(structure, [next(results) if r is None else r for r in ranges])


def _run(*arrays: Array, program: Any, in_turn: bool = False) -> Sequence[Array]:
    with jax.enable_x64(True):
        return jaxpr_as_fun(program[0])(*arrays)


def _lower(context: Any, *arrays: Any, program: Any, in_turn: bool) -> Any:
    with jax.enable_x64(True):
        return lowering_of(_run)(context, *arrays, program=program)


def _batched(arrays: Any, axes: Any, *, program: Any, in_turn: bool) -> tuple[Any, Any]:
    def members(*arrays: Array) -> Sequence[Array]:
        places = [place for place, axis in enumerate(axes) if axis is not None]
        stacks = [jax.numpy.moveaxis(arrays[place], axes[place], 0) for place in places]

        def member(own: list[Array]) -> Sequence[Array]:
            return _run(*with_leaves(arrays, places, own), program=program)

        return jax.lax.map(member, stacks) if in_turn else jax.vmap(member)(stacks)

    results = _bound(members, arrays, in_turn)
    return results, [0] * len(results)


def _pushed(arrays: Any, tangents: Any, *, program: Any, in_turn: bool) -> tuple[Any, Any]:
    places = [place for place, tangent in enumerate(tangents) if type(tangent) is not Zero]

    def pushed(arrays: Any, moving: Any) -> Sequence[Array]:
        return tangent_at(lambda given: _run(*given, program=program), arrays, places, moving)

    with jax.enable_x64(True):
        results = _sealed.bind(*arrays, program=program, in_turn=in_turn)
    return results, _bound(pushed, (arrays, [tangents[place] for place in places]))


def _pulled(cotangents: Any, *arrays: Any, program: Any, in_turn: bool) -> list[Array | None]:
    linear = {place: a.aval for place, a in enumerate(arrays) if is_undefined_primal(a)}
    live = [place for place, cotangent in enumerate(cotangents) if type(cotangent) is not Zero]

    def pulled(known: list[Array | None], given: list[Array]) -> Sequence[Array]:
        def mapped(*moving: Array) -> list[Array]:
            rest = iter(moving)
            results = _run(*(next(rest) if a is None else a for a in known), program=program)
            return [results[place] for place in live]

        return jax.linear_transpose(mapped, *linear.values())(given)

    known = [None if place in linear else array for place, array in enumerate(arrays)]
    found = iter(_bound(pulled, (known, [cotangents[place] for place in live])))
    return [next(found) if array is None else None for array in known]


_sealed = primitive(
    "sealed",
    apply=_run,
    types=lambda *types, program, in_turn: program[0].out_avals,
    batched=_batched,
    lowered=_lower,
    jvp=_pushed,
    transposed=_pulled,
)
