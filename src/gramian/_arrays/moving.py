"""Arrays on their way to the host, and results on their way back."""

import contextlib
import sys
from typing import Any

import array_api_compat
import numpy as np

from gramian._arrays.libraries import (
    FLOAT64,
    Array,
    device_of,
    is_tracer,
    library_of,
    must_stay,
    namespace_of,
)
from gramian._arrays.placement import is_sharded
from gramian._arrays.tensors import array_of, is_tensor, outside_transforms


def to_host(value: Any) -> Any:
    library = library_of(value)
    if library == "host":
        return value
    if must_stay(value):
        raise ValueError(
            "an array that is traced or records gradients cannot move to another library; "
            "leave backend and device out"
        )
    if library != "other":
        return np.asarray(value)
    if is_tensor(value):
        return outside_transforms(array_of)(value)
    return np.from_dlpack(value, device="cpu")


def viewed(array: Array) -> Array | None:
    """Its values on the host, where reading them takes no transfer; else None."""
    library = library_of(array)
    if library == "host":
        return array
    if is_tensor(array):
        with contextlib.suppress(RuntimeError):  # under `torch.func`
            return array_of(array) if array.is_cpu else None
        return None
    is_here = library != "dask" and is_in_host_memory(array) and not is_sharded(array)
    return to_host(array) if is_here else None


def is_in_host_memory(lead: Array | None) -> bool:
    """As far as can be told: a tracer has no device."""
    if library_of(lead) == "jax":
        return not is_tracer(lead) and all(d.platform == "cpu" for d in lead.devices())  # type: ignore[union-attr]
    return lead is None or is_on_cpu(lead)


def is_on_cpu(array: Array) -> bool:
    return "cpu" in str(device_of(array)).lower()


def is_host_parameter(value: Any) -> bool:
    return type(value) in (float, np.float64) or (
        type(value) is np.ndarray and value.ndim > 0 and value.dtype == FLOAT64
    )


def host_parameter(value: Any) -> Any:
    """An array's value is not checked, so unless positive it keeps an array's arithmetic."""
    array = np.asarray(to_host(value), dtype=np.float64)
    return float(array) if type(value) is float or (not array.ndim and array > 0) else array[()]


def sent_like(result: Any, home: Array) -> Any:
    if isinstance(result, tuple):
        return tuple(sent_like(part, home) for part in result)
    device = (
        None if is_tracer(home) or library_of(home) == "dask" else array_api_compat.device(home)
    )
    if is_sharded(home) and device is not None:
        # The result's axes need not be the input's, so every device gets all of it.
        jax = sys.modules["jax"]
        device = jax.NamedSharding(home.sharding.mesh, jax.P())
    return namespace_of(home).asarray(result, device=device)
