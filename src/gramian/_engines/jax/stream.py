"""Passes arrays through the device in blocks, sending the next while the last is computed."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from gramian._arrays.collecting import collected
from gramian._arrays.libraries import fold_pairwise, length, library_of, spans
from gramian._core.job import Cache, Job
from gramian._core.plan import Plan
from gramian._core.progress import progress_bar
from gramian._core.reductions import Partial
from gramian._engines.jax import devices, local
from gramian._engines.jax.formula import DeviceFormula
from gramian._engines.jax.layout import bucket, bucket_below, bytes_a_point
from gramian._engines.jax.operations import outside_traces

_IN_FLIGHT = 2
_LARGEST_DENSE_BLOCK = 1 << 28
_ENTRIES_A_PROGRESS_STEP = {False: 1 << 28, True: 1 << 37}

Block = tuple[slice, slice]


def on_host(job: Job) -> bool:
    return all(library_of(array) == "host" for array in job.arrays)


def applies(job: Job, device: Any) -> bool:
    """Host input always comes this way; JAX input only if its working copies would not fit."""
    if local.is_traced(job):
        return False
    if on_host(job):
        return True
    resident = all(library_of(side) == "jax" for side in (job.x, job.y))
    return not (resident and job.options.max_memory is None) and sum(job.shape) > _room(job, device)


def _room(job: Job, device: Any) -> int:
    """How many points the blocks of X and Y may hold together."""
    formula = DeviceFormula.of(job.kernel, job.dtype)
    return max(2, devices.block_budget(job, device) // (_IN_FLIGHT * bytes_a_point(job, formula)))


def _block_shape(job: Job, device: Any) -> tuple[int, int]:
    """Sizes that are already buckets, so that every block runs the same program."""
    room, (rows, columns) = _room(job, device), map(bucket, job.shape)
    if rows + columns > room:
        columns = min(columns, max(room // 2, room - rows))
        rows = min(rows, room - columns)
    if job.reduction.stores_matrix:
        budget = min(_LARGEST_DENSE_BLOCK, devices.block_budget(job, device) // (_IN_FLIGHT + 1))
        entries = budget // job.dtype.itemsize
        columns = min(columns, max(math.isqrt(entries), entries // rows))
        rows = min(rows, entries // columns)
    elif job.options.progress:
        step = _ENTRIES_A_PROGRESS_STEP[device.platform != "cpu"]
        rows = min(rows, max(512, step // columns))
    if job.reduction.pairs_rows or job.is_mirrored:
        rows = columns = min(rows, columns)
    return _evened(job.shape[0], rows), _evened(job.shape[1], columns)


def _evened(size: int, limit: int) -> int:
    limit = bucket_below(limit)
    return min(limit, bucket(math.ceil(size / math.ceil(size / limit))))


def plan(job: Job, device: Any) -> Plan:
    shape = _block_shape(job, device)
    if shape[0] >= job.shape[0] and shape[1] >= job.shape[1]:
        return local.plan(job, device, shape)
    note = f"streamed through the device in blocks of {shape[0]} × {shape[1]}"
    return local.plan(job, device, shape, note)


def run(job: Job, device: Any) -> Any:
    """The result as NumPy arrays."""
    shape = _block_shape(job, device)
    strips = spans(job.shape[0], shape[0])
    # Under a caller's jit these arrays are constants, and the result must be one too.
    with outside_traces(), progress_bar(job.options.progress, 1, "blocks") as advance:
        total = sum(length(r) * length(c) for r in strips for c in _columns(job, r, shape[1]))

        def arrivals() -> Iterator[tuple[Block, Any]]:
            for (rows, columns), part, result in _one_ahead(_started(job, device, shape, strips)):
                yield (rows, columns), local.trimmed(jax.device_get(result), part)
                advance(length(rows) * length(columns) / total)

        if job.reduction.stores_matrix:
            return _stored(job, arrivals())
        by_rows = itertools.groupby(arrivals(), key=lambda arrival: arrival[0][0])
        return collected(((rows, _merged(job, row)) for rows, row in by_rows), job.shape[0])


def _columns(job: Job, rows: slice, width: int) -> list[slice]:
    if job.reduction.pairs_rows:
        return [rows]
    return spans(job.shape[1], width, rows.start if job.is_mirrored else 0)


def _started(
    job: Job, device: Any, shape: tuple[int, int], strips: list[slice]
) -> Iterator[tuple[Block, Job, Any]]:
    """Sends each block and starts its program, without waiting for either."""
    whole_y: Cache = {} if job.y_cache is None else job.y_cache
    for rows in strips:
        x_cache: Cache = job.x_cache if len(strips) == 1 and job.x_cache is not None else {}
        for columns in _columns(job, rows, shape[1]):
            part = job.block(rows, columns)
            whole = part.y is job.y
            part = dataclasses.replace(
                part,
                # One program serves every block of a reduction, so none is special.
                symmetric=part.symmetric and (job.is_mirrored or part.shape == job.shape),
                x_cache=x_cache,
                y_cache=whole_y if whole and (len(strips) > 1 or job.y_cache is not None) else None,
                finish=job.finish and whole,
            )
            diagonal = rows.start - columns.start if job.symmetric else None
            yield (rows, columns), part, local.run(part, device, shape, diagonal)


def _one_ahead(items: Iterable[Any]) -> Iterator[Any]:
    for item, _ in itertools.pairwise(itertools.chain(items, [None])):
        yield item


def _stored(job: Job, arrivals: Iterator[tuple[Block, np.ndarray]]) -> np.ndarray:
    out = np.empty(job.shape, job.dtype) if job.out is None else job.out
    last = math.nan
    for (rows, columns), block in arrivals:
        if (rows.stop, columns.stop) == job.shape:
            target, last = out[rows, columns], block[-1, -1]
            target[:-1], target[-1, :-1] = block[:-1], block[-1, :-1]
            continue
        out[rows, columns] = block
        if job.symmetric and rows != columns:
            out[columns, rows] = block.T
    out[-1, -1] = last
    return out


def _merged(job: Job, row: Iterator[tuple[Block, Any]]) -> Any:
    """The result of a strip, from its blocks."""
    first = (_, columns), result = next(row)
    if not job.reduces_rows or length(columns) == job.shape[1]:
        return jax.tree.map(lambda p: p.astype(np.intp) if p.dtype.kind == "i" else p, result)
    reduction, nowhere = job.row_reduction, np.iinfo(np.intp).max

    def partial(arrival: tuple[Block, Partial]) -> Partial:
        (_, columns), part = arrival
        # What does not count must rank after a column that does, even one that scores −inf.
        return reduction.renumbered(
            part, lambda c: np.where(c < length(columns), c + np.intp(columns.start), nowhere)
        )

    with np.errstate(all="ignore"):
        parts = map(partial, itertools.chain([first], row))
        merged = fold_pairwise(functools.partial(reduction.merge, xp=np), parts)
        return job.conclude(merged, jax.device_get(DeviceFormula.of(job.kernel, job.dtype)), np)
