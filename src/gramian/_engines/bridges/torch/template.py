"""A job with its tensors taken out, since autograd must be handed them one by one."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from torch import Tensor

from gramian._arrays.libraries import must_stay
from gramian._arrays.tensors import is_transformed
from gramian._core.gradients import Gradients, Wanted, with_leaves
from gramian._core.job import Job

Slot: TypeAlias = str | int  # a field of the job, or a place among its kernel's leaves


def tensors_of(job: Job) -> dict[Slot, Tensor]:
    fields = {"x": job.x, "y": None if job.symmetric else job.y, "operand": job.operand}
    values: dict[Slot, Any] = {**fields, **dict(enumerate(job.kernel._leaves()))}  # type: ignore[dict-item]
    return {slot: value for slot, value in values.items() if isinstance(value, Tensor)}


class Template:
    def __init__(self, job: Job, *others: Tensor) -> None:
        """`others` are further inputs of the same operation."""
        tensors = tensors_of(job)
        self.slots, self.stack = tuple(tensors), job.stack
        self._job = _filled(job, dict.fromkeys(tensors, 0.0))
        if any(map(must_stay, [*tensors.values(), *others])):
            # Autograd would not notice a NumPy array that changed before the backward pass.
            arrays = {slot: getattr(self._job, slot) for slot in ("x", "y", "operand")}
            copies = {slot: array.copy() for slot, array in arrays.items() if _may_change(array)}
            self._job = _filled(self._job, copies)  # type: ignore[arg-type]
        if any(map(is_transformed, tensors.values())):
            # What `Points` keeps would be wrong for the next slice that `vmap` takes.
            self._job = dataclasses.replace(self._job, x_cache=None, y_cache=None)

    def job(self, values: Sequence[Any]) -> Job:
        return _filled(self._job, dict(zip(self.slots, values, strict=True)))

    def block(self, rows: slice, columns: slice, blocks: dict[Slot, Tensor]) -> Job:
        """The job of one tile, given that tile's part of each tensor; `y` too if it is `x`."""
        job, stack, points = self._job, self.stack, self.stack.points(rows, columns)
        cuts = {"x": rows, "y": points, "operand": points}
        x, y, operand = (self._part(slot, span, blocks) for slot, span in cuts.items())
        block = job.holding(x, y, operand, stack.shift(rows, columns), stack.count(rows))
        leaves = {slot: value for slot, value in blocks.items() if isinstance(slot, int)}
        return dataclasses.replace(block, kernel=with_leaves(job.kernel, leaves))

    def _part(self, slot: str, span: slice, blocks: dict[Slot, Tensor]) -> Any:
        whole = getattr(self._job, slot)
        return blocks[slot] if slot in blocks else None if whole is None else whole[span]


def wanted_at(slots: Sequence[Slot]) -> Wanted:
    leaves = tuple(slot for slot in slots if isinstance(slot, int))
    return Wanted("x" in slots, "y" in slots, "operand" in slots, leaves)


def in_order(gradients: Gradients, slots: Sequence[Slot]) -> list[Any]:
    leaves = iter(gradients.leaves)
    return [next(leaves) if isinstance(slot, int) else getattr(gradients, slot) for slot in slots]


def _filled(job: Job, values: dict[Slot, Any]) -> Job:
    fields = {slot: value for slot, value in values.items() if isinstance(slot, str)}
    if job.symmetric and "x" in fields:
        fields["y"] = fields["x"]
    if leaves := {slot: value for slot, value in values.items() if isinstance(slot, int)}:
        fields["kernel"] = with_leaves(job.kernel, leaves)
    return dataclasses.replace(job, **fields)


def _may_change(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.flags.writeable
