"""The NumPy engine: tiles from BLAS and ufuncs, for arrays, memmaps and CSR matrices."""

from typing import Any

import numpy as np

from gramian._arrays.libraries import Array
from gramian._core.job import Job
from gramian._core.plan import Plan
from gramian._engines.host.execution import execute
from gramian._engines.host.numpy.diagonal import diagonal
from gramian._engines.host.numpy.small import from_differences, takes_differences
from gramian._engines.host.numpy.tiles import NumPyTiles
from gramian._engines.host.symmetric import multiply_both_ways
from gramian._engines.interface import Prepared


def prepare(job: Job) -> Prepared:
    """Each run picks its tilers from a sample of its own points."""
    return Prepared(from_differences(job) if takes_differences(job) else _run, lambda: _plan(job))


@np.errstate(all="ignore")
def both_ways(job: Job, row_operand: Array) -> tuple[np.ndarray, np.ndarray]:
    return multiply_both_ways(NumPyTiles(job, threads=1).with_columns(), row_operand)


@np.errstate(all="ignore")
def _plan(job: Job) -> Plan:
    return NumPyTiles(job).plan()


@np.errstate(all="ignore")
def _run(job: Job) -> Any:
    return diagonal(job) if job.reduction.pairs_rows else execute(NumPyTiles(job).with_columns())
