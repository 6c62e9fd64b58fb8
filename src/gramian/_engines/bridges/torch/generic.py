"""Leaves tensors where they are, for the generic engine."""

from typing import Any

import torch
from torch import Tensor

from gramian._core.gradients import Wanted
from gramian._core.job import Job
from gramian._core.plan import Plan
from gramian._engines import array_api
from gramian._engines.drivers import factored, stacks
from gramian._engines.interface import Choice, first_able


def obstacle(job: Job, device: torch.device) -> None:
    return None


def plan(job: Job) -> Plan:
    return _choose(job).plan()


def run(job: Job) -> Any:
    return _choose(job).run()


def gradient_obstacle(job: Job, wanted: Wanted) -> str:
    return ""


def tensor_of(array: Tensor, device: torch.device) -> Tensor:
    return array


def _choose(job: Job) -> Choice:
    return first_able((stacks, factored, array_api), job)
