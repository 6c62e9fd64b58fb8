"""Lends CUDA tensors to the JAX engines through DLPack."""

import contextlib
import dataclasses
import functools
import importlib.util
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gramian._arrays.devices import jax_devices
from gramian._arrays.libraries import Array, keeping_float64
from gramian._core.job import Job
from gramian._core.plan import Plan
from gramian._core.slots import Gradients, Slots, filled
from gramian._engines.bridges.torch import on_host, trial
from gramian._engines.interface import Backward, Prepared, Refusal, Route

_ALIGNMENT = 256  # XLA assumes that of its arguments, and a slice of a tensor need not have it


def refusal(job: Job, device: torch.device) -> Refusal | None:
    forced = job.options.tensors
    if forced == "generic" or not (device.type == "cuda" or forced == "jax"):
        return Refusal()
    if importlib.util.find_spec("jax") is None:
        return Refusal("JAX is not installed, whose GPU kernels are much faster")
    if (device.index or 0) not in _devices(device.type):
        return Refusal(f"JAX does not have {device}, and its GPU kernels are much faster")
    return None if _can_trace(job) else Refusal("JAX cannot trace the kernel's code")


@functools.cache
def _devices(platform: str) -> frozenset[int]:
    try:
        return frozenset(device.local_hardware_id or 0 for device in jax_devices(platform))
    except RuntimeError:
        return frozenset()


def _can_trace(job: Job) -> bool:
    if trial.is_ours(job.kernel):
        return True
    import jax

    function = functools.partial(trial.on_one_pair, job, xp=jax.numpy)
    try:
        jax.eval_shape(function, *trial.stand_ins(job, np.ones))
    except Exception:  # if it is a real fault, tensors will meet it too
        return False
    return not trial.needs_tensors(job)


def prepare(job: Job, route: Route) -> Prepared:
    def run(job: Job) -> Any:
        with keeping_float64("jax", job.dtype):
            return route.run(_converted(job))

    def plan() -> Plan:
        with keeping_float64("jax", job.dtype):
            return route.prepare(_converted(job)).plan()

    return Prepared(run, plan)


def prepare_backward(job: Job, wanted: Slots, route: Route) -> Backward:
    return Backward(functools.partial(_gradients, job, wanted, route), 0, "JAX")


def _gradients(job: Job, wanted: Slots, route: Route, cotangent: Tensor) -> Gradients:
    import jax

    with keeping_float64("jax", job.dtype):
        lent, leaves = _converted(job), job.kernel._leaves()
        moving = [
            getattr(lent, slot)
            if isinstance(slot, str)
            else _lent(leaves[slot].to(cotangent.device), job.dtype)
            for slot in wanted
        ]

        def result(*arrays: Array) -> Array:
            return route.run(filled(lent, dict(zip(wanted, arrays, strict=True))))

        gradients = jax.vjp(result, *moving)[1](_lent(cotangent, job.dtype))
        return dict(zip(wanted, gradients, strict=True))


def tensor_of(array: Array, device: torch.device) -> Tensor:
    """A copy in PyTorch's memory: JAX would reuse its own with no regard for PyTorch's streams."""
    with _current(device):
        borrowed = torch.from_dlpack(array.block_until_ready())
        dtype = borrowed.dtype if borrowed.is_floating_point() else torch.int64
        tensor = borrowed.to(device, dtype, copy=True)
        if device.type == "cuda":
            torch.cuda.current_stream().synchronize()
    return tensor


def _converted(job: Job) -> Job:
    """Parameters go as plain numbers, which lets JAX skip tiles. Nothing lent is cached."""
    lead = job.lead
    if lead is None:
        lead = next(leaf for leaf in job.kernel._leaves() if isinstance(leaf, Tensor))

    def lent(array: Array) -> Array:
        if array is None:
            return None
        tensor = array if isinstance(array, Tensor) else torch.from_numpy(np.array(array[:]))
        return _lent(tensor.to(lead.device), job.dtype)

    return dataclasses.replace(on_host.converted(job, lent), x_cache=None, y_cache=None)


def _lent(tensor: Tensor, dtype: np.dtype) -> Array:
    """DLPack has JAX's stream wait for PyTorch's current one."""
    import jax

    with _current(tensor.device):
        # Through one axis, since an axis of length 1 may have any stride.
        flat = tensor.detach().to(getattr(torch, dtype.name)).resolve_neg().contiguous().view(-1)
        if flat.data_ptr() % _ALIGNMENT:
            flat = flat.clone()
        return jax.dlpack.from_dlpack(flat.view(tensor.shape))


def _current(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    return torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext()
