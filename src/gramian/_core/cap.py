"""Finds the logs and ranks that the cap on distances, and not the points, has decided."""

import math

import numpy as np

from gramian._arrays.libraries import Array, Namespace, device_of
from gramian._core.formula import Formula, reads_columns
from gramian._core.reductions import LogSumExp, Reduction

_NEGLIGIBLE_LOG, _CLOSE = 20.0, 1e-3


def faded(like: Array, xp: Namespace) -> float:
    """A profile that changes by less beside the cap has faded, and only its log may show it."""
    return 1e8 * float(xp.finfo(like.dtype).smallest_normal)


def may_decide(reduction: Reduction, formula: Formula) -> bool:
    is_exempt = formula.is_distance or reads_columns(formula.kernel)
    has_cap = not is_exempt and any(statistic.grows_with_gap for statistic in formula.statistics)
    return has_cap and (reduction.ranks or isinstance(reduction, LogSumExp))


def decided(
    reduction: Reduction, formula: Formula, peaks: Array, operand: Array | None, xp: Namespace
) -> Array:
    """A mask of the `peaks`, the first part of a partial, for points that may reach the cap."""
    gaps = np.array([statistic.grows_with_gap for statistic in formula.statistics])
    cap = formula.ceiling(np.dtype(f"float{xp.finfo(peaks.dtype).bits}"))
    # Each distance at the cap in turn, and then all of them.
    cases = np.maximum(np.c_[np.eye(len(gaps)), np.ones(len(gaps))] * gaps[:, None] * cap, 1)
    tiles = [xp.asarray(row[None], dtype=peaks.dtype, device=device_of(peaks)) for row in cases]
    floors = formula.logs(tiles, xp)
    matters = (floors < math.log(faded(peaks, xp))) & (floors > -math.inf)
    if isinstance(reduction, LogSumExp):
        logs = reduction.log_weights(operand, xp)
        peaks = peaks[:, None] - (0 if logs is None else xp.max(logs))
        is_low = (peaks > -math.inf) & (peaks < floors * (1 - _CLOSE) + _NEGLIGIBLE_LOG)
        return xp.any(matters & is_low, axis=1)
    sizes = abs(formula.scores(tiles, xp))[None, ...]  # a dot product may give either sign
    return xp.any(
        matters[None, ...] & (abs(abs(peaks)[..., None] - sizes) <= _CLOSE * sizes), axis=2
    )
