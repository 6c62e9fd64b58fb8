"""What a device can hold, and how JAX and PyTorch share a GPU."""

import functools
import importlib
import os
import sys
from typing import Any

import array_api_compat
import numpy as np

from gramian._arrays.libraries import (
    Array,
    Namespace,
    device_of,
    is_tracer,
    library_of,
    namespace_of,
)
from gramian._arrays.tensors import is_tensor

_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"


def jax_devices(backend: str | None = None) -> list[Any]:
    """If this starts JAX, that takes a GPU's memory as it needs it, and not most of it at once."""
    return _started_jax().local_devices(backend=backend)


@functools.cache
def _started_jax() -> Any:
    is_ours = _PREALLOCATE not in os.environ
    os.environ.setdefault(_PREALLOCATE, "false")
    try:
        jax = importlib.import_module("jax")
        jax.local_devices()
        return jax
    finally:
        if is_ours:
            del os.environ[_PREALLOCATE]


def free_beside(array: Array) -> int | None:
    """Bytes that its library can still take on its GPU, from its own cache too; None on a CPU."""
    if is_tensor(array) and array.is_cuda:
        cuda, card = sys.modules["torch"].cuda, array.device
        cached = cuda.memory_reserved(card) - cuda.memory_allocated(card)
        return cuda.mem_get_info(card)[0] + cached
    if library_of(array) == "jax" and not is_tracer(array) and len(array.devices()) == 1:
        return freed_for_jax(next(iter(array.devices())), 0)
    return None


def freed_for_jax(device: Any, needed: int) -> int | None:
    """Bytes that JAX can take; None on a CPU. PyTorch gives back its cache if that is needed."""
    if not (memory := device.memory_stats()):
        return None
    used, torch = memory["bytes_in_use"], sys.modules.get("torch")
    free = memory["bytes_limit"] - used
    if torch is None or device.platform != "gpu" or not torch.cuda.is_initialized():
        return free
    # JAX knows its own limit, but not what others have taken of it.
    card, pooled = device.local_hardware_id, memory.get("pool_bytes", used) - used
    if needed > pooled and needed > torch.cuda.mem_get_info(card)[0]:
        torch.cuda.empty_cache()
        return min(free, pooled + torch.cuda.mem_get_info(card)[0])
    return free


def has_float64(array: Array) -> bool:
    """Whether its device has; Apple's GPUs have not."""
    if library_of(array) != "other":
        return True
    return _has_float64(namespace_of(array), device_of(array))


@functools.cache
def _has_float64(xp: Namespace, device: Any) -> bool:
    info = getattr(xp, "__array_namespace_info__", None)
    return info is None or "float64" in info().dtypes(device=device, kind="real floating")


def device_with_float64(array: Array) -> Any:
    """Its own, or else the host as its library names that."""
    if has_float64(array):
        return device_of(array)
    if is_tensor(array):
        return sys.modules["torch"].device("cpu")
    return device_of(namespace_of(array).from_dlpack(np.empty(0)))


def where_float64_is(array: Array) -> Array:
    """Still in its library, so gradients follow it."""
    if has_float64(array):
        return array
    return array_api_compat.to_device(array, device_with_float64(array))
