"""Under `vmap`, only as many problems run together as share one memory budget."""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax

from gramian._arrays.libraries import FLOAT32, FLOAT64, even_step, keeping_float64
from gramian._engines.jax.calculus import varied


def mapped(function: Callable[..., Any], batched: Any, group: int) -> Callable[..., Any]:
    """`vmap` over the first axis of the leaves that are `batched`, `group` members at a time."""
    places = [place for place, flag in enumerate(jax.tree.leaves(batched)) if flag]

    def over_all(*inputs: Any) -> Any:
        one, stacks = varied(lambda own: function(*own), inputs, places)
        # JAX cannot loop over an axis that is divided among devices.
        if len(stacks[0]) <= group or any(jax.typeof(a).sharding.spec[0] for a in stacks):
            return jax.vmap(one)(*stacks)
        return lax.map(lambda own: one(*own), stacks, batch_size=group if group > 1 else None)

    return over_all


def shared(together: int, size: int) -> tuple[int, int]:
    """For a batch of `size`: how many members run at once, and the room left for an outer one."""
    group = even_step(size, together)
    return group, together // group


def at_most(together: int, function: Callable[[Any], Any], inputs: Any) -> Any:
    """`function(inputs)`, which nothing may differentiate, nor let close over a tracer."""
    batchable = jax.custom_batching.custom_vmap(function)

    @batchable.def_vmap
    def rule(size: int, batched: Any, inputs: Any) -> tuple[Any, Any]:
        group, room = shared(together, size)
        widest = FLOAT64 if any(a.dtype == FLOAT64 for a in jax.tree.leaves(inputs)) else FLOAT32
        with keeping_float64("jax", widest):  # the rule may run after the call's own scope
            results = at_most(room, mapped(function, batched, group), inputs)
        return results, jax.tree.map(lambda _: True, results)

    return batchable(inputs)
