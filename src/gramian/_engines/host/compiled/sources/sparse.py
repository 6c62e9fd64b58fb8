"""Statistics of sparse points. The NumPy engine's tilers prepare them, and compiled code sums."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from gramian._arrays.libraries import FLOAT64, INT64, Array, host_block
from gramian._core.accuracy import allowance
from gramian._core.job import Job
from gramian._core.statistics import Dot, SquaredDistance
from gramian._engines.host.compiled import jit, sparse
from gramian._engines.host.compiled.frames import Scratch
from gramian._engines.host.compiled.recipe import Ingredient, Recipe, summand_of
from gramian._engines.host.compiled.sources.base import Feed, Source
from gramian._engines.host.numpy import points, sides
from gramian._engines.host.numpy.choice import sparse_tiler
from gramian._engines.host.numpy.sparse import SparseExpansion, on_features_of
from gramian._engines.host.numpy.tiler import Block, Target, Tiler, is_moderate
from gramian._engines.host.schedule import Schedule
from gramian._engines.host.tiles import shared


class Sparse(Source):
    is_symmetric = True

    @classmethod
    def if_faster(cls, job: Job, recipe: Recipe, index: int) -> Self | None:
        """Than making each block dense."""
        ingredient, (n, m) = recipe.ingredients[index], job.shape
        statistic, features = ingredient.statistic, ingredient.features
        if not statistic.keeps_sparsity:
            return None
        expands = type(statistic) is SquaredDistance and job.options.formulation != "cdist"
        expands = expands and is_moderate(statistic, FLOAT64)
        stored = [sides.stored_per_row(side) * features / job.features for side in (job.x, job.y)]
        nanoseconds = 5 + 4 * sum(stored)
        if expands or type(statistic) is Dot:
            nanoseconds = 0.5 + stored[0] * (0.8 * stored[1] / features + 8 / min(m, 4096))
        dense = ingredient.registers.nanoseconds((1 + ingredient.form.instructions) * features)
        if nanoseconds > dense + features * (1 / n + 1 / m):
            return None
        target = Target(statistic, 1 / ingredient.gain, job.dtype, math.inf, features)
        guarded = expands and ingredient.is_guarded
        allowed = allowance(recipe.formula, index, job.reduction, job.dtype) if guarded else None
        return cls(ingredient, job, sparse_tiler(job, target, expands, allowed), nanoseconds)

    def __init__(self, ingredient: Ingredient, job: Job, tiler: Tiler, nanoseconds: float) -> None:
        self.ingredient, self.tiler = ingredient, tiler
        self.contribution = summand_of(ingredient.statistic, FLOAT64).weighted
        self.formulation, self.note = tiler.formulation, tiler.note or "sparse products"
        self.appetite = points.appetite_of(job, tiler)._replace(
            call_nanoseconds=300_000,
            pair_nanoseconds=nanoseconds,
            column_nanoseconds=0,
            block_numbers=FLOAT64.itemsize // job.dtype.itemsize,
            whole_pieces=1,
        )

    def reserve(self, schedule: Schedule) -> int:
        registers = self.ingredient.registers
        return (registers.rows + self.appetite.block_numbers) * (schedule.block + registers.step)

    def feed(self, job: Job, ingredient: Ingredient, schedule: Schedule) -> Feed:
        return _Entries(self, job, schedule)


def _as_row(array: np.ndarray | None) -> np.ndarray | None:
    if array is None:
        return None
    return host_block(array, slice(None), FLOAT64 if array.dtype.kind == "f" else INT64)[None]


def _as_rows(matrix: Array | None) -> list[np.ndarray | None]:
    """Of a CSR matrix; or of a CSC one, as the rows of its transpose."""
    parts = [None] * 3 if matrix is None else [matrix.indptr, matrix.indices, matrix.data]
    return list(map(_as_row, parts))


class _Side(NamedTuple):
    block: Block
    points: list[np.ndarray | None]
    factor: list[np.ndarray | None]  # of the products
    norms: np.ndarray | None


class _Entries:
    def __init__(self, source: Sparse, job: Job, schedule: Schedule) -> None:
        self._source, self._job, self._schedule = source, job, schedule
        self._ingredient, self._tiler = ingredient, tiler = source.ingredient, source.tiler
        self._multiplies = tiler.formulation == "expansion"
        statistic, target = ingredient.statistic, tiler.target
        self._routine = jit.compiled(sparse.write, source.contribution, ingredient.registers)
        self._weights = _as_row(target.weights)
        # Direct sums scale each term, and products their total.
        is_scaled = ingredient.weights is None or target.weights is not None
        self._numbers = {"scale": ingredient.prescale if is_scaled else statistic.scale, "gain": 1}
        self._numbers |= {"safe_norms": 0, "close_ratio": 0, "underflow": 0}
        if isinstance(tiler, SparseExpansion):
            guard, gain = tiler.guard, target.gain
            self._numbers.update(gain=gain, safe_norms=guard.safe_norms / gain)
            self._numbers.update(close_ratio=guard.close_ratio, underflow=guard.underflow / gain)
        self._shared = shared(self._columns, job, schedule)

    def _read(self, side: Array, span: slice) -> Array:
        block = points.read(side, span, self._job, self._tiler)
        # The code indexes by these, and SciPy does not check them. Unsigned, none is negative.
        places, starts = (a.view(f"u{a.itemsize}") for a in (block.indices, block.indptr))
        if places.max(initial=0) >= block.shape[1] or starts.max() > len(places):
            raise ValueError(
                "a sparse matrix has indices outside its shape; see its check_format()"
            )
        return block

    def _side(self, block: Block, factor: Array | None) -> _Side:
        step, is_distance = self._ingredient.registers.step, self._ingredient.statistic.is_distance
        norms = None if block.norms is None else np.concatenate([block.norms, np.zeros(2 * step)])
        entries = _as_rows(block.points if is_distance else None)
        return _Side(block, entries, _as_rows(factor), _as_row(norms))

    def _columns(self, span: slice) -> _Side:
        block = self._tiler.columns(self._read(self._job.y, span))
        return self._side(block, block.operand[1] if self._multiplies else None)

    def rows(self, span: slice) -> _Side:
        block = self._tiler.rows(self._read(self._job.x, span))
        block.operand = block.points if block.operand is None else block.operand
        return self._side(block, None)

    def frame(self, rows: Any, span: slice, shape: tuple[int, int], scratch: Scratch) -> bytes:
        ingredient, registers = self._ingredient, self._ingredient.registers
        columns = self._shared(span)
        left = (
            on_features_of(rows.block.operand, columns.block.operand) if self._multiplies else None
        )
        matrices = *rows.points, *columns.points, *_as_rows(left), *columns.factor
        matrices = scratch.keep((*matrices, rows.norms, columns.norms, self._weights))
        assert shape == (rows.block.points.shape[0], columns.block.points.shape[0])
        assert left is None or left.shape[1] == columns.block.operand[1].shape[1]
        assert shape[1] <= self._schedule.chunk
        pitch = self._schedule.block + registers.step
        start = scratch.take(self._source.reserve(self._schedule))
        out, sums = (start, pitch), (start + registers.rows * pitch * registers.itemsize, 0)
        named = {"n": shape[0], "slots": sparse.FRAME.slots, "cap": ingredient.cap}
        named |= self._routine.addresses | self._numbers
        return sparse.FRAME.fill(self._job.dtype, out, sums, *matrices, **named)
