"""Sizes tiles to the cache, and everything held at once to the memory budget."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gramian._arrays.libraries import even_step
from gramian._arrays.memory import format_bytes
from gramian._core.job import Job
from gramian._engines.host.numpy import sides
from gramian._engines.host.numpy.direct import FeatureByFeature
from gramian._engines.host.numpy.tiler import Tiler
from gramian._engines.threads import available_threads

_TILE_BYTES = 512 << 10  # half of a core's L2 cache
_SHALLOW_ENTRIES = 3 << 16
# Past the L2 cache, but threads lose more by queueing for the interpreter lock between tiles.
_THREADED_TILE_BYTES = 2 << 20
_SMALL_PRODUCT = 1_000_000  # up to this many multiply-adds, OpenBLAS skips packing
_NANOSECONDS_PER_THREAD = 400_000  # less work than this does not repay starting a thread
_LARGEST_PANEL_BYTES = 256 << 20
_SPARSE_PANEL_BYTES = 16 << 20
_FLEETING_PANEL_BYTES = 8 << 20
_FEW_ROWS = 64
_SCRATCH_BYTES = 40  # per entry of a tile: float64 sums, masks, repairs and reductions


@dataclass(frozen=True)
class Layout:
    """A task is a strip of rows against a panel of columns. A band is strips reduced at once."""

    threads: int
    tile: tuple[int, int]
    strip: int
    panel: int
    band: int
    memory: int
    budget: int
    gathered: int  # numbers that a thread may gather at once, to redo listed pairs


def make_layout(job: Job, tilers: Sequence[Tiler], buffers: int, passes: int) -> Layout:
    (n, m), itemsize = job.shape, job.dtype.itemsize
    outputs = max(1, job.partial_size)
    per_pair = sum(t.nanoseconds for t in tilers) + itemsize * (
        0.1 + 0.05 * passes + 0.005 * outputs
    )
    prepared = sum(point_bytes(job, tiler) for tiler in tilers)
    # A row carries its partial, and a column its row of the operand.
    per_point, per_column = prepared + 16 * outputs, prepared + 16 * job.vectors
    work = n * m * per_pair + (n * per_point + m * (job.y_cache is None) * per_column) / 16
    threads = 1
    if work >= 2 * _NANOSECONDS_PER_THREAD:
        threads = min(
            job.options.threads or available_threads(), int(work / _NANOSECONDS_PER_THREAD)
        )
    budget = job.options.budget()
    per_entry = buffers * itemsize + _SCRATCH_BYTES + 80 * job.reduction.ranks
    if 8 * per_point > budget:
        raise ValueError(
            f"points of {job.features:,} features need a max_memory of at least "
            f"{format_bytes(8 * per_point)}, got {format_bytes(budget)}"
        )
    threads = max(1, min(threads, budget // max(16 * per_point, 1 << 20)))
    share = budget // (4 * threads)  # once for a thread's tile, and once for its points
    most_points = max(1, share // (2 * per_point))
    rows, columns = _ideal_tile(job, tilers, buffers, outputs, threads)
    rows, columns = min(rows, most_points), min(columns, max(1, share // (2 * per_column)))
    while rows * columns * per_entry > share:
        rows, columns = (rows, columns // 2) if columns > 4 * rows else ((rows + 1) // 2, columns)
    rows, columns = job.options.tile or (even_step(n, rows), _aligned_step(m, columns))
    if job.is_mirrored:
        rows = columns = strip = min(rows, columns)
    else:
        strip = rows * max(1, min(512, most_points, n // (4 * threads)) // rows)
    panel_bytes = min(budget // 4, _LARGEST_PANEL_BYTES)
    if sides.stored_per_row(job.y) < job.features:
        panel_bytes = min(panel_bytes, _SPARSE_PANEL_BYTES)
    if n <= _FEW_ROWS and job.y_cache is None:
        # Columns used once are best used while they are still in a cache.
        panel_bytes = min(panel_bytes, threads * _FLEETING_PANEL_BYTES)
    panel = columns * max(threads, panel_bytes // (per_column * columns))
    per_row = 0 if job.reduction.stores_matrix else 48 * outputs + 2048 // strip
    band = strip * max(1, budget // 4 // (max(1, per_row) * strip))
    per_thread = rows * columns * per_entry + strip * per_point + columns * per_column
    memory = threads * per_thread + min(panel, m) * per_column + min(band, n) * per_row
    return Layout(threads, (rows, columns), strip, panel, band, memory, budget, share // 16)


def point_bytes(job: Job, tiler: Tiler) -> int:
    """A converted copy of a point, and an operand in up to float64."""
    statistic = tiler.target.statistic
    if tiler.takes_sparse:
        stored = max(sides.stored_per_row(job.x), sides.stored_per_row(job.y))
        return 64 * (1 + statistic.most_stored(math.ceil(stored)))
    temporaries = 1 if statistic.embedding is None else 3
    return temporaries * (job.dtype.itemsize + 8) * (tiler.target.features + 3)


def _ideal_tile(
    job: Job, tilers: Sequence[Tiler], buffers: int, outputs: int, threads: int
) -> tuple[int, int]:
    (n, m), itemsize = job.shape, job.dtype.itemsize
    lead = max(tilers, key=lambda tiler: tiler.nanoseconds)
    depth = max(lead.target.features + 2, outputs)
    itemsize = max(itemsize, getattr(lead, "precision", job.dtype).itemsize)
    entries = _TILE_BYTES // itemsize
    if lead.takes_sparse:
        rows, entries = 256, 1 << 19
    elif isinstance(lead, FeatureByFeature):
        rows = 16
    elif lead.formulation == "cdist":
        rows = max(32, min(256, 2 * depth))
        entries = min(entries // 2, rows * max(64, 32768 // depth))
    elif depth <= 11:
        rows, entries = 24, min(_SHALLOW_ENTRIES // min(buffers, 2), _SMALL_PRODUCT // depth)
    elif depth <= 160:
        rows, entries = 384, 2 * _SHALLOW_ENTRIES // min(buffers, 2)
    elif job.reduction.stores_matrix and not job.symmetric and buffers == 1:
        rows, entries = 512, 1 << 22  # wide, so that BLAS packs each row less often
    else:
        rows, entries = 1024, 1 << 21
    # Python holds the interpreter lock between tiles, so more threads need larger ones.
    if entries < 1 << 20:
        growth = min(8, max(1, threads // 4))
        rows, entries = rows * growth, entries * growth
    if threads > 1:
        expands = lead.formulation == "expansion" and not lead.takes_sparse
        if expands or isinstance(lead, FeatureByFeature):
            entries = max(entries, _THREADED_TILE_BYTES // itemsize)
        if expands and not job.reduction.stores_matrix:
            rows = max(rows, 512)  # a dense result keeps long rows, which are faster to write
        entries = min(entries, max(4096, n * m // (2 * threads)))
    if job.is_mirrored:
        side = min(math.isqrt(entries), max(360, n // 12))
        return side, side
    rows = min(n, max(min(rows, math.isqrt(entries)), entries // m))
    return rows, min(m, entries // rows, 16384)


def _aligned_step(size: int, limit: int) -> int:
    """Even parts, in whole vector registers where the limit allows."""
    step = even_step(size, limit)
    return step if step == size or step < 64 else min(limit // 16, math.ceil(step / 16)) * 16
