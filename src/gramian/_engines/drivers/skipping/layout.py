"""The sizes that skipping works with, and the memory it takes."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gramian._arrays.cache import remembered
from gramian._arrays.libraries import Array, library_of
from gramian._core.job import Job
from gramian._engines.drivers.skipping.leaves import Leaves

_SMALLEST_LEAF = 256
_NEAREST_LEAVES = 4
_BYTES_PER_TILE_ENTRY = 64
_MOST_SPARE_MEMORY = 256_000_000


class Layout(NamedTuple):
    leaf: int  # points in a leaf
    nearest: int  # column leaves in each row leaf's first pass
    index_memory: int  # sorted copies, the mask of leaf pairs, and results in sorted order
    spare_memory: int  # what is left for computing
    fits: bool  # whether that is enough

    def sides(
        self, job: Job, weights: np.ndarray, device: Any, sort: Callable[[Array], Leaves]
    ) -> tuple[Leaves, Leaves]:
        """The rows and the columns. `Points` keeps the latest, for any scalar lengthscale."""
        key = self.leaf, job.dtype, weights.tobytes(), device
        rows = remembered(job.x_cache, "leaves", key, lambda: sort(job.x), 1)
        if job.symmetric:
            return rows, rows
        return rows, remembered(job.y_cache, "leaves", key, lambda: sort(job.y), 1)


def runs_on_jax(job: Job) -> bool:
    return job.options.asks_for_jax or any(library_of(array) == "jax" for array in job.arrays)


def layout_for(job: Job) -> Layout:
    rows, columns = job.shape
    # Leaves grow as √n, so that there are only as many pairs of them as a few times n.
    leaf = max(_SMALLEST_LEAF, 1 << (math.isqrt(max(job.shape)) // 2).bit_length())
    if job.options.tile is not None:
        leaf = job.options.tile[0]
    row_leaves, column_leaves = math.ceil(rows / leaf), math.ceil(columns / leaf)
    named, vectors = job.row_reduction.names_columns, job.vectors
    nearest, per_result = _NEAREST_LEAVES + named // leaf, 48 * vectors + 16 * named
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
    # Without a limit the sorted copies may take twice the default: they save far more work.
    spare = min(job.options.budget(2) - index, max(least, _MOST_SPARE_MEMORY))
    return Layout(leaf, min(nearest, column_leaves), index, spare, spare >= least)
