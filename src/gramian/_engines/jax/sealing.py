"""Float64 work that stays float64 in a caller's program with x64 off, as one `Operation`."""

import sys
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import jaxpr_as_fun

from gramian._arrays.libraries import FLOAT64, Array
from gramian._engines.jax.operations import Operation


def sealed(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, for trees of arrays, with no derivative.

    A `range` in its result passes as it is. Under `vmap` the members run one after another, which
    keeps the batch to one memory budget.
    """
    with jax.enable_x64(True):
        return _bound(function, jax.lax.stop_gradient(arguments), together=1)


def in_float64(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, for trees of arrays, with derivatives of every order."""
    return function(*arguments) if jax.config.jax_enable_x64 else _bound(function, arguments)  # type: ignore[attr-defined]


def _bound(function: Callable[..., Any], arguments: Any, together: int = sys.maxsize) -> Any:
    template: list[Any] = []

    def flat(*arrays: Array) -> list[Array]:
        leaves, structure = jax.tree.flatten(function(*jax.tree.unflatten(layout, arrays)))
        template[:] = structure, [leaf if type(leaf) is range else None for leaf in leaves]
        return [leaf for leaf in leaves if type(leaf) is not range]

    with jax.enable_x64(True):
        given, layout = jax.tree.flatten(jax.tree.map(jax.numpy.asarray, arguments))
        program = jax.make_jaxpr(flat)(*given)
    results = iter(Operation(jaxpr_as_fun(program), program.out_avals, FLOAT64, together)(*given))
    structure, ranges = template
    return jax.tree.unflatten(structure, [next(results) if r is None else r for r in ranges])
