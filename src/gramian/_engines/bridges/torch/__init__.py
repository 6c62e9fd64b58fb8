"""PyTorch tensors: another engine computes, and autograd sees one operation with its derivatives.

A *carrier* is a module that carries a job to an engine: `on_host`, `on_jax` or `generic`.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gramian._arrays.libraries import must_stay
from gramian._arrays.tensors import outside_transforms, require_eager, uncompiled, without_autocast
from gramian._core.job import Job
from gramian._core.plan import Plan
from gramian._core.reductions import Paired, TopK
from gramian._core.slots import filled
from gramian._engines import array_api
from gramian._engines.bridges.torch import generic, on_host, on_jax, recomputed, trial
from gramian._engines.bridges.torch.operations import (
    Composite,
    Operation,
    Places,
    Shortcut,
    Tensors,
    apply,
)
from gramian._engines.bridges.torch.template import Template, tensors_of
from gramian._engines.drivers import factored
from gramian._engines.interface import Prepared, Refusal, Route


def prepare(job: Job, route: Route) -> Prepared:
    """Tensors may be readable only inside the operation, so that is where engines are asked."""

    def run(job: Job) -> Any:
        if job.out is not None:
            raise TypeError("out= cannot hold a result that records gradients; leave it out")
        return _Run(job, route).result(job)

    return Prepared(uncompiled(run), uncompiled(lambda: _Run(job, route).plan(job)))


class _Run:
    """It outlives the call, in autograd's graph, so it holds none of the job's tensors."""

    def __init__(self, job: Job, route: Route) -> None:
        lead: Any = job.lead
        self.route, self.device, self.notes = route, lead.device, tuple[str, ...]()
        self.is_tracked = any(map(must_stay, tensors_of(job).values()))
        self.is_factored = factored.applies(job)
        self.hides = trial.hides_tensors(job, self.device)
        has_derivatives = job.finish and not job.reduction.pairs_rows
        # Then autograd follows the generic engine step by step, and keeps what it needs.
        self.is_followed = self.hides or (self.is_tracked and not has_derivatives)
        self.carrier: Any = generic
        if not (self.is_followed or (self.is_factored and self.device.type != "cpu")):
            self.carrier = self._first_able(job)

    def _first_able(self, job: Job) -> Any:
        for carrier in (on_host, on_jax):
            if (refusal := carrier.refusal(job, self.device)) is None:
                return carrier
            self.notes += (refusal.reason,) * bool(refusal.reason)
        return on_host if job.options.asks_for_jax else generic

    def plan(self, job: Job) -> Plan:
        plan, needs = self.carrier.prepare(job, self.route).plan(), 0
        slots = tuple(slot for slot, tensor in tensors_of(job).items() if tensor.requires_grad)
        notes = [*plan.notes, *self.notes]
        if self.is_followed:
            notes.append("autograd keeps every tile: make the kernel's tensors its parameters")
            needs = plan.memory * job.shape[0] * job.shape[1] // (plan.tile[0] * plan.tile[1])
        elif slots and self.is_factored:
            notes.append("gradients: PyTorch, through the same features")
            features = generic.prepare(job, self.route).plan().tile[1]
            needs = 3 * sum(job.shape) * features * job.dtype.itemsize
        elif slots:
            backward = self.carrier.prepare_backward(job, slots, self.route)
            if isinstance(backward, Refusal):
                why = f", as {backward.reason}" * bool(backward.reason)
                notes.append(f"gradients: PyTorch, recomputing each tile{why}")
                needs = recomputed.tile_of(job, self.device.type == "cpu")[1]
            else:
                notes.append(f"gradients: {backward.way}, recomputing each tile")
                needs = backward.memory
        return dataclasses.replace(plan, memory=max(plan.memory, needs), notes=tuple(notes))

    def result(self, job: Job) -> Any:
        require_eager()
        if self.is_followed:
            return generic.prepare(job, self.route).run(job)
        if not self.is_tracked:
            return self._untracked(job)
        self.template, tensors = Template(job), tensors_of(job).values()
        if type(job.reduction) is TopK:
            values, columns = apply(Composite(self._forward), *(t.detach() for t in tensors))
            return values + _moving_zeros(job, columns), columns
        if self.is_factored:
            reference: Operation = Composite(lambda *t: (factored.run(self.template.job(t)),))
            return apply(Shortcut(self._forward, reference), *tensors)[0]
        self.reference = recomputed.operation(
            job, self.template, self.device.type == "cpu", self.carrier is on_host
        )
        parts = apply(Shortcut(self._forward, self.reference, self._backward), *tensors)
        return parts if self.has_parts else parts[0]

    @outside_transforms
    def _untracked(self, job: Job) -> Any:
        tensors = {slot: tensor.detach() for slot, tensor in tensors_of(job).items()}
        with without_autocast(next(iter(tensors.values()))):
            return self._carried(filled(job, tensors))

    def _carried(self, job: Job) -> Any:
        result = self.carrier.prepare(job, self.route).run(job)
        if isinstance(result, tuple):
            return tuple(self.carrier.tensor_of(part, self.device) for part in result)
        return self.carrier.tensor_of(result, self.device)

    def _forward(self, *tensors: Tensor) -> Tensors:
        result = self._carried(self.template.job(tensors))
        self.has_parts = isinstance(result, tuple)
        return result if self.has_parts else (result,)

    def _backward(self, places: Places) -> Callable[..., Tensors]:
        slots = tuple(self.template.slots[place] for place in places)

        def gradients(*tensors: Tensor) -> Tensors:
            inputs, cotangent = tensors[: len(self.template.slots)], tensors[-1]
            backward = self.carrier.prepare_backward(self.template.job(inputs), slots, self.route)
            if self.has_parts or isinstance(backward, Refusal):
                return self.reference.pulled(len(inputs), places)(*tensors)
            arrays = map(backward.run(cotangent).get, slots)
            return tuple(
                self.carrier.tensor_of(array, inputs[place].device).to(inputs[place].dtype)
                for array, place in zip(arrays, places, strict=True)
            )

        return gradients


def _moving_zeros(job: Job, columns: Tensor) -> Tensor:
    """Zeros with the derivatives of the entries at those columns of each row."""
    x, y = (
        torch.as_tensor(s if isinstance(s, Tensor) else s.astype(job.dtype), device=columns.device)
        for s in (job.x, job.y)
    )
    members, n, m = job.stack
    firsts = torch.arange(members * n, device=columns.device)[:, None] // n * m
    chosen = (firsts + columns.clamp(0, m - 1)).flatten()  # a row of NaN may name no column
    pairs = {"x": x.repeat_interleave(columns.shape[1], dim=0), "y": y[chosen], "symmetric": False}
    values = array_api.run(dataclasses.replace(job, **pairs, reduction=Paired(), members=1))  # type: ignore[arg-type]
    return torch.where(values.isfinite(), values - values.detach(), 0).reshape(columns.shape)
