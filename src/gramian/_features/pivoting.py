"""Randomly pivoted Cholesky, accelerated by rejection sampling (Epperly, Tropp and Webber).

Pivots are drawn in proportion to the diagonal of K − FᵀF. A block of proposals is thinned so that
the survivors are distributed as if drawn one at a time, and then eliminated by matrix products.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gramian._arrays.libraries import library_of
from gramian._arrays.memory import require_memory
from gramian._arrays.points import Points
from gramian._core.accuracy import TOLERANCE
from gramian._core.progress import progress_bar
from gramian._engines.route import leader, to_host
from gramian._matrix.matrix import KernelMatrix

_LARGEST_BLOCK = 256


@dataclass(frozen=True)
class LowRank:
    """K ≈ factorᵀ factor. `factor[:, pivots]` is upper triangular."""

    factor: np.ndarray
    pivots: np.ndarray
    residual: np.ndarray  # the diagonal of what is left


def for_reuse(matrix: KernelMatrix, **options: Any) -> KernelMatrix:
    """The symmetric matrix, set to prepare its points only once and to show no bar of its own."""
    points = matrix._x
    if points._cache is None:
        points = Points._wrap(points._array, points._columns)
        points._cache = {}  # no snapshot is needed: this lives only as long as one call
    quiet = replace(matrix._options, progress=False, **options)
    return KernelMatrix._of(matrix._kernel, points, None, quiet)


def block_size(rank: int) -> int:
    """How many rows of K are held at once, each up to three times."""
    return max(1, min(_LARGEST_BLOCK, rank // 8))


def pivoted_cholesky(
    matrix: KernelMatrix, rank: int, seed: int, *, enough: float = 0.0, progress: bool = False
) -> LowRank:
    """At most `rank` rows, and fewer once the residual's trace is down to `enough`."""
    from scipy.linalg import solve_triangular

    diagonal = to_host(matrix.diagonal())
    size, dtype = len(diagonal), diagonal.dtype
    if not (usable := np.isfinite(diagonal) & (diagonal >= 0)).all():
        row = np.argmin(usable)
        raise ValueError(
            f"k(x, x) must be finite and not negative, but is {diagonal[row]} in row {row}; "
            f"check that row, and that {matrix._kernel!r} is positive semidefinite"
        )
    require_memory((rank, size), dtype, "That is the Cholesky factor: lower the rank.")
    factor, pivots = np.empty((rank, size), dtype), np.empty(rank, np.intp)
    residual = diagonal.astype(np.float64)
    # Errors in K's entries would be magnified by each small pivot in turn. Raising every pivot by
    # as much keeps the factorised matrix positive definite, and so the factor bounded.
    shift = TOLERANCE[dtype] * residual
    noise = 2 * shift
    random, found, block = np.random.default_rng(seed), 0, block_size(rank)
    with progress_bar(progress, rank, "pivots") as advance:
        while found < rank and (trace := residual.sum()) > enough:
            proposed = random.choice(size, 2 * block, p=residual / trace)
            known = factor[:found, proposed]
            core = to_host(matrix[proposed, proposed]).astype(np.float64) - known.T @ known
            # The residual is a running difference; this is the better value for these rows.
            residual[proposed] = np.minimum(residual[proposed], core.diagonal())
            bar = np.maximum(random.random(len(proposed)) * core.diagonal(), noise[proposed])
            kept, triangle = _thin(core, bar, shift[proposed], min(block, rank - found))
            if len(kept):
                chosen, new = proposed[kept], factor[found : found + len(kept)]
                rows = np.matmul(known[:, kept].T, factor[:found])
                np.subtract(_rows(matrix, chosen, block), rows, out=rows)
                inverse = solve_triangular(triangle, np.eye(len(kept)), trans="T")
                np.matmul(inverse.astype(dtype), rows, out=new)
                new[:, chosen] = triangle
                residual -= np.einsum("ij,ij->j", new, new)
                residual[chosen] = 0
                pivots[found : found + len(kept)] = chosen
                found += len(kept)
                advance(len(kept))
            residual[residual <= noise] = 0
        advance(rank - found)
    return LowRank(factor[:found], pivots[:found], residual)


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


def _rows(matrix: KernelMatrix, chosen: np.ndarray, block: int) -> np.ndarray:
    library = library_of(leader(matrix._kernel, [matrix._x._array]))
    if library == "host" and not matrix._options.asks_for_jax:
        return matrix[chosen, :]
    # One shape compiles once, and columns follow the shards or chunks of X.
    return to_host(matrix[:, np.resize(chosen, block)])[:, : len(chosen)].T
