"""Tries a user's kernel on one pair, to learn what its code needs."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from array_api_compat import torch as torch_namespace
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gramian._arrays.libraries import Array, Namespace, must_stay
from gramian._core.formula import Expression, Formula, is_built_in
from gramian._core.job import Job


def is_ours(kernel: Expression) -> bool:
    return all(map(is_built_in, kernel._terms()))


def on_one_pair(job: Job, kernel: Expression, point: Array, xp: Namespace) -> Array:
    formula = Formula(kernel)
    embedded = [(statistic, statistic.embed(point, xp)) for statistic in formula.statistics]
    return job.reduction.view(formula, [s.paired(p, p, xp) for s, p in embedded], xp)


def stand_ins(job: Job, ones: Callable[[Any], Any]) -> tuple[Expression, Array]:
    """The kernel with ones in place of its arrays, and a point."""
    kernel = job.kernel._map(lambda leaf: leaf if type(leaf) is float else ones(leaf.shape))
    return kernel, ones((1, job.features))


def needs_tensors(job: Job) -> bool:
    """Whether the kernel calls PyTorch itself, and not only its `xp`."""
    if is_ours(job.kernel):
        return False
    given = stand_ins(job, lambda shape: np.ones(shape) if shape else 1.0)
    try:
        with np.errstate(all="ignore"), _Watcher() as watcher:
            on_one_pair(job, *given, np)
    except Exception:  # if it is a real fault, tensors will meet it too
        return True
    return bool(watcher.seen)


def hides_tensors(job: Job, device: torch.device) -> bool:
    """Whether the kernel reads a tensor that has derivatives and is not one of its parameters."""
    if is_ours(job.kernel):
        return False
    dtype = getattr(torch, job.dtype.name)
    kernel, point = stand_ins(job, lambda shape: torch.ones(shape, dtype=dtype, device=device))
    with _Watcher(point, *kernel._leaves()) as watcher:
        on_one_pair(job, kernel, point, torch_namespace)
    return any(map(must_stay, watcher.strangers))


class _Watcher(TorchFunctionMode):
    def __init__(self, *known: Any) -> None:
        super().__init__()
        self.seen = {id(tensor): tensor for tensor in _tensors_in(known)}
        self.strangers: list[Tensor] = []  # those that were made before it watched

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        used = list(_tensors_in([args, [*(kwargs or {}).values()]]))
        self.strangers += [tensor for tensor in used if id(tensor) not in self.seen]
        result = func(*args, **kwargs or {})
        self.seen |= {id(tensor): tensor for tensor in _tensors_in([used, result])}
        return result


def _tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors_in(item)
