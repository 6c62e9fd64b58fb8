"""Runs a job on the tiles of either maker, and describes how it would."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from gramian._arrays.libraries import host_block
from gramian._core.plan import Plan
from gramian._core.progress import progress_bar
from gramian._engines.host.dense import store
from gramian._engines.host.reduce import concluded, reduce_rows
from gramian._engines.host.schedule import Schedule
from gramian._engines.host.symmetric import multiply_symmetric
from gramian._engines.host.tiles import Advance, Tiles


def execute(tiles: Tiles) -> Any:
    job = tiles.job
    if job.options.progress:
        with progress_bar(True, job.shape[0] * job.shape[1], "pairs") as advance:
            return _execute(tiles, advance)
    if tiles.schedule.is_whole and job.out is None and not tiles.uses_blas:
        return _at_once(tiles)
    return _execute(tiles, _ignore)


def _at_once(tiles: Tiles) -> Any:
    """A small job would spend most of its time on being shared out."""
    job, schedule = tiles.job, tiles.schedule
    (rows,), (columns,) = schedule.strips, schedule.groups
    if job.reduction.stores_matrix:
        out = np.empty(schedule.tile, job.dtype)
        tiles.strip(rows).store(columns, out, out if schedule.half else None)
        return out
    if not schedule.half:
        return concluded(job, tiles.formula, tiles.strip(rows).reduce((columns,)))
    vectors = host_block(job.operand, rows, job.dtype)
    product = tiles.strip(rows).multiply(columns, vectors, vectors, None)
    return concluded(job, tiles.formula, (product,))


def _ignore(amount: float) -> None:
    pass


def _execute(tiles: Tiles, advance: Advance) -> Any:
    if tiles.job.reduction.stores_matrix:
        return store(tiles, advance)
    if tiles.schedule.half:
        return tiles.job.conclude((multiply_symmetric(tiles, advance),), tiles.formula, np)
    return reduce_rows(tiles, advance)


def plan_of(
    schedule: Schedule, engine: str, formulation: str, notes: Iterable[str], runs_on: str = ""
) -> Plan:
    threads = f"{schedule.threads} thread{'s' * (schedule.threads > 1)}"
    halving = "symmetric: each pair above the diagonal is used twice" * schedule.half
    said = ", ".join(filter(None, (threads, runs_on))), *notes, halving
    return Plan(
        engine=engine,
        device="cpu",
        formulation=formulation,
        tile=schedule.tile,
        memory=schedule.memory,
        notes=tuple(dict.fromkeys(filter(None, said))),
    )
