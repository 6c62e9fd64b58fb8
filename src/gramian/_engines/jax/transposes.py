"""A linear map whose transpose is supplied, which `custom_vjp` cannot give beside forward mode."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from gramian._arrays.libraries import Array
from gramian._engines.jax.calculus import tangent_at

Forward: TypeAlias = Callable[[Sequence[Array], Sequence[Array]], Array]
Backward: TypeAlias = Callable[[Sequence[Array], Array], Sequence[Array]]

_linear = Primitive("gramian_linear")


def linear(
    forward: Forward, backward: Backward, fixed: Sequence[Array], inputs: Sequence[Array]
) -> Array:
    """`forward(fixed, inputs)`, transposed in `inputs` by `backward(fixed, cotangent)`.

    The result has the type of `fixed[0]`, and neither function may close over a tracer.
    """
    return _linear.bind(*fixed, *inputs, forward=forward, backward=backward, split=len(fixed))


def _apply(*arrays: Array, forward: Forward, backward: Backward, split: int) -> Array:
    return forward(arrays[:split], arrays[split:])


def _jvp(arrays: Any, tangents: Any, **rules: Any) -> tuple[Array, Array]:
    places = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]
    moves = [tangents[place] for place in places]
    tangent = tangent_at(lambda moved: _apply(*moved, **rules), list(arrays), places, moves)
    return _linear.bind(*arrays, **rules), tangent


def _transpose(
    cotangent: Any, *arrays: Any, forward: Forward, backward: Backward, split: int
) -> list[Any]:
    if isinstance(cotangent, ad.Zero):
        return [None] * len(arrays)
    pairs = zip(arrays[split:], backward(arrays[:split], cotangent), strict=True)
    return [None] * split + [part if ad.is_undefined_primal(a) else None for a, part in pairs]


def _batched(
    arrays: Any, axes: Any, *, forward: Forward, backward: Backward, split: int
) -> tuple[Array, int]:
    size = next(a.shape[axis] for a, axis in zip(arrays, axes, strict=True) if axis is not None)

    def leading(array: Array, axis: int | None) -> Array:
        if axis is None:
            return jnp.broadcast_to(array, (size, *jnp.shape(array)))
        return jnp.moveaxis(array, axis, 0)

    fixed = (leading(arrays[0], axes[0]), *arrays[1:split])
    inputs = list(map(leading, arrays[split:], axes[split:]))
    mapped = functools.partial(jax.vmap, in_axes=((0, *axes[1:split]), 0))
    return linear(mapped(forward), mapped(backward), fixed, inputs), 0


_linear.def_impl(_apply)
_linear.def_abstract_eval(lambda first, *_, **__: first)
mlir.register_lowering(_linear, mlir.lower_fun(_apply, multiple_results=False))
ad.primitive_jvps[_linear] = _jvp
ad.primitive_transposes[_linear] = _transpose
batching.primitive_batchers[_linear] = _batched
