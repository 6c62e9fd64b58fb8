"""A stack on JAX, as `vmap` of one member. Host arrays go to the device and come back."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from gramian._arrays.libraries import Array, host_block, keeping_float64, library_of, namespace_of
from gramian._core.job import Job
from gramian._core.plan import Plan
from gramian._core.stack import by_member
from gramian._engines.interface import Prepared, Route

_COPIES = 4  # of the points and the result, between the host and the device


def most_members(job: Job) -> int:
    """Under `vmap` the members share the budget for tiles, so only copies count."""
    members, n, m = job.stack
    if job.lead is not None:
        return members
    numbers = (n + m) * (job.features + job.vectors)
    numbers += n * (m if job.reduction.stores_matrix else job.partial_size)
    return max(1, job.options.budget() // (2 * _COPIES * numbers * job.dtype.itemsize))


def prepare(job: Job, rest: Route) -> Prepared:
    def plan() -> Plan:
        return rest.prepare(job.block(slice(0, job.stack.rows), slice(0, job.shape[1]))).plan()

    return Prepared(lambda job: _run(job, rest), plan)


def _run(job: Job, rest: Route) -> Any:
    def members_of(array: Array) -> Array:
        if library_of(array) == "host":
            array = host_block(array, slice(None), job.dtype)
        return by_member(array, job.members, namespace_of(array))

    def one(x: Array, y: Array, operand: Array | None = None) -> Any:
        member = job.holding(x, x if job.symmetric else y, operand, 0)
        return rest.run(replace(member, finish=job.finish))

    with keeping_float64("jax", job.dtype):
        results = jax.vmap(one)(*map(members_of, job.arrays))
        if job.lead is None:
            results = jax.tree.map(np.array, results)
        return jax.tree.map(lambda part: part.reshape(-1, *part.shape[2:]), results)
