"""Randomly pivoted Cholesky, accelerated by rejection sampling (Epperly, Tropp and Webber).

Pivots are drawn in proportion to the diagonal of K − FᵀF. A block of proposals is thinned so that
the survivors are distributed as if drawn one at a time, and then eliminated by matrix products.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gramian._arrays.libraries import is_sparse
from gramian._arrays.moving import to_host
from gramian._core.accuracy import TOLERANCE
from gramian._core.progress import progress_bar
from gramian._features.definiteness import SLACK
from gramian._features.factors import Factor
from gramian._matrix.matrix import KernelMatrix


class Remainder(NamedTuple):
    diagonal: np.ndarray  # of K − FᵀF, with 0 for what is negative
    overshot: int | None  # a row where it was more negative than rounding allows


def for_reuse(matrix: KernelMatrix, **options: Any) -> KernelMatrix:
    """The symmetric matrix, set to show no bar, and to prepare its points once if memory allows."""
    points, quiet = matrix.rows, replace(matrix.options, progress=False, **options)
    prepared = 16 * (points._array.nnz if is_sparse(points._array) else math.prod(points.shape))
    if prepared <= (quiet.max_memory or math.inf):
        points = points._kept(copy=False)
    return KernelMatrix.between(matrix.kernel, points, None, quiet)


def pivoted_cholesky(
    matrix: KernelMatrix, factor: Factor, seed: int, *, enough: float = 0.0, progress: bool = False
) -> Remainder:
    """Fills the factor up to its rank, or until the residual's trace is down to `enough`."""
    diagonal = to_host(matrix.diagonal())
    if not (usable := np.isfinite(diagonal) & (diagonal >= 0)).all():
        row = np.argmin(usable)
        raise (np.linalg.LinAlgError if diagonal[row] < 0 else ValueError)(
            f"k(x, x) must be finite and not negative, but is {diagonal[row]} in row {row}; "
            f"check that row, and that {matrix.kernel!r} is positive semidefinite"
        )
    residual, overshot = diagonal.astype(np.float64), None
    # Errors in K's entries would be magnified by each small pivot in turn. Raising every pivot by
    # as much keeps the factorised matrix positive definite, and so the factor bounded.
    tolerance, slack = np.float64(TOLERANCE[diagonal.dtype]), SLACK[diagonal.dtype]
    random, floor = np.random.default_rng(seed), np.finfo(diagonal.dtype).tiny / slack
    with progress_bar(progress, factor.rank, "pivots") as advance:
        while (room := factor.rank - len(factor.pivots)) and residual.sum() > enough:
            proposed = _draw(residual, 2 * factor.block, random)
            known, shift = factor.columns(proposed), tolerance * diagonal[proposed]
            core = to_host(matrix[proposed, proposed]).astype(np.float64) - known.T @ known
            # The residual is a running difference; this is the better value for these rows.
            residual[proposed] = np.minimum(residual[proposed], core.diagonal())
            bar = np.maximum(random.random(len(proposed)) * core.diagonal(), 2 * shift)
            kept, triangle = _thin(core, bar, shift, min(factor.block, room))
            if len(kept):
                factor.extend(proposed[kept], known[:, kept], triangle, residual)
                residual[proposed[kept]] = 0
                advance(len(kept))
            if (negative := residual < diagonal * -slack - floor).any():
                overshot = int(np.argmax(negative))
            residual[residual <= 2 * tolerance * diagonal] = 0
        advance(room)
    return Remainder(residual, overshot)


def _draw(masses: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """As `random.choice`, with one array of this length where that makes two."""
    edges = np.cumsum(masses)
    edges /= edges[-1]
    return edges.searchsorted(random.random(count), side="right")


def _thin(
    core: np.ndarray, bar: np.ndarray, shift: np.ndarray, most: int
) -> tuple[list[int], np.ndarray]:
    """Proposals whose residual still clears their bar, and the Cholesky factor among them."""
    left, rows = core.diagonal().copy(), np.empty((most, len(core)))
    kept: list[int] = []
    for index in range(len(core)):
        if left[index] > bar[index]:
            earlier = rows[: len(kept)]
            pivot = np.sqrt(left[index] + shift[index])
            row = (core[index] - earlier[:, index] @ earlier) / pivot
            row[index] = pivot
            rows[len(kept)] = row
            left -= row * row
            kept.append(index)
            if len(kept) == most:
                break
    return kept, np.triu(rows[: len(kept), kept])
