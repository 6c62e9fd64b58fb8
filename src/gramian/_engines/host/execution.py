"""Runs a job on the tiles of either maker, and describes how it would."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from gramian._core.plan import Plan
from gramian._core.progress import no_progress, progress_bar
from gramian._engines.host.dense import store
from gramian._engines.host.reduce import reduce_rows
from gramian._engines.host.schedule import Schedule
from gramian._engines.host.symmetric import multiply_symmetric
from gramian._engines.host.tiles import Advance, Tiles


def execute(tiles: Tiles) -> Any:
    job = tiles.job
    if not job.options.progress:
        return _execute(tiles, no_progress)
    with progress_bar(True, job.shape[0] * job.shape[1], "pairs") as advance:
        return _execute(tiles, advance)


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
