"""The weights of a sample, scaled so that their sums neither overflow nor cancel."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gramian._arrays.inputs import as_array, require_finite, require_nonnegative, result_dtype
from gramian._arrays.libraries import (
    FLOAT64,
    Array,
    frozen,
    length,
    library_of,
    namespace_of,
    strip_of,
    total,
)
from gramian._arrays.placement import Workspace, replicated


def checked_pair(weights: Any, sizes: tuple[int, int], least: int) -> list[Array | None]:
    if weights is None:
        return [None, None]
    if not isinstance(weights, tuple | list) or len(weights) != 2:
        raise TypeError(
            f"weights must be a pair, one for X and one for Y, got {weights!r:.60}; "
            "write weights=(a, None) to weight X alone"
        )
    remedy = "give more rows a weight" + "; a single one needs unbiased=False" * (least > 1)
    return [
        checked_weights(weights[side], f"weights[{side}]", sizes[side], least, remedy, batches=True)
        for side in (0, 1)
    ]


def checked_weights(
    given: Any, name: str, size: int, least: int, remedy: str, batches: bool = False
) -> Array | None:
    """Their values are checked only on the host. At `least` so many must be positive."""
    if given is None:
        return None
    weights = as_array(given, name)
    if tuple(weights.shape)[-1 if batches else 0 :] != (size,):
        raise ValueError(
            f"{name} must have shape ({size},), got {tuple(weights.shape)}; "
            "give one weight for each row, or None"
        )
    if library_of(weights) == "dask" and weights.ndim == 1:  # checked whole, once it is computed
        whole = weights.rechunk(-1).map_blocks(
            checked_weights, name, size, least, remedy, meta=np.empty(0, weights.dtype)
        )
        return whole.rechunk(weights.chunks)
    if not isinstance(weights, np.ndarray):
        return weights
    rows = weights if weights.ndim == 1 else weights[..., None]
    require_finite(rows, name)
    require_nonnegative(rows, name, "use 0 to leave a row out")
    counts = np.count_nonzero(weights, axis=-1 if weights.ndim > 1 else None)
    if (count := np.min(counts, initial=least)) < least:
        raise ValueError(
            f"{name} must be positive in at least {least} row{'s' * (least > 1)}, "
            f"got {count or '0, as they are all zero'}; {remedy}"
        )
    return weights


class Weights:
    """Gives a run of rows at a time, in the weights' own library and at least as wide as `dtype`.

    None stands for equal weights. Negative ones, where they could not be refused, are NaN.
    Each column of a matrix weights a sample of its own.
    """

    HELD = 10  # the numbers that it holds for each row of a run

    def __init__(self, given: Array | None, runs: list[slice], dtype: np.dtype) -> None:
        self.are_equal, self._size = given is None, runs[-1].stop
        self._given, self._runs, self._dtype = replicated(given), runs, dtype

    def shares(self, rows: slice) -> Array:
        """They sum to 1."""
        if self.are_equal:
            return np.full(length(rows), 1 / self._size)
        return self._scaled(rows) / self._total

    def log_shares(self, rows: slice) -> np.ndarray:
        """Of weights on the host: finite also where a share underflows."""
        if self.are_equal:
            return np.log(self.shares(rows))
        with np.errstate(divide="ignore"):
            return np.log(self._read(rows)) + (2 * np.log(self._root) - np.log(self._total))

    def distinct(self, rows: slice) -> tuple[Array, Array]:
        """u and v, each summing to 1, whose uᵢvⱼ + uⱼvᵢ is a fixed multiple of wᵢwⱼ for i ≠ j.

        If one row holds most of the weight, v leaves it out and u counts it twice. So its pair with
        itself, which may dwarf all others, is never formed, and `apart` cannot cancel.
        """
        if self.are_equal:
            return self.shares(rows), self.shares(rows)
        doubled, root, rest = self._distinct_scales
        return self._doubled(rows) / doubled, self._rest(rows) * root * root / rest

    @functools.cached_property
    def apart(self) -> Array:
        """Σ uᵢvⱼ over i ≠ j, which is at least ¼."""
        if self.are_equal:
            return np.float64(1 - 1 / self._size)
        return 1 - self._sum(lambda rows: math.prod(self.distinct(rows)))

    def _read(self, rows: slice) -> Array:
        weights = strip_of(self._given, rows)
        library, xp = library_of(weights), namespace_of(weights)
        own = FLOAT64 if library == "host" else result_dtype([weights], library)
        weights = Workspace(weights, np.promote_types(own, self._dtype)).cast(weights)
        return xp.where(weights < 0, xp.full_like(weights, math.nan), weights)

    def _scaled(self, rows: slice) -> Array:
        return self._read(rows) * self._root * self._root

    def _doubled(self, rows: slice) -> Array:
        whole = self._scaled(rows)
        return namespace_of(whole).where(whole > 0.75 * self._total, 2 * whole, whole)

    def _rest(self, rows: slice) -> Array:
        weights = self._read(rows)
        xp, dominant = namespace_of(weights), self._scaled(rows) > 0.75 * self._total
        return xp.where(dominant, xp.zeros_like(weights), weights)

    @functools.cached_property
    def _root(self) -> Array:
        return self._root_of_scale(self._read)

    @functools.cached_property
    def _total(self) -> Array:
        return self._sum(self._scaled)

    @functools.cached_property
    def _distinct_scales(self) -> tuple[Array, Array, Array]:
        root = self._root_of_scale(self._rest)
        return self._sum(self._doubled), root, self._sum(lambda s: self._rest(s) * root * root)

    def _root_of_scale(self, read: Callable[[slice], Array]) -> Array:
        """1 / √peak, since 1 / peak may be subnormal, which XLA takes for 0."""
        xp = namespace_of(self._given)
        peak = functools.reduce(xp.maximum, (xp.max(read(rows), axis=0) for rows in self._runs))
        return frozen(peak) ** -0.5  # it cancels, and so has no gradient

    def _sum(self, read: Callable[[slice], Array]) -> Array:
        return sum(total(read(rows), 0) for rows in self._runs)
