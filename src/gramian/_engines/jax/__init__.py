"""The JAX engine: tiles compiled by XLA, or fused GPU kernels, on one device or several."""

from typing import Any

import jax
import numpy as np

from gramian._arrays import keeping_float64, library_of
from gramian._engines.jax import devices, local
from gramian._engines.jax.devices import check_device
from gramian._job import Job
from gramian._plan import Plan

__all__ = ["check_device", "plan", "run"]


def plan(job: Job) -> Plan:
    with keeping_float64("jax", job.dtype):
        return local.plan(job, devices.device_for(job))


def run(job: Job) -> Any:
    device = devices.device_for(job)
    with keeping_float64("jax", job.dtype):
        if local.is_traced(job) or any(library_of(array) == "jax" for array in job.arrays):
            return local.trimmed(local.run(job, device), job)
        with jax.core.eval_context():
            result = local.trimmed(jax.device_get(local.run(job, device)), job)
    if job.out is not None:
        job.out[...] = result
    return jax.tree.map(lambda a: np.array(a, np.intp if a.dtype.kind == "i" else None), result)
