"""The deviance's derivative, as weights on parts of the model: ⟨A⁻¹ − ααᵀ, dA⟩ + 2αᵀdy.
Several targets and a trend only give α more columns.

Past the direct range the mean of A⁻¹z (P⁻¹z)ᵀ stands for A⁻¹. Most of its noise is also in the mean
of P⁻¹z (P⁻¹z)ᵀ, whose expectation P⁻¹ is known, so that difference is taken off through dP.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gramian._arrays.libraries import Array, matmul, namespace_of, spans
from gramian._matrix.indexing import Key, select_rows
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.gaussian.trend import Regression
from gramian._methods.solver.inverses import LowRank
from gramian._methods.solver.system import System

_PIVOT_SHIFT = 1e-10  # of k(z, z): bounds the weights, and so their rounding errors
_BYTES_PER_ENTRY = 64
_FEWEST_LEADING, _LEADING_PER_ROOT = 256, 4


class Block(NamedTuple):
    """Σ weights ∘ K[rows, columns], or with an operand Σ weights ∘ (K @ operand)."""

    weights: Array
    rows: Key
    columns: Key | None  # None if they are the rows
    operand: Array | None = None

    def within(self, matrix: KernelMatrix) -> KernelMatrix:
        x = select_rows(matrix.rows, self.rows)
        y = None if self.columns is None else select_rows(matrix.rows, self.columns)
        return matrix.on_points(x, y)

    def values(self, matrix: KernelMatrix) -> Array:
        """What the weights multiply."""
        part = self.within(matrix)
        return part.to_dense() if self.operand is None else part @ self.operand


class Slope(NamedTuple):
    blocks: Iterator[Block]  # made one at a time
    by_noise: Array
    by_columns: Array


def entries_within(workspace: int, most: int) -> int:
    """Of one block."""
    return max(1, min(most, workspace // _BYTES_PER_ENTRY))


class Probed(NamedTuple):
    """What the probes and the preconditioner add to a slope. None of it has a derivative."""

    searches: Array  # P⁻¹z
    blocks: Iterable[Block]
    by_noise: Array

    @classmethod
    def of(cls, system: System, probes: Array, entries: int, is_per_row: bool) -> "Probed":
        """Unless `is_per_row`, only the sum of `by_noise` will count."""
        inverse, searches = system.inverse, system.precondition(probes)
        estimate = system.xp.mean(searches * searches, axis=1)
        known = _diagonal_of_inverse(inverse, entries) if is_per_row else _mean_of_inverse(inverse)
        return cls(searches, _control(inverse, searches, entries), known - estimate)

    def mapped(self, convert: Callable[[Array], Array]) -> "Probed":
        blocks = (block._replace(weights=convert(block.weights)) for block in self.blocks)
        return Probed(convert(self.searches), blocks, convert(self.by_noise))


def slope_of(solved: Array, regression: Regression, probed: Probed | None, entries: int) -> Slope:
    """`solved` is A⁻¹z, or without probes A⁻¹. It and the regression may have derivatives."""
    xp, weights = namespace_of(solved), regression.balanced().weights
    squares = xp.sum(weights * weights, axis=1)
    if probed is None:
        by_noise = xp.linalg.diagonal(solved) - squares
        return Slope(_triangle(solved, weights, entries), by_noise, regression.by_columns())
    solved = solved / solved.shape[1]
    left = xp.concat([solved, -weights], axis=1)
    right = xp.concat([probed.searches, weights], axis=1)
    blocks = itertools.chain([Block(left, range(len(weights)), None, right)], probed.blocks)
    by_noise = xp.sum(solved * probed.searches, axis=1) - squares + probed.by_noise
    return Slope(blocks, by_noise, regression.by_columns())


def _triangle(inverse: Array, weights: Array, entries: int) -> Iterator[Block]:
    """In strips, where an entry above the diagonal stands for its mirror image too."""
    xp, size = namespace_of(weights), len(weights)
    for rows in spans(size, max(1, entries // size)):
        strip = inverse[rows, rows.start :] - matmul(weights[rows], weights[rows.start :].T, xp)
        square, beyond = strip[:, : len(strip)], 2 * strip[:, len(strip) :]
        strip = xp.concat([xp.triu(square) + xp.triu(square, k=1), beyond], axis=1)
        columns = None if rows.stop == size else range(rows.start, size)
        yield Block(strip, range(rows.start, rows.stop), columns)


def _control(inverse: LowRank, searches: Array, entries: int) -> Iterator[Block]:
    """⟨M, dP⟩, with M = P⁻¹ less its estimate, and P = CᵀK[Z, Z]C + D for C = K[Z, Z]⁻¹K[Z, :].

    M has mean 0, so no error in C can bias the gradient. Z is only the first pivots, which carry
    most of the noise: with all of them this would cost more than the solve.
    """
    scaled, root, whiten, pivots = inverse
    xp, (rank, size), count = namespace_of(root), scaled.shape, searches.shape[1]
    leading = min(rank, max(_FEWEST_LEADING, round(_LEADING_PER_ROOT * size**0.5)))
    if not leading:
        return

    def times(*matrices: Array) -> Any:
        return matmul(matrices[0], times(*matrices[1:]), xp) if matrices[1:] else matrices[0]

    pivots, identity = pivots[:leading], xp.eye(leading, dtype=root.dtype)
    at_pivots = scaled[:leading, pivots] * root[pivots].T
    among = times(at_pivots.T, at_pivots)
    shift = _PIVOT_SHIFT * xp.linalg.diagonal(among) + np.finfo(float).tiny
    to_pivots = xp.linalg.solve(among + identity * shift[None, :], at_pivots.T)  # C = this F
    whitened = times(to_pivots, whiten[:, :leading].T)
    seen = times(to_pivots, scaled[:leading], root * searches)
    inner = times(to_pivots, to_pivots.T) - times(whitened, whitened.T)
    yield Block(times(seen, seen.T) / count - inner, pivots, None)
    exact, seen = 2 * times(whitened, whiten), seen * (2 / count)
    for part in spans(size, max(1, entries // leading)):
        weights = times(exact, scaled[:, part]) / root[part].T - times(seen, searches[part].T)
        yield Block(weights, pivots, range(part.start, part.stop))


def _mean_of_inverse(inverse: LowRank) -> Array:
    """Of P⁻¹'s diagonal, where D is a multiple of I."""
    _, root, whiten, _ = inverse
    trace = len(root) - len(whiten) + namespace_of(root).sum(whiten * whiten)
    return trace / (len(root) * root[0, 0] ** 2)


def _diagonal_of_inverse(inverse: LowRank, entries: int) -> Array:
    scaled, root, whiten, _ = inverse
    xp, parts = namespace_of(root), spans(len(root), max(1, entries // max(1, len(scaled))))
    explained = [xp.sum(matmul(whiten, scaled[:, part], xp) ** 2, axis=0) for part in parts]
    return (1 - xp.concat(explained)) / root[:, 0] ** 2
