"""Leaves tensors where they are, for the generic engine."""

import torch
from torch import Tensor

from gramian._core.job import Job
from gramian._core.slots import Slots
from gramian._engines import array_api
from gramian._engines.drivers import factored, stacks
from gramian._engines.interface import Prepared, Refusal, Route

_IN_PLACE = Route(stacks.prepare, factored.prepare, engine=array_api.prepare)


def prepare(job: Job, route: Route) -> Prepared:
    return _IN_PLACE.prepare(job)


def prepare_backward(job: Job, wanted: Slots, route: Route) -> Refusal:
    return Refusal()


def tensor_of(array: Tensor, device: torch.device) -> Tensor:
    return array
