"""Which device a job runs on, and how much memory it has."""

from typing import Any

import jax

from gramian._arrays import is_tracer, library_of
from gramian._job import Job
from gramian._memory import available_host_memory

_DEFAULT_TILE_MEMORY = 4 << 30


def check_device(device: Any) -> None:
    if device is not None:
        named(device)


def named(device: Any) -> Any:
    if not isinstance(device, str):
        return device
    try:
        return jax.local_devices(backend=device)[0]
    except RuntimeError as error:
        raise ValueError(
            f"device={device!r} was asked for, but JAX finds none ({error}). For an NVIDIA GPU, "
            "run in gramian's folder: pip install '.[cuda13]', or '.[cuda12]' for older drivers"
        ) from error


def concrete(array: Any) -> bool:
    return library_of(array) == "jax" and not is_tracer(array)


def device_for(job: Job) -> Any:
    """The one asked for, else the one the input lives on, else JAX's default."""
    if job.options.device is not None:
        return named(job.options.device)
    placed = [array for array in job.arrays if concrete(array) and array.committed]
    if placed:
        return min(placed[0].sharding.addressable_devices, key=lambda device: device.id)
    default = jax.config.jax_default_device
    return jax.local_devices()[0] if default is None else named(default)


def free_memory(device: Any) -> int:
    statistics = device.memory_stats()
    if not statistics:
        return available_host_memory()
    return statistics["bytes_limit"] - statistics["bytes_in_use"]


def tile_budget(job: Job, device: Any) -> int:
    """From the device's size and not its free memory, so that results do not depend on that."""
    if job.options.max_memory is not None:
        return job.options.max_memory // 2
    statistics = device.memory_stats()
    return min(_DEFAULT_TILE_MEMORY, statistics["bytes_limit"] // 8) if statistics else 1 << 28
