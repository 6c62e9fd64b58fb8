"""The JAX engine: tiles compiled by XLA, or fused GPU kernels, on one device or several."""

import dataclasses
from typing import Any

import jax
import numpy as np

from gramian._arrays.libraries import Array, keeping_float64
from gramian._core.job import Cache, Job
from gramian._core.plan import Plan
from gramian._engines.interface import Prepared
from gramian._engines.jax import devices, local, sharded, stream
from gramian._engines.jax.devices import check_device

__all__ = ["check_device", "prepare"]


def prepare(job: Job) -> Prepared:
    return Prepared(_run, lambda: _plan(job))


def _plan(job: Job) -> Plan:
    device = devices.device_for(job)
    with keeping_float64("jax", job.dtype):
        if (spread := sharded.spread_of(job)) is not None:
            return sharded.plan(job, spread, device)
        if stream.applies(job, device):
            return stream.plan(job, device)
        return local.plan(job, device, local.padded_shape(job))


def _run(job: Job) -> Any:
    device = devices.device_for(job)
    with keeping_float64("jax", job.dtype):
        if (spread := sharded.spread_of(job)) is not None:
            return sharded.run(_detached(job), spread, device)
        if stream.on_host(job) and not local.is_traced(job):
            devices.make_room(job, device)
            return stream.run(job, device)
        if job.out is not None:
            raise TypeError(
                "out= cannot hold a traced result; leave it out under jit, grad or vmap"
            )
        devices.require_room(job, device)
        if stream.applies(job, device):
            return jax.device_put(stream.run(job, device), device)
        diagonal = 0 if job.symmetric else None
        result = local.run(_detached(job), device, local.padded_shape(job), diagonal)
        return local.trimmed(result, job)


def _detached(job: Job) -> Job:
    """JAX reads a host array after the call returns, when the caller may have reused it."""

    def own(array: Array, cache: Cache | None) -> Array:
        if cache is not None or not isinstance(array, np.ndarray):  # `Points` is a snapshot
            return array
        if array.strides[0] == 0:  # the ones behind a sum
            return np.broadcast_to(array[:1].copy(), array.shape)
        return array.copy()

    x = own(job.x, job.x_cache)
    y = x if job.symmetric else own(job.y, job.y_cache)
    return dataclasses.replace(job, x=x, y=y, operand=own(job.operand, None))
