"""The CPU engine: cache-sized tiles on threads, for NumPy arrays, memmaps and CSR matrices."""

from typing import Any

import numpy as np

from gramian._core.job import Job
from gramian._core.plan import Plan
from gramian._core.progress import progress_bar
from gramian._engines.host.numpy.dense import store
from gramian._engines.host.numpy.diagonal import diagonal
from gramian._engines.host.numpy.reduce import reduce_rows
from gramian._engines.host.numpy.small import from_differences, small_matrix, takes_differences
from gramian._engines.host.numpy.symmetric import both_ways, lanes_for, multiply_symmetric
from gramian._engines.host.numpy.tiles import Tiles
from gramian._engines.interface import Prepared

__all__ = ["both_ways", "from_differences", "prepare"]


def prepare(job: Job) -> Prepared:
    """A sample of the points picks the tilers, so only the smallest matrices can be run again."""
    if not (job.reduction.stores_matrix and takes_differences(job)):
        return Prepared(run, lambda: plan(job), read_values=True)
    compute, shape = from_differences(job), job.shape
    return Prepared(
        lambda job: compute(job.x, job.y),
        lambda: Plan(engine="numpy", device="cpu", formulation="cdist", tile=shape, memory=0),
    )


@np.errstate(all="ignore")
def plan(job: Job) -> Plan:
    tiles = Tiles(job)
    layout, lanes = tiles.layout, lanes_for(tiles)
    notes = [f"{layout.threads} thread{'s' * (layout.threads > 1)}"]
    notes += [tiler.note for tiler in tiles.tilers if tiler.note]
    if lanes:
        notes.append("symmetric: each tile above the diagonal is used twice")
    if layout.panel < job.shape[1]:
        notes.append(f"Y passes through in panels of {layout.panel:,} rows")
    distances = [t for t in tiles.tilers if t.target.statistic.is_distance] or tiles.tilers
    return Plan(
        engine="numpy",
        device="cpu",
        formulation=distances[0].formulation,
        tile=layout.tile,
        memory=layout.memory + 8 * lanes * job.shape[0],
        notes=tuple(notes),
    )


def run(job: Job) -> Any:
    with np.errstate(all="ignore"):
        if job.reduction.pairs_rows:
            return diagonal(job)
        if job.reduction.stores_matrix and (matrix := small_matrix(job)) is not None:
            return matrix
        tiles = Tiles(job)
        with progress_bar(job.options.progress, job.shape[0] * job.shape[1], "pairs") as advance:
            if job.reduction.stores_matrix:
                return store(tiles, advance)
            if lanes := lanes_for(tiles):
                return job.conclude((multiply_symmetric(tiles, lanes, advance),), tiles.formula, np)
            return reduce_rows(tiles, advance)
