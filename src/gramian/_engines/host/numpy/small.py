"""Dense matrices so small that sampling, tiling and threads would cost more than the arithmetic."""

from collections.abc import Callable

import numpy as np

from gramian._arrays.libraries import FLOAT64, host_block
from gramian._core.formula import Formula
from gramian._core.job import Job
from gramian._core.options import Options
from gramian._engines.host.numpy.tiles import copy_upper_to_lower

_MOST_DIFFERENCES = 1 << 14


def takes_differences(job: Job) -> bool:
    if not job.reduction.stores_matrix or job.options.formulation == "expansion":
        return False
    few = job.shape[0] * job.shape[1] * job.features <= _MOST_DIFFERENCES
    plain = job.out is None and isinstance(job.x, np.ndarray) and isinstance(job.y, np.ndarray)
    return few and plain and job.options == Options(job.options.formulation, job.options.backend)


def from_differences(job: Job) -> Callable[[Job], np.ndarray]:
    formula = Formula(job.kernel)
    ceiling = formula.ceiling(job.dtype)

    @np.errstate(all="ignore")
    def run(job: Job) -> np.ndarray:
        x, y = (host_block(side, slice(None), FLOAT64) for side in (job.x, job.y))
        tiles = []
        for statistic in formula.statistics:
            tile = statistic.paired(statistic.embed(x, np)[:, None], statistic.embed(y, np), np)
            tiles.append(np.minimum(tile, ceiling) if statistic.is_distance else tile)
        result = formula.values(tiles, np).astype(job.dtype)
        if job.symmetric:
            copy_upper_to_lower(result)
        return result

    return run
