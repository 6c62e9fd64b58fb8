"""A function of JAX arrays that runs on the host in a CPU's program, and on XLA in any other."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gramian._arrays.libraries import Array, frozen, is_tracer
from gramian._arrays.memory import CACHE_LINE
from gramian._engines.bridges.jax_on_host import handler
from gramian._engines.host.compiled import jit
from gramian._engines.jax import batches, devices
from gramian._engines.jax.calculus import Places, varied
from gramian._engines.jax.operations import Arrays, Operation


@dataclass(frozen=True, eq=False, kw_only=True)
class HostCall(Operation):
    """Its `function` is the same on XLA, which also bounds its own batches."""

    identity: Hashable  # all that `fill` depends on, with a `repr` that any process would give
    fill: handler.Fill
    shares_work: Places = ()  # members of a batch that differ only here are faster on XLA
    # From the inputs and the cotangents, the gradients at some places; or given more of those,
    # that function's own gradients in turn. None leaves them to XLA.
    backward: Callable[..., handler.Fill | None] = lambda *places: None
    eager_fill: handler.Fill | None = None  # may hold what `fill`, which is kept for ever, must not

    def eagerly(self, *arrays: Array) -> Arrays:
        """Nothing is compiled, and the results are lent to JAX uncopied."""
        results = [_aligned(like.shape, like.dtype) for like in self.types]
        (self.eager_fill or self.fill)([np.asarray(array) for array in arrays], results)
        device = next((a.device for a in arrays if getattr(a, "committed", False)), None)
        return jax.device_put(results, device, may_alias=True)

    def lowered_on_cpu(self, context: Any, *arrays: Any) -> Any:
        return handler.lowered(context, arrays, self.identity, self.fill)

    def jvp(self, arrays: Arrays, places: Places, moves: Arrays) -> tuple[Arrays, Arrays]:
        """XLA gives the tangents. Reverse mode transposes them, by the host's backward pass."""
        if (fill := self.backward(places)) is None:
            return jax.jvp(*varied(lambda at: self.function(*at), arrays, places), moves)
        on_xla = self.pulled(list(map(jax.typeof, arrays)), places, (*range(len(self.types)),))
        on_host = HostCall(
            on_xla.function,
            [jax.core.ShapedArray(like.shape, like.dtype) for like in on_xla.types],
            self.dtype,
            identity=(self.identity, places),
            fill=fill,
            shares_work=(*self.shares_work, len(arrays)),
            backward=functools.partial(self.backward, places),
        )
        return self(*arrays), self.tangents(arrays, places, moves, lambda _: on_host)

    def batched(self, arrays: Arrays, axes: Sequence[int | None], size: int) -> Arrays:
        """One member after another, each on all cores."""
        varies = [axis is not None for axis in axes]
        shares = all(place in self.shares_work for place in np.flatnonzero(varies))
        if shares or not size or not is_within_reach(arrays, jax.local_devices(backend="cpu")[0]):
            return jax.vmap(self.function, tuple(axes))(*arrays)
        if size > 1 and any(is_tracer(frozen(array)) for array in arrays):
            return batches.mapped(self, varies, 1)(*arrays)
        # A loop of JAX's would be compiled for each eager call.
        pairs = list(zip(arrays, varies, strict=True))
        each = [self(*(a[index] if flag else a for a, flag in pairs)) for index in range(size)]
        return [jnp.stack(parts) for parts in zip(*each, strict=True)]


def is_within_reach(arrays: Sequence[Array], device: Any) -> bool:
    """Whether the arrays are on one CPU device, as far as can be told."""
    if device.platform != "cpu" or isinstance(jit.host(), str):
        return False
    # An eager transformation hands on its NumPy arguments as they are.
    if any(isinstance(a, jax.Array) and not is_tracer(a) and len(a.devices()) > 1 for a in arrays):
        return False
    meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(a).sharding.mesh for a in arrays)]
    return not any(mesh.size > 1 or mesh.manual_axes or mesh.explicit_axes for mesh in meshes)


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :][:size].view(dtype).reshape(shape)


def wherever_faster(function: Callable[..., Array], array: Array, *settings: Hashable) -> Array:
    """For a function that takes either library's array, and that NumPy is much faster at."""
    if not is_within_reach([array], devices.default()):
        return function(array, *settings)

    def fill(inputs: Sequence[np.ndarray], results: Sequence[np.ndarray]) -> None:
        results[0][...] = function(inputs[0], *settings)

    def on_xla(array: Array) -> list[Array]:
        return [function(array, *settings)]

    identity = function.__module__, function.__qualname__, settings
    types = jax.make_jaxpr(on_xla)(array).out_avals
    return HostCall(on_xla, types, array.dtype, identity=identity, fill=fill)(array)[0]
