"""Dense matrices so small that sampling, tiling and threads would cost more than the arithmetic."""

import numpy as np

from gramian._arrays.libraries import FLOAT64, host_block
from gramian._core.accuracy import allowance
from gramian._core.formula import Formula
from gramian._core.job import Job, Repeat
from gramian._core.options import Options
from gramian._core.statistics import Dot, SquaredDistance
from gramian._engines.host.numpy.dense import copy_upper_to_lower
from gramian._engines.host.numpy.direct import direct_tiler
from gramian._engines.host.numpy.expansion import (
    DotProducts,
    Expansion,
    GuardedTiler,
    UncentredExpansion,
)
from gramian._engines.host.numpy.guard import MOST_FEATURES_CROWDED
from gramian._engines.host.numpy.program import Program
from gramian._engines.host.numpy.tiler import Target, Tiler, is_moderate
from gramian._engines.host.numpy.workspace import Workspace

_MOST_DIFFERENCES = 1 << 14
_MOST_ENTRIES = 1 << 19
_MOST_COORDINATES = 1 << 20
_LONGEST_ASPECT = 16
_ENTRIES_PER_REPAIR = 25
_LONGEST_DIRECT_NANOSECONDS = 800_000


def small_matrix(job: Job) -> np.ndarray | None:
    """The matrix in one piece, or None if the job needs the tiled route."""
    if takes_differences(job):
        return from_differences(job)(job.x, job.y)
    (n, m), features = job.shape, job.features
    fits = n * m <= _MOST_ENTRIES and (n + m) * features <= _MOST_COORDINATES
    if not (fits and max(n, m) <= _LONGEST_ASPECT * min(n, m) and _is_plain(job)):
        return None
    result = _from_one_tile(job)
    if result is not None and job.symmetric:
        copy_upper_to_lower(result)
    return result


def _is_plain(job: Job) -> bool:
    plain = job.out is None and isinstance(job.x, np.ndarray) and isinstance(job.y, np.ndarray)
    return plain and job.options == Options(job.options.formulation, job.options.backend)


def takes_differences(job: Job) -> bool:
    few = job.shape[0] * job.shape[1] * job.features <= _MOST_DIFFERENCES
    return few and job.options.formulation != "expansion" and _is_plain(job)


def from_differences(job: Job) -> Repeat:
    formula, dtype, symmetric = Formula(job.kernel), job.dtype, job.symmetric
    ceiling = formula.ceiling(dtype)

    @np.errstate(all="ignore")
    def compute(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        x, y = (host_block(side, slice(None), FLOAT64) for side in (x, y))
        tiles = []
        for statistic in formula.statistics:
            tile = statistic.paired(statistic.embed(x, np)[:, None], statistic.embed(y, np), np)
            tiles.append(np.minimum(tile, ceiling) if statistic.is_distance else tile)
        result = formula.values(tiles, np).astype(dtype)
        if symmetric:
            copy_upper_to_lower(result)
        return result

    return compute


def _from_one_tile(job: Job) -> np.ndarray | None:
    """None if the kernel has several statistics, or the data is worth a closer look."""
    formula = Formula(job.kernel)
    statistic, *others = formula.statistics
    if others or statistic.embedding:
        return None
    program = Program(lambda tiles: formula.values(tiles, np), 1, job.dtype)
    ceiling = formula.ceiling(job.dtype)
    target = Target(statistic, program.factors[0], job.dtype, ceiling, job.features)
    x, y = (host_block(side, slice(None), job.dtype) for side in (job.x, job.y))
    out, workspace = np.empty(job.shape, job.dtype), Workspace()
    is_dot = type(statistic) is Dot
    plain = DotProducts(target) if is_dot else direct_tiler(target)
    reach = None
    if expansion := _expansion(job, formula, plain, y):
        repairs = len(x) + out.size / _ENTRIES_PER_REPAIR
        reach = expansion.try_fill(expansion.rows(x), expansion.columns(y), out, workspace, repairs)
    if reach is None:
        if not is_dot and out.size * plain.nanoseconds > _LONGEST_DIRECT_NANOSECONDS:
            return None
        reach = plain.fill(plain.rows(x), plain.columns(y), out, workspace)
    if job.symmetric and statistic.is_distance:
        np.fill_diagonal(out, 0)
    return out if program.is_identity else program([out], reach, out, workspace)


def _expansion(job: Job, formula: Formula, direct: Tiler, y: np.ndarray) -> GuardedTiler | None:
    """An expansion that is likely to need little repair."""
    target, formulation = direct.target, job.options.formulation
    statistic = target.statistic
    if formulation == "cdist" or type(statistic) is not SquaredDistance:
        return None
    if not is_moderate(statistic, job.dtype):
        return None
    allowed = allowance(formula, 0, job.reduction, job.dtype) if formulation == "auto" else None
    sample = y[:: len(y) // 32 | 1]
    centre = np.add.reduce(sample) / len(sample)
    offsets = sample - centre if target.weights is None else (sample - centre) * target.weights
    spread = float(np.vdot(offsets, offsets)) / len(sample)
    if (
        target.weights is None
        and 2 * job.features > len(y)
        and 8 * np.vdot(centre, centre) < spread
    ):
        return UncentredExpansion(target, allowed, direct)
    tiler = Expansion(target, job.dtype, centre, allowed, direct)
    compact = tiler.guard.is_idle(2 * abs(target.gain) * spread)
    return tiler if compact or job.features > MOST_FEATURES_CROWDED else None
