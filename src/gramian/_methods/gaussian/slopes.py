"""The deviance's derivative, as weights on parts of the model: ⟨A⁻¹ − ααᵀ, dA⟩ + 2αᵀdy.

Several targets and a trend only give α more columns. Past the direct range, the mean of
A⁻¹z (P⁻¹z)ᵀ over the probes stands for A⁻¹. Most of its noise is also in the mean of P⁻¹z (P⁻¹z)ᵀ,
whose expectation P⁻¹ is known. With a sparse factor P⁻¹ is close to A⁻¹, and that difference is
taken off through dA itself. Otherwise it is taken off through dP, which is cheaper.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gramian._arrays.libraries import Array, matmul, namespace_of, spans
from gramian._matrix.indexing import Key, select_rows
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.gaussian.evidence import Evidence, first_probes
from gramian._methods.gaussian.trend import Regression
from gramian._methods.solver.low_rank import LowRank
from gramian._methods.solver.system import System

_BYTES_PER_ENTRY = 64
_PIVOT_SHIFT = 1e-10  # of k(z, z): bounds the weights, and so their rounding errors
_FEWEST_LEADING, _LEADING_PER_ROOT = 256, 4


class Block(NamedTuple):
    """Σ weights ∘ K[rows, columns], or with an operand Σ weights ∘ (K @ operand)."""

    weights: Array
    rows: Key  # or sets of rows, each of which meets only itself
    columns: Key | None  # None if they are the rows
    operand: Array | None = None

    @classmethod
    def among(cls, sets: np.ndarray, weights: np.ndarray) -> "Block":
        """A matrix of weights for each set, which is 0 for a missing row."""
        return cls(weights.reshape(sets.size, -1), np.maximum(sets, 0), None)

    def within(self, matrix: KernelMatrix) -> KernelMatrix:
        rows, members = self.rows, 1
        if isinstance(rows, np.ndarray) and rows.ndim == 2:
            rows, members = rows.ravel(), len(rows)
        y = None if self.columns is None else select_rows(matrix.rows, self.columns)
        x = select_rows(matrix.rows, rows)
        return matrix.between(matrix.kernel, x, y, matrix.options, members)

    def values(self, matrix: KernelMatrix) -> Array:
        """What the weights multiply."""
        part = self.within(matrix)
        return part.to_dense() if self.operand is None else part @ self.operand


class Probed(NamedTuple):
    """What the probes and the preconditioner add to a slope. None of it has a derivative."""

    searches: Array  # P⁻¹z
    known: Array  # the part of A⁻¹z whose expected share is in the blocks
    blocks: Iterable[Block]
    by_noise: Array

    @classmethod
    def of(cls, system: System, probes: Array, entries: int) -> "Probed":
        inverse, searches = system.inverse, system.precondition(probes)
        # Each pivot is one more column of a product, which is cheap only if that is exact.
        is_affordable = not len(inverse.pivots) or system.working.options.tolerance is None
        if inverse.sets is not None and is_affordable:
            return cls(searches, searches, _whole(inverse, entries), inverse.diagonal())
        by_noise = inverse.diagonal() - system.xp.mean(searches * searches, axis=1)
        blocks = _through_pivots(inverse, searches, entries)
        return cls(searches, searches[:1, :1] * 0, blocks, by_noise)

    def mapped(self, convert: Callable[[Array], Array]) -> "Probed":
        def converted(block: Block) -> Block:
            operand = None if block.operand is None else convert(block.operand)
            return block._replace(weights=convert(block.weights), operand=operand)

        blocks = map(converted, self.blocks)
        return Probed(convert(self.searches), convert(self.known), blocks, convert(self.by_noise))


class Slope(NamedTuple):
    blocks: Iterator[Block]  # made one at a time
    by_noise: Array
    by_columns: Array


def entries_within(workspace: int, most: int) -> int:
    """Of one block."""
    return max(1, min(most, workspace // _BYTES_PER_ENTRY))


def ingredients(
    system: System, evidence: Evidence, entries: int
) -> tuple[Array, Array | None, Probed | None]:
    """A⁻¹z, the probes z and what they add; or without probes, the upper triangle of A⁻¹."""
    if system.is_direct:
        return system.inverse.inverted(), None, None
    probes = first_probes(system)
    return evidence.solved, probes, Probed.of(system, probes, entries)


def slope_of(solved: Array, regression: Regression, probed: Probed | None, entries: int) -> Slope:
    """`solved` is A⁻¹z, or without probes A⁻¹. It and the regression may have derivatives."""
    xp, weights = namespace_of(solved), regression.balanced().weights
    squares = xp.sum(weights * weights, axis=1)
    if probed is None:
        by_noise = xp.linalg.diagonal(solved) - squares
        return Slope(_triangle(solved, weights, entries), by_noise, regression.by_columns())
    solved = (solved - probed.known) / solved.shape[1]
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


def _whole(inverse: Any, entries: int) -> Iterator[Block]:
    """⟨P⁻¹, dK⟩, for a sparse factor with or without a low rank."""
    if len(inverse.pivots):
        yield from (Block(-part, range(len(part)), None, part) for part in inverse.corrections())
        inverse = inverse.base
    yield from itertools.starmap(Block.among, inverse.blocks(entries))


def _through_pivots(inverse: LowRank, searches: Array, entries: int) -> Iterator[Block]:
    """⟨M, dP⟩, with M = P⁻¹ less its estimate, and P = CᵀK[Z, Z]C + B for C = K[Z, Z]⁻¹K[Z, :].

    M has mean 0, so no error in C can bias the gradient. Z is only the first pivots, which carry
    most of the noise: with all of them this would cost more than the solve.
    """
    factor, base, whiten, pivots = inverse
    xp, (rank, size), count = namespace_of(factor), factor.shape, searches.shape[1]
    leading = min(rank, max(_FEWEST_LEADING, round(_LEADING_PER_ROOT * size**0.5)))
    if not leading:
        return

    def times(*matrices: Array) -> Any:
        return functools.reduce(lambda right, left: matmul(left, right, xp), reversed(matrices))

    pivots, identity = pivots[:leading], xp.eye(leading, dtype=factor.dtype)
    at_pivots = factor[:leading, pivots]
    among = times(at_pivots.T, at_pivots)
    shift = _PIVOT_SHIFT * xp.linalg.diagonal(among) + np.finfo(float).tiny
    to_pivots = xp.linalg.solve(among + identity * shift[None, :], at_pivots.T)  # C = this F
    whitened = times(to_pivots, whiten[:, :leading].T)
    seen = times(to_pivots, factor[:leading], searches)
    inner = times(to_pivots, to_pivots.T) - times(whitened, whitened.T)
    yield Block(times(seen, seen.T) / count - inner, pivots, None)
    exact, seen = 2 * times(whitened, whiten), seen * (2 / count)
    for part in spans(leading, max(1, entries // size, rank // 32)):
        weights = base.solve(times(exact[part], factor).T).T - times(seen[part], searches.T)
        yield Block(weights, pivots[part], range(size))
