"""Makes NaN of a log or a rank that the cap on distances has decided.

Where points can be read, the driver `overflow` moves such a job to float64 instead.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gramian._core.formula import reads_columns
from gramian._core.reductions import LogSumExp, Partial, RowReduction
from gramian._engines.jax.tiles import Problem

_FADED = math.log(1e-30)  # above it, `overflow` has spoilt the far points themselves
_NEGLIGIBLE_LOG, _CLOSE = 20.0, 1e-3


def finished(reduction: RowReduction, partial: Partial, problem: Problem) -> Any:
    result = reduction.finish(partial, problem.formula.with_derivative_rules(), jnp)
    peaks, (formula, x, y, operand, *_) = jax.lax.stop_gradient((partial[0], problem))
    gaps = np.array([statistic.grows_with_gap for statistic in formula.statistics])
    is_exempt = formula.is_distance or reads_columns(formula.kernel) or not gaps.any()
    if is_exempt or not (reduction.ranks or isinstance(reduction, LogSumExp)):
        return result
    cap = formula.ceiling(x.dtype)
    # Each distance at the cap in turn, and then all of them.
    cases = np.c_[np.eye(len(gaps)), np.ones(len(gaps))] * gaps[:, None]
    tiles = [jnp.asarray(row[None], x.dtype) for row in np.maximum(cases * cap, 1)]
    floors = formula.logs(tiles, jnp)
    scale = jnp.max(jnp.stack([jnp.max(statistic.scale) for statistic in formula.statistics]))
    reach = (jnp.nanmax(abs(x)) + jnp.nanmax(abs(y))) * scale * math.sqrt(x.shape[1])
    matters = (reach > math.sqrt(cap)) & (floors < _FADED) & (floors > -math.inf)
    if isinstance(reduction, LogSumExp):
        logs = reduction.log_weights(operand, jnp)
        peaks = peaks[:, None] - (0 if logs is None else jnp.max(logs))
        is_low = (peaks > -math.inf) & (peaks < floors * (1 - _CLOSE) + _NEGLIGIBLE_LOG)
        is_lost = jnp.any(matters & is_low, axis=1)
        return jnp.where(is_lost[(..., None)[: result.ndim]], math.nan, result)
    scores, matters = formula.scores(tiles, jnp)[None], matters[None]
    is_lost = jnp.any(matters & (abs(peaks[..., None] - scores) <= _CLOSE * abs(scores)), axis=-1)
    return jnp.where(is_lost, math.nan, result[0]), result[1]
