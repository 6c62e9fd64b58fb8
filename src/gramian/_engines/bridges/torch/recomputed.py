"""A job as an operation of PyTorch's own arithmetic, whose derivatives recompute each tile."""

import dataclasses
import math
from typing import Any

import torch
from array_api_compat import torch as xp
from torch import Tensor

from gramian._core.formula import Formula, bindings_of
from gramian._core.job import Job
from gramian._core.pairs.totals import PEAKS
from gramian._core.reductions import Partial, Product, VectorSum
from gramian._core.reductions.product import multiply
from gramian._engines import array_api
from gramian._engines.bridges.torch.derived import Derived
from gramian._engines.bridges.torch.operations import Composite, Operation, Tensors, apply
from gramian._engines.bridges.torch.sweeps import COLUMNS, ENTRIES, ROWS, WHOLE, Cut, Sweep
from gramian._engines.bridges.torch.template import Slot, Template
from gramian._engines.host.derivatives import Derivative

_AXES: dict[Slot, tuple[int, ...]] = {"x": ROWS, "y": COLUMNS, "operand": COLUMNS}
# Tiles that autograd holds for a second derivative: for each term, and for each of its features.
_TILES_PER_TERM, _TILES_PER_FEATURE = 96, 12
_MOST_ENTRIES = {True: 1 << 18, False: 1 << 22}  # on the CPU, and elsewhere


def tile_of(job: Job, on_cpu: bool) -> tuple[tuple[int, int], int]:
    """Its shape and bytes. Every order takes the same one, and so meets the same bits."""
    members, n, m = job.stack
    tiles = _TILES_PER_TERM * len(job.kernel._terms()) + 4 * job.vectors // min(n, m)
    tiles += _TILES_PER_FEATURE * sum(u.statistic.width(job.features) for u in job.kernel._uses())
    tiles += _TILES_PER_FEATURE * sum(sum(b.program.lengths) for b in bindings_of(job.kernel))
    per_entry = tiles * job.dtype.itemsize
    entries = min(_MOST_ENTRIES[on_cpu], job.options.budget(1 / 8 if on_cpu else 1) // per_entry)
    rows = max(1, min(n, math.isqrt(entries)), min(members * n, entries // m))
    tile = job.options.tile or (rows, max(1, min(m, entries // rows)))
    if job.reduces_rows and not job.row_reduction.is_sum:
        tile = max(1, min(members * n, math.prod(tile) // m)), m
    return tile, per_entry * math.prod(tile)


def operation(job: Job, template: Template, on_cpu: bool, on_host: bool) -> Operation:
    """For the matrix, or any reduction of its rows."""
    tiles, stack, tile = _Tiles(job, template), job.stack, tile_of(job, on_cpu)[0]
    if job.reduction.stores_matrix:
        return Sweep(tiles.entries, stack, tile, tiles.cuts, (Cut(0, ENTRIES),))
    if not job.row_reduction.is_sum:
        outputs = tuple(Cut(part, ROWS) for part in range(len(_each(job.empty_result(1)))))
        return Sweep(tiles.whole_rows, stack, tile, tiles.cuts, outputs)
    count, fixed = len(template.slots), len(job.reduction.parts(job.vectors)) - 1
    cuts = *tiles.cuts, *(Cut(count + part, ROWS) for part in range(fixed))
    sweep = Sweep(tiles.summand, stack, tile, cuts, (Cut(0, ROWS),))
    derived = Derived(sweep, template, Derivative((*template.slots, *[PEAKS] * fixed)))
    if type(job.reduction) in (Product, VectorSum):
        return derived if on_host else sweep

    def finished(*tensors: Tensor) -> Tensors:
        peaks = derived.peaks(tensors) if on_host else ()
        parts = peaks or (tiles.fixed(sweep._replace(inputs=tiles.cuts), tensors) if fixed else ())
        partial = *parts, *apply(derived if peaks else sweep, *tensors, *parts)
        return _each(tiles.reduction.finish(partial, Formula(template.job(tensors).kernel), xp))

    return Composite(finished)


def _each(result: Any) -> Tensors:
    return result if isinstance(result, tuple) else (result,)


class _Tiles:
    def __init__(self, job: Job, template: Template) -> None:
        self._template, self._slots = template, list(template.slots)
        self.reduction: Any = job.reduction
        self.cuts = tuple(Cut(i, _AXES.get(slot, WHOLE)) for i, slot in enumerate(self._slots))
        if job.symmetric and "x" in self._slots:
            self.cuts += (Cut(self._slots.index("x"), COLUMNS),)
            self._slots.append("y")

    def _block(self, rows: slice, columns: slice, blocks: Any) -> Job:
        return self._template.block(rows, columns, dict(zip(self._slots, blocks, strict=False)))

    def entries(self, rows: slice, columns: slice, *blocks: Tensor) -> Tensors:
        return (array_api.tile(self._block(rows, columns, blocks))[0],)

    def whole_rows(self, rows: slice, columns: slice, *blocks: Tensor) -> Tensors:
        job = dataclasses.replace(self._block(rows, columns, blocks), finish=True)
        return _each(array_api.run(job))

    def summand(self, rows: slice, columns: slice, *blocks: Tensor) -> Tensors:
        tile, operand = array_api.tile(self._block(rows, columns, blocks))
        return (self.reduction.summand(tile, operand, blocks[len(self._slots) :], xp, multiply),)

    def fixed(self, sweep: Sweep, tensors: Tensors) -> Tensors:
        """From the very tiles that are then summed, so that a peak has their bits."""
        strips: dict[int, Partial] = {}
        for rows, columns, blocks in sweep.blocks(*(tensor.detach() for tensor in tensors)):
            own = self.reduction.reduce(*array_api.tile(self._block(rows, columns, blocks)), 0, xp)
            earlier = strips.get(rows.start)
            strips[rows.start] = self.reduction.merge(earlier, own, xp) if earlier else own
        return tuple(map(torch.cat, zip(*strips.values(), strict=True)))[:-1]
