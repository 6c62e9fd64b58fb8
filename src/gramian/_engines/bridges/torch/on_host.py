"""Hands tensors to the host's engines as NumPy arrays: on the CPU, with no copy."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gramian._arrays.moving import host_parameter
from gramian._arrays.tensors import array_of
from gramian._core.job import Job
from gramian._core.slots import Slots
from gramian._engines.bridges.torch.trial import needs_tensors
from gramian._engines.drivers import backward
from gramian._engines.interface import Backward, Prepared, Refusal, Route


def refusal(job: Job, device: torch.device) -> Refusal | None:
    options = job.options
    stays = options.device is None or (options.device == "gpu" and device.type == "cuda")
    if options.asks_for_host or not stays:
        return None
    if options.tensors != "auto" or device.type != "cpu":
        return Refusal()
    return Refusal("the kernel's code needs tensors") if needs_tensors(job) else None


def prepare(job: Job, route: Route) -> Prepared:
    return route.prepare_instead(converted(job))


def prepare_backward(job: Job, wanted: Slots, route: Route) -> Backward | Refusal:
    if job.options.asks_for_jax:
        return Refusal("JAX has copies of the tensors")
    prepared = backward.prepare(converted(job), wanted, route)
    if isinstance(prepared, Refusal):
        return prepared
    return prepared._replace(run=lambda cotangent: prepared.run(array_of(cotangent)))


def tensor_of(array: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(array if array.flags.writeable else array.copy()).to(device)


def _host(value: Any) -> Any:
    return array_of(value) if isinstance(value, Tensor) else value


def converted(job: Job, convert: Callable[[Any], Any] = _host) -> Job:
    """With plain numbers for parameters, and what `convert` makes of each array."""
    x, kernel = convert(job.x), job.kernel._map(lambda leaf: host_parameter(_host(leaf)))
    y = x if job.symmetric else convert(job.y)
    return dataclasses.replace(job, kernel=kernel, x=x, y=y, operand=convert(job.operand))
