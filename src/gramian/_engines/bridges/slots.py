"""A job's arrays one by one, as another library's automatic differentiation must be handed them."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from gramian._core.gradients import Gradients, Wanted, with_leaves
from gramian._core.job import Job

Slot: TypeAlias = str | int  # a field of the job, or a place among its kernel's leaves


def arrays_of(job: Job, is_taken: Callable[[Any], bool]) -> dict[Slot, Any]:
    fields = {"x": job.x, "y": None if job.symmetric else job.y, "operand": job.operand}
    values: list[tuple[Slot, Any]] = [*fields.items(), *enumerate(job.kernel._leaves())]
    return {slot: value for slot, value in values if value is not None and is_taken(value)}


def filled(job: Job, values: Mapping[Any, Any]) -> Job:
    fields = {slot: value for slot, value in values.items() if isinstance(slot, str)}
    if job.symmetric and "x" in fields:
        fields["y"] = fields["x"]
    if leaves := {slot: value for slot, value in values.items() if isinstance(slot, int)}:
        fields["kernel"] = with_leaves(job.kernel, leaves)
    return dataclasses.replace(job, **fields)


def wanted_at(slots: Sequence[Slot]) -> Wanted:
    leaves = tuple(slot for slot in slots if isinstance(slot, int))
    return Wanted("x" in slots, "y" in slots, "operand" in slots, leaves)


def in_order(gradients: Gradients, slots: Sequence[Slot]) -> list[Any]:
    leaves = iter(gradients.leaves)
    return [next(leaves) if isinstance(slot, int) else getattr(gradients, slot) for slot in slots]
