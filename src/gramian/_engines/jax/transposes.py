"""A linear map whose transpose is supplied, which `custom_vjp` cannot give beside forward mode.

Its transposes, derivatives and batches are such maps again, so that in any order of them float64
stays float64, and a batch keeps to one memory budget.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import jax
import numpy as np

from gramian._arrays.libraries import Array, keeping_float64
from gramian._engines.jax import batches, primitives
from gramian._engines.jax.calculus import tangent_at, tangent_of, with_leaves
from gramian._engines.jax.primitives import (
    Zero,
    instantiate_zeros,
    is_undefined_primal,
    zeros_like_aval,
)

Map: TypeAlias = Callable[[Sequence[Array], Sequence[Array]], Sequence[Array]]


@dataclass(frozen=True, eq=False)
class Linear:
    """Each map takes some fixed arrays first, and none may close over a tracer."""

    forward: Map
    backward: Map
    dtype: np.dtype
    together: int  # how many members of a batch may run at once
    shortcut: Map | None = None  # as `backward`; it bounds its own batches
    shortcut_derives: bool = False  # whether it has derivatives of its own

    def __call__(
        self, likes: Sequence[Array], fixed: Sequence[Array], inputs: Sequence[Array]
    ) -> Sequence[Array]:
        """`forward(fixed, inputs)`, whose results have the types of `likes`."""
        return _linear.bind(*likes, *fixed, *inputs, maps=self, counts=(len(likes), len(fixed)))

    def transposed(
        self, likes: Sequence[Array], fixed: Sequence[Array], cotangents: Sequence[Array]
    ) -> Sequence[Array]:
        swapped = Linear(self.backward, self.forward, self.dtype, self.together)
        if (shortcut := self.shortcut) is None:
            return swapped(likes, fixed, cotangents)
        if self.shortcut_derives:
            return list(shortcut(fixed, cotangents))
        fast = jax.custom_jvp(lambda _, *arrays: list(shortcut(*arrays)))
        fast.defjvp(
            lambda at, moves: (fast(*at), tangent_of(lambda each: swapped(*each), at, moves)),
            symbolic_zeros=True,
        )
        return fast(likes, fixed, cotangents)


def _split(arrays: Sequence[Any], counts: tuple[int, int]) -> tuple[Sequence[Any], ...]:
    return arrays[: counts[0]], arrays[counts[0] : sum(counts)], arrays[sum(counts) :]


def _apply(*arrays: Array, maps: Linear, counts: tuple[int, int]) -> list[Array]:
    # JAX comes here after the caller's scope has closed.
    with keeping_float64("jax", maps.dtype):
        return list(maps.forward(*_split(arrays, counts)[1:]))


def _jvp(arrays: Any, tangents: Any, *, maps: Linear, counts: tuple[int, int]) -> tuple[Any, Any]:
    likes, fixed, inputs = _split(arrays, counts)
    results, tangents = maps(likes, fixed, inputs), tangents[len(likes) :]
    places = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, Zero)]
    if not places:
        return results, [Zero(jax.typeof(result)) for result in results]

    def joined(arrays: Sequence[Array]) -> list[Array]:
        return list(maps.forward(arrays[: counts[1]], arrays[counts[1] :]))

    def forward(at: Sequence[Array], moves: Sequence[Array]) -> Sequence[Array]:
        return tangent_at(joined, at, places, moves)

    def backward(at: Sequence[Array], cotangents: Sequence[Array]) -> Sequence[Array]:
        moving = [at[place] for place in places]
        _, pull_back = jax.vjp(lambda moved: joined(with_leaves(at, places, moved)), moving)
        return pull_back(list(cotangents))[0]

    derivative = Linear(forward, backward, maps.dtype, maps.together)
    return results, derivative(likes, [*fixed, *inputs], [tangents[place] for place in places])


def _transpose(cotangents: Any, *arrays: Any, maps: Linear, counts: tuple[int, int]) -> list[Any]:
    _, fixed, inputs = _split(arrays, counts)
    if all(isinstance(cotangent, Zero) for cotangent in cotangents):
        return [None] * len(arrays)
    with keeping_float64("jax", maps.dtype):
        likes = [zeros_like_aval(a.aval) if is_undefined_primal(a) else a for a in inputs]
        parts = maps.transposed(likes, fixed, list(map(instantiate_zeros, cotangents)))
    pairs = zip(inputs, parts, strict=True)
    return [None] * sum(counts) + [part if is_undefined_primal(a) else None for a, part in pairs]


def _batched(arrays: Any, axes: Any, *, maps: Linear, counts: tuple[int, int]) -> tuple[Any, Any]:
    size = next(a.shape[axis] for a, axis in zip(arrays, axes, strict=True) if axis is not None)
    group, room = batches.shared(maps.together, size)
    varies = [axis is not None for axis in _split(axes, counts)[1]]

    def over_batch(each: Map, group: int = group) -> Map:
        def member(*arrays: Array) -> Sequence[Array]:
            return each(arrays[: counts[1]], arrays[counts[1] :])

        return lambda fixed, inputs: batches.mapped(member, varies + [True] * len(inputs), group)(
            *fixed, *inputs
        )

    shortcut = maps.shortcut and over_batch(maps.shortcut, size)
    forward, backward = over_batch(maps.forward), over_batch(maps.backward)
    stacked = replace(maps, forward=forward, backward=backward, together=room, shortcut=shortcut)
    with keeping_float64("jax", maps.dtype):
        # vmap itself moves and adds the batch's axis, divided among devices as the batch is.
        leading = jax.vmap(lambda *arrays: arrays, tuple(axes))(*arrays)
        likes, fixed, inputs = _split(leading, counts)
        given = zip(fixed, _split(arrays, counts)[1], varies, strict=True)
        fixed = [stack if flag else array for stack, array, flag in given]
        return stacked(likes, fixed, inputs), [0] * counts[0]


_linear = primitives.primitive(
    "linear",
    apply=_apply,
    types=lambda *types, maps, counts: types[: counts[0]],
    batched=_batched,
    lowered=primitives.lowering_of(_apply),
    jvp=_jvp,
    transposed=_transpose,
)
