"""A job with its tensors taken out, since autograd must be handed them one by one."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from gramian._arrays.libraries import must_stay
from gramian._arrays.tensors import is_transformed
from gramian._core.job import Job
from gramian._core.slots import Slot, arrays_of, filled, with_leaves


def tensors_of(job: Job) -> dict[Slot, Tensor]:
    return arrays_of(job, lambda value: isinstance(value, Tensor))


class Template:
    def __init__(self, job: Job, *others: Tensor) -> None:
        """`others` are further inputs of the same operation."""
        tensors = tensors_of(job)
        self.slots, self.stack = tuple(tensors), job.stack
        self._job = filled(job, dict.fromkeys(tensors, 0.0))
        if any(map(must_stay, [*tensors.values(), *others])):
            # Autograd would not notice a NumPy array that changed before the backward pass.
            arrays = {slot: getattr(self._job, slot) for slot in ("x", "y", "operand")}
            copies = {slot: array.copy() for slot, array in arrays.items() if _may_change(array)}
            self._job = filled(self._job, copies)
        if any(map(is_transformed, tensors.values())):
            # What `Points` keeps would be wrong for the next slice that `vmap` takes.
            self._job = dataclasses.replace(self._job, x_cache=None, y_cache=None)

    def job(self, values: Sequence[Any]) -> Job:
        return filled(self._job, dict(zip(self.slots, values, strict=True)))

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


def _may_change(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.flags.writeable
