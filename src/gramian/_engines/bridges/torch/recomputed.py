"""A job as an operation of PyTorch's own arithmetic, whose derivatives recompute each tile."""

import math
from typing import Any

import torch
from array_api_compat import torch as xp
from torch import Tensor

from gramian._core.job import Job
from gramian._core.reductions import Average, LogSumExp, Product
from gramian._core.reductions.logsumexp import finite
from gramian._core.reductions.product import multiply
from gramian._core.stack import by_column
from gramian._engines import array_api
from gramian._engines.bridges.torch.operations import Composite, Operation, Tensors, apply
from gramian._engines.bridges.torch.sweeps import COLUMNS, ENTRIES, ROWS, WHOLE, Cut, Sweep
from gramian._engines.bridges.torch.template import Slot, Template

_AXES: dict[Slot, tuple[int, ...]] = {"x": ROWS, "y": COLUMNS, "operand": COLUMNS}
# Tiles that autograd holds for a second derivative: for each term, and for each of its features.
_TILES_PER_TERM, _TILES_PER_FEATURE = 96, 12
_MOST_ENTRIES = {True: 1 << 18, False: 1 << 22}  # on the CPU, and elsewhere


def tile_of(job: Job, on_cpu: bool) -> tuple[tuple[int, int], int]:
    """Its shape and bytes. Every order takes the same one, and so meets the same bits."""
    members, n, m = job.stack
    tiles = _TILES_PER_TERM * len(job.kernel._terms()) + 4 * job.vectors // min(n, m)
    tiles += _TILES_PER_FEATURE * sum(u.statistic.width(job.features) for u in job.kernel._uses())
    per_entry = tiles * job.dtype.itemsize
    entries = min(_MOST_ENTRIES[on_cpu], job.options.budget(1 / 8 if on_cpu else 1) // per_entry)
    rows = max(1, min(n, math.isqrt(entries)), min(members * n, entries // m))
    tile = job.options.tile or (rows, max(1, min(m, entries // rows)))
    return tile, per_entry * math.prod(tile)


def operation(job: Job, template: Template, on_cpu: bool) -> Operation:
    """For the matrix, a product, `logsumexp` or `average`."""
    tiles = _Tiles(job, template)
    stack, tile = job.stack, tile_of(job, on_cpu)[0]
    if job.reduction.stores_matrix:
        return Sweep(tiles.entries, stack, tile, tiles.cuts, (Cut(0, ENTRIES),))
    if type(job.reduction) is Product:
        return Sweep(tiles.product, stack, tile, tiles.cuts, (Cut(0, ROWS),))
    cuts = *tiles.cuts, Cut(len(template.slots), ROWS)
    below_peaks = Sweep(tiles.shares, stack, tile, cuts, (Cut(0, ROWS),))

    def finished(*tensors: Tensor) -> Tensors:
        peaks = tiles.peaks(below_peaks._replace(inputs=tiles.cuts), tensors)
        (sums,) = apply(below_peaks, *tensors, finite(peaks, xp))
        return (tiles.reduction.finish((peaks, sums), None, xp),)

    return Composite(finished)


class _Tiles:
    def __init__(self, job: Job, template: Template) -> None:
        self._template, self._slots = template, list(template.slots)
        self.reduction: Any = job.reduction
        self.cuts = tuple(Cut(i, _AXES.get(slot, WHOLE)) for i, slot in enumerate(self._slots))
        if job.symmetric and "x" in self._slots:
            self.cuts += (Cut(self._slots.index("x"), COLUMNS),)
            self._slots.append("y")

    def _tile(self, rows: slice, columns: slice, blocks: Any) -> tuple[Tensor, Any]:
        given = dict(zip(self._slots, blocks, strict=True))
        return array_api.tile(self._template.block(rows, columns, given))

    def entries(self, rows: slice, columns: slice, *blocks: Tensor) -> Tensors:
        return (self._tile(rows, columns, blocks)[0],)

    def product(self, rows: slice, columns: slice, *blocks: Tensor) -> Tensors:
        return (multiply(*self._tile(rows, columns, blocks), xp),)

    def peaks(self, sweep: Sweep, tensors: Tensors) -> Tensor:
        strips: dict[int, Tensor] = {}
        for rows, columns, blocks in sweep.blocks(*(tensor.detach() for tensor in tensors)):
            peak = self.reduction.below_peak(*self._tile(rows, columns, blocks), xp)[0]
            strips[rows.start] = torch.maximum(strips.get(rows.start, peak), peak)
        return torch.cat(list(strips.values()))

    def shares(self, rows: slice, columns: slice, *blocks: Tensor) -> Tensors:
        """Σ w exp(log − peak) [1, V], which is linear in w also where that is 0."""
        reduction: LogSumExp = self.reduction
        (logs, operand), peaks = self._tile(rows, columns, blocks[:-1]), blocks[-1][:, None]
        weights = reduction.split(operand)[0]
        weights = None if weights is None else by_column(weights, logs, xp)
        if weights is None or reduction.logarithmic:
            shares = torch.exp((logs if weights is None else logs + weights) - peaks)
        else:
            usual = torch.where(weights == 0, 1, weights.detach())
            largest = math.log(torch.finfo(logs.dtype).max) - 1
            shares = torch.exp((logs + usual.log() - peaks).clamp(max=largest)) * (weights / usual)
        if isinstance(reduction, Average):
            return (multiply(shares, reduction.summed(operand, xp), xp),)
        return (shares.sum(dim=1),)
