"""Makes NaN of a log or a rank that the cap on distances has decided.

Where points can be read, the driver `overflow` moves such a job to float64, or refuses it.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp

from gramian._core import cap
from gramian._core.reductions import Partial, RowReduction
from gramian._engines.jax.tiles import Problem


def finished(reduction: RowReduction, partial: Partial, problem: Problem) -> Any:
    result = reduction.finish(partial, problem.formula.with_derivative_rules(), jnp)
    if not cap.may_decide(reduction, problem.formula):
        return result
    peaks, (formula, x, y, operand, *_) = jax.lax.stop_gradient((partial[0], problem))
    scale = jnp.max(jnp.stack([jnp.max(statistic.scale) for statistic in formula.statistics]))
    reach = (jnp.nanmax(abs(x)) + jnp.nanmax(abs(y))) * scale * math.sqrt(x.shape[1])
    is_far = reach > math.sqrt(formula.ceiling(x.dtype))
    is_lost = is_far & cap.decided(reduction, formula, peaks, operand, jnp)
    if reduction.ranks:
        return jnp.where(is_lost, math.nan, result[0]), result[1]
    return jnp.where(is_lost[(..., None)[: result.ndim]], math.nan, result)
