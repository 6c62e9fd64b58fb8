"""Which device a job runs on, and how much memory it has."""

import math
from typing import Any

import jax

from gramian._arrays.devices import freed_for_jax, jax_devices
from gramian._arrays.libraries import is_tracer, library_of
from gramian._arrays.memory import DENSE_REMEDY, require_memory
from gramian._core.job import Job

_LARGEST_TILE_BUDGET = 4 << 30
_USUAL_TILES = 1 << 30


def check_device(device: Any) -> None:
    if device is None:
        jax_devices()  # before anything else starts JAX
    named(device)


def named(device: Any) -> Any:
    if not isinstance(device, str):
        return device
    try:
        return jax_devices(device)[0]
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
    return default()


def default() -> Any:
    chosen = jax.default_device.value
    return jax.local_devices()[0] if chosen is None else named(chosen)


def make_room(job: Job, device: Any, result: int = 0) -> int | None:
    """The bytes that are free, after trying to free those of tiles and of a result."""
    return freed_for_jax(device, result + min(_dense_bytes(job), _USUAL_TILES))


def require_room(job: Job, device: Any) -> None:
    """Refuse a dense result that the device cannot hold."""
    if job.reduction.stores_matrix:
        require_memory(
            job.shape, job.dtype, DENSE_REMEDY, make_room(job, device, _dense_bytes(job))
        )
    else:
        make_room(job, device)


def _dense_bytes(job: Job) -> int:
    return math.prod(job.shape) * job.dtype.itemsize


def tile_budget(job: Job, device: Any) -> int:
    """Bytes for tiles: half of the working memory."""
    return min(_LARGEST_TILE_BUDGET, _working_memory(job, device) // 2)


def block_budget(job: Job, device: Any) -> int:
    """Bytes for the points of streamed blocks, and as many again for their dense results."""
    return _working_memory(job, device) // 4


def _working_memory(job: Job, device: Any) -> int:
    # From the device's size and not its free memory, so that the same call gives the same bits.
    memory = device.memory_stats()
    return job.options.max_memory or (
        memory["bytes_limit"] // 2 if memory else job.options.budget()
    )
