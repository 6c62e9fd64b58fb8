"""Statistics of sparse points. The NumPy engine's tilers prepare them, and compiled code sums."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from gramian._arrays.libraries import FLOAT64, INT64, Array, host_block
from gramian._core.job import Job
from gramian._core.statistics import Dot
from gramian._engines.host.compiled import jit, sparse, statistics
from gramian._engines.host.compiled.frames import ABSENT, Scratch, located
from gramian._engines.host.compiled.recipe import Ingredient, Recipe, summand_of
from gramian._engines.host.compiled.sources.base import Feed, Source
from gramian._engines.host.numpy import points, sides
from gramian._engines.host.numpy.choice import sparse_tiler
from gramian._engines.host.numpy.sparse import SparseExpansion, on_features_of
from gramian._engines.host.numpy.tiler import Block, Target, Tiler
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
        target = Target.of(job, recipe.formula, index, 1 / ingredient.gain)
        stored = [sides.stored_per_row(side) * features / job.features for side in (job.x, job.y)]
        nanoseconds = 5 + 4 * sum(stored)
        if target.may_expand or type(statistic) is Dot:
            nanoseconds = 0.5 + stored[0] * (0.8 * stored[1] / features + 8 / min(m, 4096))
        dense = ingredient.registers.nanoseconds((1 + ingredient.form.instructions) * features)
        if nanoseconds > dense + features * (1 / n + 1 / m):
            return None
        return cls(ingredient, job, sparse_tiler(job, target), nanoseconds)

    def __init__(self, ingredient: Ingredient, job: Job, tiler: Tiler, nanoseconds: float) -> None:
        self._registers, self._tiler = ingredient.registers, tiler
        self._contribution = summand_of(ingredient.statistic, FLOAT64).weighted
        self.formulation, self.note = tiler.formulation, tiler.note or "sparse products"
        self.appetite = points.appetite_of(job, tiler)._replace(
            call_nanoseconds=300_000,
            pair_nanoseconds=nanoseconds,
            column_nanoseconds=0,
            block_numbers=FLOAT64.itemsize // job.dtype.itemsize,
            whole_pieces=1,
        )

    def reserve(self, schedule: Schedule) -> int:
        registers = self._registers
        return (registers.rows + self.appetite.block_numbers) * (schedule.block + registers.step)

    def feed(self, job: Job, ingredient: Ingredient, schedule: Schedule) -> Feed:
        tiler, registers, statistic = self._tiler, self._registers, ingredient.statistic
        multiplies = tiler.formulation == "expansion"
        routine = jit.compiled(statistics.write, sparse.SparseWriter, self._contribution, registers)
        pitch, numbers = schedule.block + registers.step, _numbers(ingredient, tiler)

        def side(block: Block, factor: Array | None) -> _Side:
            entries = block.points if statistic.is_distance else None
            return _Side(block, entries, factor, registers.step)

        def rows_of(span: slice) -> _Side:
            block = tiler.rows(_checked(points.read(job.x, span, job, tiler)))
            block.operand = block.points if block.operand is None else block.operand
            return side(block, None)

        def columns_of(span: slice) -> _Side:
            block = tiler.columns(_checked(points.read(job.y, span, job, tiler)))
            return side(block, block.operand[1] if multiplies else None)

        def frame(rows: Any, span: slice, shape: tuple[int, int], scratch: Scratch) -> bytes:
            columns = scratch.keep(prepared(span))
            left = on_features_of(rows.block.operand, columns.block.operand) if multiplies else None
            assert shape == (rows.block.points.shape[0], columns.block.points.shape[0])
            assert left is None or left.shape[1] == columns.block.operand[1].shape[1]
            assert shape[1] <= schedule.chunk
            start = scratch.take(self.reserve(schedule))
            return sparse.FRAME.pack(
                *(start, pitch, sparse.FRAME.slots, ingredient.cap),
                *map(routine.addresses.get, statistics.FUNCTIONS),
                *(shape[0], start + registers.rows * pitch * registers.itemsize, 0),
                *(*rows.points, *columns.points, *_rows(left, scratch.keep), *columns.factor),
                *(*rows.norms, *columns.norms, *_field(tiler.target.weights, scratch.keep)),
                *numbers,
            )

        prepared = shared(columns_of, job, schedule)
        return Feed(rows_of, frame)


def _numbers(ingredient: Ingredient, tiler: Tiler) -> tuple[float, ...]:
    """The last of the frame. Direct sums scale each term, and products their total."""
    is_scaled = ingredient.weights is None or tiler.target.weights is not None
    scale = ingredient.prescale if is_scaled else ingredient.statistic.scale
    if not isinstance(tiler, SparseExpansion):
        return scale, 1.0, 0, 0, 0
    guard, gain = tiler.guard, tiler.target.gain
    return scale, gain, guard.safe_norms / gain, guard.close_ratio, guard.underflow / gain


def _checked(block: Array) -> Array:
    # The code indexes by these, and SciPy does not check them. Unsigned, none is negative.
    places, starts = (a.view(f"u{a.itemsize}") for a in (block.indices, block.indptr))
    if places.max(initial=0) >= block.shape[1] or starts.max() > len(places):
        raise ValueError("a sparse matrix has indices outside its shape; see its check_format()")
    return block


class _Side:
    """A block, with matrix fields for its arrays. `factor` is its part in the products."""

    def __init__(self, block: Block, points: Array | None, factor: Array | None, step: int) -> None:
        self.block, self._alive = block, list[np.ndarray]()
        norms = None if block.norms is None else np.concatenate([block.norms, np.zeros(2 * step)])
        keep = self._alive.append
        self.points, self.factor = _rows(points, keep), _rows(factor, keep)
        self.norms = _field(norms, keep)


def _field(array: np.ndarray | None, keep: Callable[[np.ndarray], Any]) -> tuple[int, int]:
    if array is None:
        return ABSENT
    keep(row := host_block(array, slice(None), FLOAT64 if array.dtype.kind == "f" else INT64)[None])
    return located(row, row.dtype, row.shape)


def _rows(matrix: Array | None, keep: Callable[[np.ndarray], Any]) -> list[int]:
    """Of a CSR matrix; or of a CSC one, as the rows of its transpose."""
    parts = [None] * 3 if matrix is None else [matrix.indptr, matrix.indices, matrix.data]
    return [slot for part in parts for slot in _field(part, keep)]
