"""k(xᵢ, yᵢ), block by block."""

import numpy as np

from gramian._arrays.libraries import is_sparse, spans
from gramian._core.formula import Formula
from gramian._core.job import Job
from gramian._engines.host.numpy import sides
from gramian._engines.host.numpy.pairs import paired

_BLOCK_BYTES = 8 << 20
_BYTES_PER_NUMBER = 128  # embeddings and temporaries of both sides, in float64


def diagonal(job: Job) -> np.ndarray:
    formula, sparse = Formula(job.kernel), is_sparse(job.x) and is_sparse(job.y)
    sparse = sparse and all(statistic.keeps_sparsity for statistic in formula.statistics)
    width = 1 + (int(max(map(sides.stored_per_row, (job.x, job.y)))) if sparse else job.features)
    width += formula.tiles // 8
    room = min(job.options.max_memory or _BLOCK_BYTES, _BLOCK_BYTES)
    result = np.empty(job.shape[0], job.dtype)
    for span in spans(len(result), max(1, room // (_BYTES_PER_NUMBER * width))):
        values = []
        for statistic in formula.statistics:
            x, y = (sides.read(side, span, statistic, job.dtype, sparse) for side in (job.x, job.y))
            value = paired(statistic, x, y)
            values.append(
                np.minimum(value, formula.ceiling(job.dtype)) if statistic.is_distance else value
            )
        result[span] = formula.values(values, np)
    return result
