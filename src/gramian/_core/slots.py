"""A job's arrays one by one, as automatic differentiation takes them, and gradients in them."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from gramian._arrays.libraries import Array
from gramian._core.formula import Expression
from gramian._core.job import Job

# "x", "y", "operand", or a place among the kernel's leaves. In a symmetric job "x" is both sides.
Slot: TypeAlias = str | int
Slots: TypeAlias = tuple[Slot, ...]
Gradients: TypeAlias = dict[Slot, Array]  # of Σ cotangent ∘ result, each in the shape of its array


def arrays_of(job: Job, is_taken: Callable[[Any], bool] = lambda _: True) -> dict[Slot, Any]:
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


def with_leaves(kernel: Expression, changes: Mapping[int, Any]) -> Expression:
    """A copy with the leaves at some places replaced, unvalidated."""
    leaves = iter([changes.get(place, leaf) for place, leaf in enumerate(kernel._leaves())])
    return kernel._map(lambda _: next(leaves))


def in_a_block(job: Job, wanted: Slots) -> Slots:
    """A block of a symmetric job has two sides."""
    return (*wanted, "y") if job.symmetric and "x" in wanted else wanted


def added_up(job: Job, wanted: Slots, blocks: Iterable[tuple[Any, Any, Gradients]]) -> Gradients:
    """On the host, from each block's rows of X, its rows of Y, and its own gradients."""
    arrays = arrays_of(job)
    totals = {
        slot: np.zeros(np.shape(arrays[slot]), float if isinstance(slot, int) else job.dtype)
        for slot in wanted
    }
    for rows, columns, gradients in blocks:
        for slot, gradient in gradients.items():
            place = ... if isinstance(slot, int) else rows if slot == "x" else columns
            totals["x" if slot == "y" and job.symmetric else slot][place] += gradient
    return totals
