"""The static choices behind one compiled program: formulation, tile shape and padded sizes."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from gramian._arrays.libraries import rounded_up
from gramian._core.formula import Formula
from gramian._core.job import Job
from gramian._core.options import Options
from gramian._core.reductions import Reduction, RowReduction, TopK
from gramian._core.statistics import Dot, SquaredDistance
from gramian._engines.jax.blocks import grouping
from gramian._engines.jax.direct import UNROLLED_FEATURES
from gramian._engines.jax.tensor_cores import Runs

_TILES_ALIVE = 6
_COPIES_OF_POINTS = 4
_SMALLEST_BUCKET = 32
_FINE_BUCKETS_FROM = 512
_LARGEST_TILE = {False: (512, 1024), True: (8192, 16384)}
_MOST_FEATURES_DIRECT = 8


class Fused(NamedTuple):
    """What the fused engine runs with. The tiles then serve only derivatives."""

    options: Options
    device: Any
    together: int  # how many such problems one launch may take


@dataclass(frozen=True)
class Layout:
    reduction: Reduction
    formulation: Literal["expansion", "cdist"]
    guarded: bool
    tile: tuple[int, int]
    gpu: bool
    symmetric: bool
    together: int  # how many such problems fit in the budget for tiles
    halves: Runs | None = None  # the expansion multiplies float16 halves on tensor cores
    fused: Fused | None = None

    @property
    def row_reduction(self) -> RowReduction:
        assert isinstance(self.reduction, RowReduction)
        return self.reduction


def bucket(size: int) -> int:
    """Sizes round up to a power of two, and large ones to one of eight steps in between."""
    if size <= _FINE_BUCKETS_FROM:
        return 1 if size == 1 else max(_SMALLEST_BUCKET, 1 << (size - 1).bit_length())
    return rounded_up(size, 1 << ((size - 1).bit_length() - 4))


def bucket_below(limit: int) -> int:
    """The largest bucket that is not above `limit`, or a power of two where there is none."""
    unit = 1 << (limit.bit_length() - (1 if limit <= _FINE_BUCKETS_FROM else 4))
    return limit - limit % unit


def tiled(
    job: Job, formula: Formula, shape: tuple[int, int], gpu: bool, budget: int
) -> tuple[Layout, int]:
    """For `job` padded to `shape`, with `budget` bytes for tiles; and the bytes that it takes."""
    formulation, guarded = _formulation(job, formula), job.options.formulation == "auto"
    is_one_pass = gpu and _is_one_elementwise_pass(job, formula, formulation)
    most = job.options.tile or (shape if is_one_pass else _tile(job, formula, shape, gpu, budget))
    tile = min(most[0], shape[0]), min(most[1], shape[1])
    if job.is_mirrored:
        tile = min(tile), min(tile)
    tiles = math.prod(tile) * _bytes_an_entry(job.dtype, formula)
    points = sum(shape) * bytes_a_point(job, formula)
    together = max(1, budget // (tiles + points))
    layout = Layout(job.reduction, formulation, guarded, tile, gpu, job.symmetric, together)
    return layout, points if is_one_pass else tiles + points


def bytes_a_point(job: Job, formula: Formula) -> int:
    """For its padded, embedded and centred copies, and its share of the operand and result."""
    width = max(job.features, sum(s.width(job.features) for s in formula.statistics))
    if job.operand is not None:
        width += math.prod(job.operand.shape[1:])
    if job.reduces_rows:
        width += 4 * job.row_reduction.names_columns
    return _COPIES_OF_POINTS * (width + 1) * job.dtype.itemsize


def _formulation(job: Job, formula: Formula) -> Literal["expansion", "cdist"]:
    if job.options.formulation != "auto":
        return job.options.formulation
    widths = [s.width(job.features) for s in formula.statistics if type(s) is SquaredDistance]
    if not widths:
        return "expansion" if all(type(s) is Dot for s in formula.statistics) else "cdist"
    # Only the search for the nearest ranks its candidates again, exactly.
    reranks = type(job.reduction) is TopK and formula.ranks_by_distance
    inexact_ties = job.reduction.ranks and not reranks
    return "cdist" if inexact_ties or max(widths) <= _MOST_FEATURES_DIRECT else "expansion"


def _is_one_elementwise_pass(job: Job, formula: Formula, formulation: str) -> bool:
    """Then XLA writes the result straight from the points, and tiles would only add copies."""
    unrolled = all(
        type(s) is not Dot and s.width(job.features) <= UNROLLED_FEATURES
        for s in formula.statistics
    )
    return job.reduction.stores_matrix and formulation == "cdist" and unrolled


def _bytes_an_entry(dtype: np.dtype, formula: Formula) -> int:
    return (_TILES_ALIVE + formula.tiles) * dtype.itemsize


def _tile(
    job: Job, formula: Formula, shape: tuple[int, int], gpu: bool, budget: int
) -> tuple[int, int]:
    most_rows, most_columns = _LARGEST_TILE[gpu]
    entries = max(1, min(most_rows * most_columns, budget // _bytes_an_entry(job.dtype, formula)))
    rows = min(shape[0], most_rows, math.isqrt(entries))
    # A GPU sums a tile's row as a tree or in chunks, so few rows may take many more columns.
    columns = _even(shape[1], entries // rows if gpu else min(most_columns, entries // rows))
    return _even(shape[0], min(4 * most_rows, entries // columns)), columns


def _even(size: int, limit: int) -> int:
    """A block size that wastes little on padding, in whole vectors where it can."""
    if size <= limit:
        return size
    unit = min(128, 1 << max(0, limit.bit_length() - 5))
    count = math.prod(grouping(math.ceil(size / (limit - limit % unit))))
    return rounded_up(math.ceil(size / count), unit)
