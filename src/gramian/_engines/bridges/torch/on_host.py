"""Hands tensors to the host's engines as NumPy arrays: on the CPU, with no copy."""

import dataclasses
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gramian._arrays.libraries import FLOAT64
from gramian._arrays.moving import host_parameter
from gramian._arrays.tensors import array_of
from gramian._core.gradients import Gradients, Wanted
from gramian._core.job import Job
from gramian._core.plan import Plan
from gramian._engines import host, route
from gramian._engines.bridges.torch.trial import needs_tensors
from gramian._engines.drivers import approximating, widening


def obstacle(job: Job, device: torch.device) -> str | None:
    options = job.options
    stays = options.device is None or (options.device == "gpu" and device.type == "cuda")
    if options.asks_for_host or not stays:
        return None
    if options.tensors != "auto" or device.type != "cpu":
        return ""
    return "the kernel's code needs tensors" if needs_tensors(job) else None


def plan(job: Job) -> Plan:
    return route.plan(_converted(job))


def run(job: Job) -> Any:
    return route.run(_converted(job))


def gradient_obstacle(job: Job, wanted: Wanted) -> str | None:
    if job.options.asks_for_jax:
        return "JAX has copies of the tensors"
    return host.gradient_obstacle(_to_differentiate(job), wanted)


def gradient_plan(job: Job, wanted: Wanted) -> tuple[str, int]:
    way = "products within the tolerance, or else " * (job.options.tolerance is not None)
    return f"{way}compiled loops", host.gradient_memory(_to_differentiate(job), wanted)


def gradients(job: Job, cotangent: Tensor, wanted: Wanted) -> Gradients:
    return approximating.gradients(_to_differentiate(job), array_of(cotangent), wanted)


def tensor_of(array: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(array if array.flags.writeable else array.copy()).to(device)


def parameter_of(value: Any) -> Any:
    return host_parameter(_host(value))


def _host(value: Any) -> Any:
    return array_of(value) if isinstance(value, Tensor) else value


def _to_differentiate(job: Job) -> Job:
    """A parameter may prove to need float64, now that its value is seen."""
    job = _converted(job)
    return job if widening.obstacle(job) is not None else dataclasses.replace(job, dtype=FLOAT64)


def _converted(job: Job) -> Job:
    if __name__ not in job.memo:
        x, operand = _host(job.x), _host(job.operand)
        y = x if job.symmetric else _host(job.y)
        kernel = job.kernel._map(parameter_of)
        job.memo[__name__] = dataclasses.replace(job, kernel=kernel, x=x, y=y, operand=operand)
    return job.memo[__name__]
