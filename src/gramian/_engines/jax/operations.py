"""Functions of JAX arrays that know their own derivatives, and the one primitive over them.

JAX batches, transposes and lowers a program after the scope that traced it has closed, and many of
its rules then narrow their types. An operation's derivatives and batches are operations again, so
in any order of them float64 stays float64, and a batch keeps to one memory budget.

This is all that gramian needs of JAX beyond its documented interface: only `jax.interpreters`
registers a primitive's rules.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from gramian._arrays.libraries import Array, keeping_float64
from gramian._engines.jax import batches
from gramian._engines.jax.calculus import Places, tangent_at, varied

Arrays: TypeAlias = Sequence[Array]
Function: TypeAlias = Callable[..., Arrays]
# For the results that have a cotangent: from the inputs and all cotangents, the gradients.
PullBack: TypeAlias = Callable[[Places], Function]

# Leaves a caller's trace. `ensure_compile_time_eval` would change how our own programs are traced.
outside_traces = jax.core.eval_context


@dataclass(frozen=True, eq=False)
class Operation:
    function: Function  # which may not close over a tracer
    types: Sequence[Any]  # of its results
    dtype: np.dtype
    together: int = sys.maxsize  # how many members of a batch may run at once
    # An operation that gives tangents takes so many inputs first, and is linear in the rest.
    fixed: int = sys.maxsize
    pull_back: PullBack | None = None  # its transpose, which `custom_vjp` cannot give beside it

    def __call__(self, *arrays: Array) -> Arrays:
        with keeping_float64("jax", self.dtype):
            return _applied.bind(*arrays, operation=self)

    def eagerly(self, *arrays: Array) -> Arrays:
        return self.function(*arrays)

    def lowered(self, context: Any, *arrays: Any) -> Any:
        return mlir.lower_fun(self.function)(context, *arrays)

    def lowered_on_cpu(self, context: Any, *arrays: Any) -> Any:
        return self.lowered(context, *arrays)

    def jvp(self, arrays: Arrays, places: Places, moves: Arrays) -> tuple[Arrays, Arrays]:
        return self(*arrays), self.tangents(arrays, places, moves)

    def tangents(
        self, arrays: Arrays, places: Places, moves: Arrays, shortcut: PullBack | None = None
    ) -> Arrays:
        """Of the results, when the arrays at `places` move. Reverse mode takes the `shortcut`."""
        count, inputs = len(arrays), list(map(jax.typeof, arrays))

        def pushed(*given: Array) -> Arrays:
            return tangent_at(lambda at: self.function(*at), given[:count], places, given[count:])

        pull_back = shortcut or functools.partial(self.pulled, inputs, places)
        linear = Operation(pushed, self.types, self.dtype, self.together, count, pull_back)
        return linear(*arrays, *moves)

    def pulled(self, inputs: Sequence[Any], places: Places, live: Places) -> "Operation":
        """From inputs of these types and the results' cotangents, the gradients at `places`.

        Only the `live` results are followed: a zero cotangent costs time, and may meet an infinity.
        """
        count = len(inputs)

        def chosen(arrays: Arrays) -> Arrays:
            results = self.function(*arrays)
            return [results[place] for place in live]

        def gradients(*given: Array) -> Arrays:
            function, values = varied(chosen, given[:count], places)
            return jax.vjp(function, *values)[1]([given[count + place] for place in live])

        types = [inputs[place] for place in places]
        return Operation(jax.checkpoint(gradients), types, self.dtype, self.together)

    def batched(self, arrays: Arrays, axes: Sequence[int | None], size: int) -> Arrays:
        """Each axis is 0 or None."""
        group, room = batches.shared(self.together, size)
        function = batches.mapped(self.function, [axis is not None for axis in axes], group)
        # vmap itself adds the batch's axis, divided among devices as the batch is.
        blanks = jax.vmap(lambda *_: list(map(ad.zeros_like_aval, self.types)), tuple(axes))
        types = jax.make_jaxpr(blanks)(*arrays).out_avals
        own, own_axes = self.pull_back, (*axes[: self.fixed], *[0] * len(types))
        pull_back = own and (lambda live: jax.vmap(own(live), own_axes))
        return Operation(function, types, self.dtype, room, self.fixed, pull_back)(*arrays)


def _jvp(operation: Operation, arrays: Arrays, tangents: Any) -> tuple[Arrays, Arrays]:
    places = _not_zero(tangents)
    if not places:
        return operation(*arrays), [ad.Zero(like.to_tangent_aval()) for like in operation.types]
    return operation.jvp(arrays, places, [tangents[place] for place in places])


def _transposed(operation: Operation, cotangents: Any, *arrays: Any) -> Sequence[Array | None]:
    if not (live := _not_zero(cotangents)):
        return [None] * len(arrays)
    unknown = tuple(place for place, a in enumerate(arrays) if ad.is_undefined_primal(a))
    cotangents = list(map(ad.instantiate_zeros, cotangents))
    if operation.pull_back:
        found = operation.pull_back(live)(*arrays[: operation.fixed], *cotangents)
        found = [found[place - operation.fixed] for place in unknown]
    else:  # a linear function has the same gradient everywhere
        at = [ad.zeros_like_aval(a.aval) if ad.is_undefined_primal(a) else a for a in arrays]
        found = operation.pulled(list(map(jax.typeof, at)), unknown, live)(*at, *cotangents)
    return list(map(dict(zip(unknown, found, strict=True)).get, range(len(arrays))))


def _not_zero(tangents: Any) -> Places:
    return tuple(place for place, tangent in enumerate(tangents) if type(tangent) is not ad.Zero)


def _batched(operation: Operation, arrays: Arrays, axes: Any) -> tuple[Arrays, list[int]]:
    size = next(a.shape[axis] for a, axis in zip(arrays, axes, strict=True) if axis is not None)
    # Each member has its own copy of what is linear, as it will have its own gradient.
    firsts = [None if axis is None and i < operation.fixed else 0 for i, axis in enumerate(axes)]
    arrays = jax.vmap(lambda *arrays: arrays, tuple(axes), tuple(firsts))(*arrays)
    return operation.batched(arrays, firsts, size), [0] * len(operation.types)


def _in_scope(rule: Callable[..., Any]) -> Callable[..., Any]:
    def scoped(*arguments: Any, operation: Operation) -> Any:
        with keeping_float64("jax", operation.dtype):
            return rule(operation, *arguments)

    return scoped


_applied = Primitive("gramian")
_applied.multiple_results = True
_applied.def_abstract_eval(lambda *_, operation: operation.types)
_applied.def_impl(_in_scope(lambda operation, *given: operation.eagerly(*given)))
mlir.register_lowering(_applied, _in_scope(lambda operation, *given: operation.lowered(*given)))
mlir.register_lowering(
    _applied, _in_scope(lambda operation, *given: operation.lowered_on_cpu(*given)), platform="cpu"
)
ad.primitive_jvps[_applied] = _in_scope(_jvp)
ad.primitive_transposes[_applied] = _in_scope(_transposed)
batching.primitive_batchers[_applied] = _in_scope(_batched)
