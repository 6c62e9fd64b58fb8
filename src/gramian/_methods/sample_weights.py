"""The weights of two samples, scaled so that their sums neither overflow nor cancel."""

import math
import sys
from typing import Any

import numpy as np

from gramian._arrays.inputs import as_array, require_finite, require_nonnegative, result_dtype
from gramian._arrays.libraries import FLOAT64, Array, library_of, namespace_of
from gramian._arrays.placement import Workspace, replicated


def checked_pair(weights: Any, sizes: tuple[int, int], least: int) -> list[Array]:
    """One vector for each sample, or none at all if neither has weights."""
    if weights is None:
        return []
    if not isinstance(weights, tuple | list) or len(weights) != 2:
        raise TypeError(
            f"weights must be a pair, one for X and one for Y, got {weights!r:.60}; "
            "write weights=(a, None) to weight X alone"
        )
    if all(given is None for given in weights):
        return []
    return [_checked(weights[side], side, sizes[side], least) for side in (0, 1)]


def _checked(given: Any, side: int, size: int, least: int) -> Array:
    if given is None:
        return np.ones(size)
    name, sample = f"weights[{side}]", "XY"[side]
    weights = as_array(given, name)
    if tuple(weights.shape) != (size,):
        raise ValueError(
            f"{name} must have shape ({size},), got {tuple(weights.shape)}; "
            f"give one weight for each row of {sample}, or None"
        )
    if library_of(weights) == "dask":  # checked whole, once it is computed
        whole = weights.rechunk(-1).map_blocks(
            _checked, side, size, least, meta=np.empty(0, weights.dtype)
        )
        return whole.rechunk(weights.chunks)
    require_finite(weights, name)
    require_nonnegative(weights, name, "use 0 to leave a row out")
    if library_of(weights) == "host" and (count := np.count_nonzero(weights)) < least:
        biased = ", or pass unbiased=False" if count else ""
        raise ValueError(
            f"{name} must be positive in at least {least} row(s), got {count}; "
            f"give more of {sample} a weight{biased}"
        )
    return weights


def floating(weights: Array, dtype: np.dtype) -> Array:
    """At least as wide as `dtype`. Negative weights, where they could not be refused, are NaN."""
    library, xp = library_of(weights), namespace_of(weights)
    own = FLOAT64 if library == "host" else result_dtype([weights], library)
    weights = Workspace(weights, np.promote_types(own, dtype)).cast(replicated(weights))
    return xp.where(weights < 0, xp.full_like(weights, math.nan), weights)


def scaled(weights: Array) -> Array:
    """With a peak of about 1. The factor has no gradient, so use these only where it cancels."""
    peak = namespace_of(weights).max(weights)
    if library_of(peak) == "jax":
        peak = sys.modules["jax"].lax.stop_gradient(peak)
    elif hasattr(peak, "detach"):
        peak = peak.detach()
    root = peak**-0.5  # 1 / peak may be subnormal, which XLA takes for 0
    return weights * root * root


def distinct_pairs(weights: Array) -> tuple[Array, Array]:
    """u and v whose Σ uᵢvⱼKᵢⱼ over i ≠ j is a fixed multiple of Σ wᵢwⱼKᵢⱼ, for any symmetric K.

    If one row holds most of the weight, v leaves it out and u counts it twice. So its pair with
    itself, which may dwarf all others, is never formed, and Σ uᵢvᵢ is at most ¾ of Σ uᵢ Σ vⱼ.
    """
    xp, whole = namespace_of(weights), scaled(weights)
    dominant = whole > 0.75 * xp.sum(whole)
    rest = xp.where(dominant, xp.zeros_like(weights), weights)
    return xp.where(dominant, 2 * whole, whole), scaled(rest)
