"""The JAX engine: tiles compiled by XLA, or fused GPU kernels, on one device or several."""

from typing import Any

import jax

from gramian._arrays import keeping_float64
from gramian._engines.jax import devices, local, sharded, stream
from gramian._engines.jax.devices import check_device
from gramian._job import Job
from gramian._plan import Plan

__all__ = ["check_device", "plan", "run"]


def plan(job: Job) -> Plan:
    device = devices.device_for(job)
    with keeping_float64("jax", job.dtype):
        if (spread := sharded.spread_of(job)) is not None:
            return sharded.plan(job, spread, device)
        if stream.applies(job, device):
            return stream.plan(job, device)
        return local.plan(job, device, local.padded_shape(job))


def run(job: Job) -> Any:
    device = devices.device_for(job)
    with keeping_float64("jax", job.dtype):
        if (spread := sharded.spread_of(job)) is not None:
            return sharded.run(job, spread, device)
        if stream.on_host(job) and not local.is_traced(job):
            return stream.run(job, device)
        if job.out is not None:
            raise TypeError(
                "out= cannot hold a traced result; leave it out under jit, grad or vmap"
            )
        devices.require_room(job, device)
        if stream.applies(job, device):
            return jax.device_put(stream.run(job, device), device)
        result = local.run(job, device, local.padded_shape(job), 0 if job.symmetric else None)
        return local.trimmed(result, job)
