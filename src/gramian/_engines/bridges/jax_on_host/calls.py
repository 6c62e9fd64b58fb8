"""A function of JAX arrays that runs on the host in a CPU's program, and on XLA in any other."""

import functools
import math
import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gramian._arrays.libraries import Array, is_tracer, keeping_float64
from gramian._arrays.memory import CACHE_LINE
from gramian._engines.bridges.jax_on_host import handler
from gramian._engines.host.compiled import jit
from gramian._engines.jax import batches, devices, primitives
from gramian._engines.jax.calculus import moving_leaves, tangent_at, with_leaves
from gramian._engines.jax.transposes import Linear

Places = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class HostCall:
    """None of its functions may close over a tracer."""

    identity: Hashable  # all that `fill` depends on, with a `repr` that any process would give
    fill: handler.Fill
    on_xla: Callable[..., Sequence[Array]]
    results: Sequence[jax.ShapeDtypeStruct]
    dtype: np.dtype
    shares_work: Places = ()  # members of a batch that differ only here are faster on XLA
    # From the inputs and the cotangents, the gradients at some places; or given more of those,
    # that function's own gradients in turn. None leaves them to XLA.
    pulled: Callable[..., handler.Fill | None] = lambda *places: None
    eager_fill: handler.Fill | None = None  # may hold what `fill`, which is kept for ever, must not

    def __call__(self, *arrays: Array) -> Sequence[Array]:
        if any(map(is_tracer, arrays)):
            return _differentiable(self, *arrays)
        return _call.bind(*arrays, call=self)


def is_within_reach(arrays: Sequence[Array], device: Any) -> bool:
    """Whether the arrays are on one CPU device, as far as can be told."""
    if device.platform != "cpu" or isinstance(jit.host(), str):
        return False
    # An eager transformation hands on its NumPy arguments as they are.
    if any(isinstance(a, jax.Array) and not is_tracer(a) and len(a.devices()) > 1 for a in arrays):
        return False
    meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(a).sharding.mesh for a in arrays)]
    return not any(mesh.size > 1 or mesh.manual_axes or mesh.explicit_axes for mesh in meshes)


def _apply(*arrays: Array, call: HostCall) -> list[Array]:
    """Outside any program: nothing is compiled, and the results are lent to JAX uncopied."""
    results = [_aligned(like.shape, like.dtype) for like in call.results]
    (call.eager_fill or call.fill)([np.asarray(array) for array in arrays], results)
    device = next((a.device for a in arrays if getattr(a, "committed", False)), None)
    with keeping_float64("jax", call.dtype):
        return jax.device_put(results, device, may_alias=True)


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :][:size].view(dtype).reshape(shape)


def _lowered(context: Any, *arrays: Any, call: HostCall) -> Any:
    with keeping_float64("jax", call.dtype):  # JAX comes here after the caller's scope has closed
        return primitives.lowering_of(call.on_xla)(context, *arrays)


def _lowered_on_cpu(context: Any, *arrays: Any, call: HostCall) -> Any:
    return handler.lowered(context, arrays, call.identity, call.fill)


def _batched(arrays: Any, axes: Any, *, call: HostCall) -> tuple[Any, Any]:
    """One member after another, each on all cores."""
    varies = [axis is not None for axis in axes]
    with keeping_float64("jax", call.dtype):
        pairs = zip(arrays, axes, strict=True)
        stacks = [a if axis is None else jnp.moveaxis(a, axis, 0) for a, axis in pairs]
        size, member = len(stacks[varies.index(True)]), functools.partial(_call.bind, call=call)
        shares = all(place in call.shares_work for place in np.flatnonzero(varies))
        if shares or not size or not is_within_reach(stacks, jax.local_devices(backend="cpu")[0]):
            results = jax.vmap(call.on_xla, [0 if flag else None for flag in varies])(*stacks)
        elif size > 1 and any(map(is_tracer, stacks)):
            results = batches.mapped(member, varies, 1)(*stacks)
        else:
            results = _looped(member, stacks, varies, size)
    return results, [0] * len(results)


def _looped(member: Any, stacks: Sequence[Array], varies: Sequence[bool], size: int) -> list[Array]:
    """A loop of JAX's would be compiled for each eager call."""
    pairs = list(zip(stacks, varies, strict=True))
    each = [member(*(a[index] if flag else a for a, flag in pairs)) for index in range(size)]
    return [jnp.stack(parts) for parts in zip(*each, strict=True)]


_call = primitives.primitive(
    "on_host",
    apply=_apply,
    types=lambda *_, call: [jax.core.ShapedArray(r.shape, r.dtype) for r in call.results],
    batched=_batched,
    lowered=_lowered,
    lowered_on_cpu=_lowered_on_cpu,
)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _differentiable(call: HostCall, *arrays: Array) -> Sequence[Array]:
    return _call.bind(*arrays, call=call)


def _rule(call: HostCall, arrays: Any, tangents: Any) -> tuple[Any, Any]:
    """XLA gives the tangent. Reverse mode transposes it, by the host's backward pass."""
    places, moves = moving_leaves(tangents)
    moving = [arrays[place] for place in places]

    def on_xla(arrays: Sequence[Array]) -> list[Array]:
        return list(call.on_xla(*arrays))

    def forward(at: Sequence[Array], moves: Sequence[Array]) -> list[Array]:
        return tangent_at(on_xla, list(at), places, moves)

    def backward(at: Sequence[Array], cotangents: Sequence[Array]) -> list[Array]:
        moved = functools.partial(with_leaves, list(at), places)
        pull_back = jax.vjp(lambda own: on_xla(moved(own)), [at[p] for p in places])[1]
        return pull_back(list(cotangents))[0]

    with keeping_float64("jax", call.dtype):
        if (fill := call.pulled(places)) is None:
            moved = functools.partial(with_leaves, list(arrays), places)
            return jax.jvp(lambda at: on_xla(moved(at)), (moving,), (moves,))
        count = len(arrays)
        pulled = HostCall(
            (call.identity, places),
            fill,
            lambda *given: backward(given[:count], given[count:]),
            [jax.ShapeDtypeStruct(t.shape, t.dtype) for t in map(jax.typeof, moving)],
            call.dtype,
            shares_work=(*call.shares_work, count),
            pulled=functools.partial(call.pulled, places),
        )

        def shortcut(at: Sequence[Array], cotangents: Sequence[Array]) -> Sequence[Array]:
            return pulled(*at, *cotangents)

        # XLA's engine bounds its own batches.
        linear = Linear(forward, backward, call.dtype, sys.maxsize, shortcut, shortcut_derives=True)
        results = call(*arrays)
        return results, linear(results, arrays, moves)


_differentiable.defjvp(_rule, symbolic_zeros=True)


def wherever_faster(function: Callable[..., Array], array: Array, *settings: Hashable) -> Array:
    """For a function that takes either library's array, and that NumPy is much faster at."""
    if not is_within_reach([array], devices.default()):
        return function(array, *settings)

    def fill(inputs: Sequence[np.ndarray], results: Sequence[np.ndarray]) -> None:
        results[0][...] = function(inputs[0], *settings)

    def on_xla(array: Array) -> list[Array]:
        return [function(array, *settings)]

    identity = function.__module__, function.__qualname__, settings
    return HostCall(identity, fill, on_xla, jax.eval_shape(on_xla, array), array.dtype)(array)[0]
