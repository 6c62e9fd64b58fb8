"""Dense matrices so small that sampling, tiling and threads would cost more than the arithmetic."""

import numpy as np

from gramian._accuracy import Allowance, allowance
from gramian._arrays import FLOAT64, host_block
from gramian._engines.numpy.dense import copy_upper_to_lower
from gramian._engines.numpy.direct import direct_tiler
from gramian._engines.numpy.expansion import (
    DotProducts,
    Expansion,
    GuardedTiler,
    UncentredExpansion,
)
from gramian._engines.numpy.program import Program
from gramian._engines.numpy.tiler import Target, is_moderate
from gramian._engines.numpy.workspace import Workspace
from gramian._formula import Formula
from gramian._job import Job
from gramian._options import Options
from gramian._statistics import Dot, SquaredDistance

_MOST_DIFFERENCES = 1 << 14
_MOST_ENTRIES = 1 << 19
_MOST_COORDINATES = 1 << 20
_LONGEST_ASPECT = 16
_ENTRIES_PER_REPAIR = 25


def small_matrix(job: Job) -> np.ndarray | None:
    """The matrix in one piece, or None if the job needs the tiled route."""
    (n, m), features = job.shape, job.features
    plain = job.out is None and isinstance(job.x, np.ndarray) and isinstance(job.y, np.ndarray)
    if not plain or job.options != Options(job.options.formulation, job.options.backend):
        return None
    if n * m * features <= _MOST_DIFFERENCES and job.options.formulation != "expansion":
        result = _from_differences(job)
    elif (
        n * m <= _MOST_ENTRIES
        and (n + m) * features <= _MOST_COORDINATES
        and max(n, m) <= _LONGEST_ASPECT * min(n, m)
        and job.options.formulation != "cdist"
    ):
        result = _from_one_product(job)
    else:
        return None
    if result is not None and job.symmetric:
        copy_upper_to_lower(result)
    return result


def _from_differences(job: Job) -> np.ndarray | None:
    formula = Formula(job.kernel)
    x, y = (host_block(side, slice(None), FLOAT64) for side in (job.x, job.y))
    tiles = []
    for statistic in formula.statistics:
        tile = statistic.paired(statistic.embed(x, np)[:, None], statistic.embed(y, np), np)
        tiles.append(
            np.minimum(tile, formula.ceiling(job.dtype)) if statistic.is_distance else tile
        )
    return formula.values(tiles, np).astype(job.dtype)


def _from_one_product(job: Job) -> np.ndarray | None:
    """None if the kernel needs more than one product, or the data more than a little repair."""
    formula = Formula(job.kernel)
    statistic, *others = formula.statistics
    expands = isinstance(statistic, SquaredDistance) and is_moderate(statistic, job.dtype)
    if others or statistic.embedding or not (expands or isinstance(statistic, Dot)):
        return None
    program = Program(lambda tiles: formula.values(tiles, np), 1, job.dtype)
    ceiling = formula.ceiling(job.dtype)
    target = Target(statistic, program.factors[0], job.dtype, ceiling, job.features)
    x, y = (host_block(side, slice(None), job.dtype) for side in (job.x, job.y))
    out, workspace = np.empty(job.shape, job.dtype), Workspace()
    reach: float | None
    if expands:
        guarded = job.options.formulation == "auto"
        allowed = allowance(formula, 0, job.reduction, job.dtype) if guarded else None
        tiler = _expansion(target, allowed, y)
        repairs = len(x) + out.size / _ENTRIES_PER_REPAIR
        reach = tiler.try_fill(tiler.rows(x), tiler.columns(y), out, workspace, repairs)
        if job.symmetric:
            np.fill_diagonal(out, 0)
    else:
        dots = DotProducts(target)
        reach = dots.fill(dots.rows(x), dots.columns(y), out, workspace)
    if reach is None:
        return None
    return out if program.is_identity else program([out], reach, out, workspace)


def _expansion(target: Target, allowed: Allowance | None, y: np.ndarray) -> GuardedTiler:
    sample = y[:: len(y) // 32 | 1]
    centre = np.add.reduce(sample) / len(sample)
    long_rows = target.weights is None and 2 * target.features > len(y)
    if long_rows and 8 * np.vdot(centre, centre) * len(sample) < np.vdot(sample, sample):
        return UncentredExpansion(target, allowed, direct_tiler(target))
    return Expansion(target, target.dtype, centre, allowed, direct_tiler(target))
