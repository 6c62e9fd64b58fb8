"""Derivatives of any order on the host's engines, in place of PyTorch's sweeps over tiles."""

import dataclasses
from typing import NamedTuple

import numpy as np
from torch import Tensor

from gramian._arrays.tensors import array_of
from gramian._core.job import Job
from gramian._engines import host
from gramian._engines.bridges.torch import on_host
from gramian._engines.bridges.torch.operations import Operation, Places, Tensors
from gramian._engines.bridges.torch.template import Template
from gramian._engines.drivers import backward
from gramian._engines.host.derivatives import Derivative
from gramian._engines.interface import Refusal


class Derived(NamedTuple):
    """The same operation as `reference`, which runs where the kernel has no derived formula."""

    reference: Operation
    template: Template
    derivative: Derivative

    def __call__(self, *tensors: Tensor) -> Tensors:
        run = backward.prepare_derivative(self._job(tensors), self.derivative)
        if isinstance(run, Refusal):
            return self.reference(*tensors)
        given = dict(zip(self.derivative.names, tensors, strict=True))
        likes = (given.get(name, tensors[-1]) for name in self.derivative.results)
        pairs = zip(run([array_of(tensor) for tensor in tensors]), likes, strict=True)
        return tuple(on_host.tensor_of(array, like.device).to(like.dtype) for array, like in pairs)

    def pulled(self, count: int, places: Places) -> "Derived":
        reference, derivative = self.reference.pulled(count, places), self.derivative.pulled(places)
        return Derived(reference, self.template, derivative)

    def peaks(self, tensors: Tensors) -> Tensors:
        """Of the rows of `logsumexp` or `average`; none if the reference is to do it all."""
        job = dataclasses.replace(self._job(tuple(t.detach() for t in tensors)), finish=False)
        if isinstance(backward.prepare_derivative(job, self.derivative), Refusal):
            return ()
        peaks = host.prepare(job).run(job)[0]
        # Other passes round a log differently, which far out would overflow its exponential.
        is_near = np.all(abs(peaks) * np.finfo(job.dtype).eps < 0.01)
        return (on_host.tensor_of(peaks, tensors[0].device),) if is_near else ()

    def _job(self, tensors: Tensors) -> Job:
        return on_host.converted(self.template.job(tensors[: len(self.template.slots)]))
