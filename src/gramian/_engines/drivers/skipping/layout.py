"""The sizes that skipping works with, and the memory it takes."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gramian._arrays.libraries import library_of
from gramian._core.job import Cache, Job
from gramian._core.reductions import Product, TopK

T = TypeVar("T")

# Fixed, unlike free memory, so that the same call always takes the same route.
_DEFAULT_MEMORY = 4_000_000_000
_SMALLEST_LEAF = 256
_NEAREST_LEAVES = 4
_BYTES_PER_TILE_ENTRY = 64
_MOST_SPARE_MEMORY = 256_000_000


class Layout(NamedTuple):
    leaf: int  # points in a leaf
    nearest: int  # column leaves in each row leaf's first pass
    index_memory: int  # sorted copies, the mask of leaf pairs, and results in sorted order
    spare_memory: int  # what is left for computing

    def remembered(
        self, cache: Cache | None, job: Job, weights: np.ndarray, device: Any, sort: Callable[[], T]
    ) -> T:
        """A side's leaves. `Points` keeps the latest, which serve any scalar lengthscale."""
        cache, recipe = (
            {} if cache is None else cache,
            (self.leaf, job.dtype, weights.tobytes(), device),
        )
        made_for, leaves = cache.get("leaves", (None, None))
        if made_for != recipe:
            leaves = sort()
            cache["leaves"] = recipe, leaves
        return leaves


def runs_on_jax(job: Job) -> bool:
    return job.options.asks_for_jax or any(library_of(array) == "jax" for array in job.arrays)


def layout_for(job: Job) -> Layout | None:
    """None if the sorted copies do not fit in the job's memory."""
    rows, columns = job.shape
    # Leaves grow as √n, so that there are only as many pairs of them as a few times n.
    leaf = max(_SMALLEST_LEAF, 1 << (math.isqrt(max(job.shape)) // 2).bit_length())
    if job.options.tile is not None:
        leaf = job.options.tile[0]
    row_leaves, column_leaves = math.ceil(rows / leaf), math.ceil(columns / leaf)
    nearest, vectors, per_result = _NEAREST_LEAVES, 1, 48
    if isinstance(job.reduction, TopK):
        nearest += job.reduction.count // leaf
        per_result += 16 * job.reduction.count
    elif isinstance(job.reduction, Product):
        vectors = job.arrays[2].shape[1]
        per_result *= vectors
    per_point = 16 * job.features + 32
    index = (
        (rows + leaf) * (per_result + (0 if job.symmetric else per_point))
        + (columns + leaf) * (per_point + 3 * job.dtype.itemsize * vectors)
        + 3 * row_leaves * column_leaves
    )
    # JAX holds the tile of two whole leaves, where NumPy works through it in strips.
    least = max(
        1 << 20, _BYTES_PER_TILE_ENTRY * leaf * (leaf if runs_on_jax(job) else _SMALLEST_LEAF)
    )
    spare = min((job.options.max_memory or _DEFAULT_MEMORY) - index, max(least, _MOST_SPARE_MEMORY))
    if spare < least:
        return None
    return Layout(leaf, min(nearest, column_leaves), index, spare)
