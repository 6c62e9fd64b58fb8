"""Tiles from matrix products: dot products, and squared distances by norm expansion."""

import math

import numpy as np

from gramian._arrays.libraries import FLOAT32, FLOAT64, even_step, spans
from gramian._arrays.summation import BLAS_BLOCK, SMALLEST_BLOCKED, adds_in_blocks
from gramian._core.accuracy import expansion_error
from gramian._core.statistics import longest_sum
from gramian._engines.host.numpy.guard import Guard, repair_nanoseconds
from gramian._engines.host.numpy.pairs import squared_norms
from gramian._engines.host.numpy.tiler import Block, Target, Tiler
from gramian._engines.host.numpy.workspace import Workspace

# Up to here, operands are stored feature by feature: NumPy and BLAS both want long rows.
_FEW_FEATURES = 24
_LONGEST_PRODUCT = 8192  # the error bound counts the blocks of so many terms
_MOST_NARROW_ADDITIONS = 6


def product_nanoseconds(features: int, dtype: np.dtype) -> float:
    return dtype.itemsize * (0.04 + 0.0055 * features)


def multiply(
    rows: np.ndarray, columns: np.ndarray, out: np.ndarray, workspace: Workspace, longest: int
) -> None:
    """out = rows @ columns.T, with no running sum of more than `longest` terms."""
    features = rows.shape[1]
    large = features > longest >= BLAS_BLOCK and min(out.shape) > 1 and out.size >= SMALLEST_BLOCKED
    step = _LONGEST_PRODUCT if large and adds_in_blocks(out.dtype) else longest
    if out.dtype == FLOAT64 and features > _LONGEST_PRODUCT > step:
        # There is no wider dtype to add so many parts in, so they are added in two levels.
        first, *others = spans(features, even_step(features, _LONGEST_PRODUCT))
        multiply(rows[:, first], columns[:, first], out, workspace, longest)
        for span in others:
            part = workspace.tile("sum", out.shape, FLOAT64)
            multiply(rows[:, span], columns[:, span], part, workspace, longest)
            out += part
        return
    first, *others = spans(features, even_step(features, step))
    np.matmul(rows[:, first], columns[:, first].T, out=out)
    if not others:
        return
    part, total = workspace.tile("part", out.shape, out.dtype), out
    if len(others) > _MOST_NARROW_ADDITIONS and out.dtype != FLOAT64:
        total = workspace.tile("sum", out.shape, FLOAT64)
        total[...] = out
    for span in others:
        total += np.matmul(rows[:, span], columns[:, span].T, out=part)
    if total is not out:
        out[...] = total


class DotProducts(Tiler):
    formulation = "expansion"

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.nanoseconds = product_nanoseconds(target.features, target.dtype)

    def rows(self, points: np.ndarray) -> Block:
        # Always a copy: NumPy would turn X @ X.T into a slower symmetric update.
        return Block(points, points * self.target.factor)

    def columns(self, points: np.ndarray) -> Block:
        few = self.target.features <= _FEW_FEATURES
        return Block(points, np.asfortranarray(points) if few else points)

    def fill(self, rows: Block, columns: Block, out: np.ndarray, workspace: Workspace) -> float:
        if self.target.features == 1:
            np.multiply(rows.operand, columns.operand.T, out=out)
        else:
            longest = longest_sum(out.dtype == FLOAT32)
            multiply(rows.operand, columns.operand, out, workspace, longest)
        return math.inf


class GuardedTiler(Tiler):
    """An expansion in `precision`. Tiles it cannot do, or cannot mend cheaply, go to `fallback`."""

    formulation = "expansion"

    def __init__(self, target: Target, precision: np.dtype, error: float, fallback: Tiler) -> None:
        super().__init__(target)
        self.precision, self.guard, self._fallback = precision, Guard(target, error), fallback
        self._repair_cost = repair_nanoseconds(target.features, target.dtype)
        self._gain = abs(target.gain)
        self._largest_reach = min(target.ceiling, float(np.finfo(precision).max) / 4)

    def _expand(self, rows: Block, columns: Block, tile: np.ndarray, workspace: Workspace) -> None:
        raise NotImplementedError

    def fill(self, rows: Block, columns: Block, out: np.ndarray, workspace: Workspace) -> float:
        reach = 2.001 * self._gain * (rows.largest_norm + columns.largest_norm)
        if reach < self._largest_reach:
            wider = self.precision != out.dtype
            tile = workspace.tile("wide", out.shape, self.precision) if wider else out
            self._expand(rows, columns, tile, workspace)
            affordable = 64 + out.size * self._fallback.nanoseconds / self._repair_cost
            if self.guard.mend(tile, rows, columns, affordable):
                if wider:
                    out[...] = tile
                return reach
        other = self._fallback
        return other.fill(other.rows(rows.points), other.columns(columns.points), out, workspace)


class Expansion(GuardedTiler):
    """One product of [−2g x, g‖x‖², g] with [y, 1, ‖y‖²], for centred x and y and the gain g.

    The column side holds no scalar lengthscale, so `Points` can keep it for any of them.
    """

    def __init__(
        self, target: Target, precision: np.dtype, centre: np.ndarray, fallback: Tiler
    ) -> None:
        error = expansion_error(target.features, precision, BLAS_BLOCK)
        super().__init__(target, precision, error, fallback)
        self.centre = centre.astype(precision)
        self.nanoseconds = product_nanoseconds(target.features + 2, precision)
        if precision != target.dtype:
            self.nanoseconds += 0.3
            self.note = "the expansion runs in float64, since the data is many lengthscales wide"

    def rows(self, points: np.ndarray) -> Block:
        block, gain = self._centred(points), self.target.gain
        block.operand[:, :-2] *= -2 * gain
        block.operand[:, -2], block.operand[:, -1] = gain * block.norms, gain
        block.operand = np.ascontiguousarray(block.operand)
        return block

    def columns(self, points: np.ndarray) -> Block:
        block = self._centred(points)
        block.operand[:, -2], block.operand[:, -1] = 1, block.norms
        return block

    def _centred(self, points: np.ndarray) -> Block:
        count, features = points.shape
        few = features <= _FEW_FEATURES
        operand = np.empty((count, features + 2), self.precision, order="F" if few else "C")
        centred = operand[:, :-2]
        np.subtract(points, self.centre, out=centred, order="F" if few else "C")
        if self.target.weights is not None:
            centred *= self.target.weights.astype(self.precision)
        norms = squared_norms(centred)
        return Block(points, operand, norms, float(norms.max()))

    def _expand(self, rows: Block, columns: Block, tile: np.ndarray, workspace: Workspace) -> None:
        multiply(rows.operand, columns.operand, tile, workspace, BLAS_BLOCK)
