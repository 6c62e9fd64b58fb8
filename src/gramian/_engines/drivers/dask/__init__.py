"""The driver for Dask arrays: a lazy graph whose tasks run the local engine on one block each."""

import dataclasses
from typing import Any

import numpy as np

from gramian._core.job import Job
from gramian._core.plan import Plan
from gramian._engines.drivers.dask.blocks import cut
from gramian._engines.drivers.dask.graph import Graph
from gramian._engines.drivers.dask.tasks import Work
from gramian._engines.interface import Prepared, Route


def prepare(job: Job, route: Route) -> Prepared:
    return Prepared(lambda job: Graph(job, route).result(), lambda: _plan(job, route))


def _plan(job: Job, route: Route) -> Plan:
    """The local plan of the largest block, as far as its shape alone decides it."""
    rows, columns, memory = cut(job)

    def stand_in(array: Any, count: int) -> np.ndarray:
        return np.broadcast_to(np.zeros((), job.dtype), (count, *array.shape[1:]))

    x, y = stand_in(job.x, max(rows)), stand_in(job.y, max(columns))
    operand = None if job.operand is None else stand_in(job.operand, len(y))
    local = route.prepare(Work(job, route, memory).block(x, y, operand)).plan()
    note = (
        f"{len(rows)} × {len(columns)} blocks of up to {len(x):,} × {len(y):,}, each on one thread "
        f"of the {local.engine} engine, which plans again from the block's data; memory is per task"
    )
    return dataclasses.replace(local, engine="dask", memory=memory, notes=(note,))
