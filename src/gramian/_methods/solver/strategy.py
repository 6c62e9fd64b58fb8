"""Which inverses are tried, and in what order: by their cost in operations, and by memory.

How many steps an iteration needs shows only once it runs. So the ways to solve form a ladder, and
one is given up for the next if finishing looks dearer than that. The counts follow from the call
alone, never from a clock, so the same call always takes the same route.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gramian._arrays.libraries import Array, Namespace
from gramian._arrays.memory import format_bytes
from gramian._core.options import SMALLEST_MEMORY, Options
from gramian._features.factors import StoredFactor
from gramian._kernels.parameters import whole_number
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.solver.conjugate_gradients import variation
from gramian._methods.solver.costs import Costs

VECTORS_ALIVE = 12
FEWEST_STEPS = 4  # before an iteration is judged
_VECTORS_FOR_PIVOTING = 8
_ENGINE_BYTES_PER_COLUMN = 80_000  # with less, tiles are too small to repay their calls
_RANK_PER_ROOT = 8  # at 8√n the preconditioner costs about as much as a few products
_RANK_GROWTH = 2
_TRIAL_SHARE = 1 / 5  # of a factorisation's cost: the most that a failed first rung may add
# Finishing may be forecast to cost this share of the next rung. A higher rank still has to iterate.
_AGAINST_DIRECT, _AGAINST_RANK = 0.7, 2.0


class Rung(NamedTuple):
    rank: int | None  # None factorises the dense matrix
    patience: float = math.inf  # the most steps that may be left to take
    neighbours: int = 0  # of a sparse factor of what the low rank leaves
    expected: float = 0  # steps, by a trial


class Pattern(NamedTuple):
    """What an inverse has chosen, for another of a nearby kernel to keep."""

    rung: Rung
    pivots: np.ndarray
    sets: np.ndarray | None


@dataclass(frozen=True)
class Strategy:
    rungs: tuple[Rung, ...]
    engine_memory: int | None
    rtol: float
    max_iterations: int
    minds_mean: bool  # whether to go on to `rtol` of the targets' variation
    columns: int = 1  # that are solved for at once
    room: int = 0  # bytes, if a trial may change the rungs
    workspace: int = 0  # bytes beside the inverse, for variances, samples and gradients
    seed: int = 0
    exact: bool = False  # whether to factorise with the ridge as given, however small
    knob: str = "ridge"  # the caller's name for it

    def aim(self, rhs: Array, ridge: Array, xp: Namespace) -> Array:
        if not self.minds_mean:
            return self.rtol
        return xp.maximum(self.rtol * variation(rhs, ridge, xp), xp.finfo(rhs.dtype).eps)


def divide_memory(
    matrix: KernelMatrix, columns: int, dtype: np.dtype, max_memory: int | None, kept: int = 0
) -> tuple[int, int | None]:
    """The bytes for the inverse and for products, beside the vectors and what the caller keeps."""
    if max_memory is None:
        return Options().budget(), None
    size = matrix.shape[0]
    vectors = kept + size * (VECTORS_ALIVE * columns * dtype.itemsize + 8 * _VECTORS_FOR_PIVOTING)
    spare = max_memory - vectors
    engine = max(SMALLEST_MEMORY, spare // 8, min(spare // 3, _ENGINE_BYTES_PER_COLUMN * columns))
    if vectors + engine > max_memory:
        fewer = ", or solve for fewer right-hand sides at once" * (columns > 1)
        raise ValueError(
            f"max_memory={max_memory} is too small: the vectors of {size:,} rows "
            f"need {format_bytes(vectors + SMALLEST_MEMORY)}; raise it{fewer}"
        )
    if matrix.options.tolerance and (third := spare // 3) > engine:
        return spare - 2 * third, third  # a tree may be kept at each of two tolerances
    return max_memory - vectors - engine, engine


def ladder(
    matrix: KernelMatrix,
    columns: int,
    dtype: np.dtype,
    rank: int | None,
    room: int,
    max_memory: int | None,
    dense_room: int | None = None,
) -> tuple[Rung, ...]:
    """For so many right-hand sides, with `room` bytes for the inverse, unless it is dense."""
    size, costs = matrix.shape[0], Costs(matrix, columns)
    if rank is not None:
        rank = min(whole_number(rank, "rank", least=0), size)
        needed = StoredFactor.needed(rank, size, dtype)
        if rank and max_memory is not None and needed > room:
            raise ValueError(
                f"rank={rank} needs {format_bytes(needed)}, but max_memory={max_memory} "
                f"leaves {format_bytes(room)}; raise max_memory, or leave rank out"
            )
        return (Rung(rank),)
    most = StoredFactor.most_within(room, size, dtype)
    rank = min(most, round(_RANK_PER_ROOT * math.sqrt(size)))
    if costs.dense_copies * size * size * dtype.itemsize <= (dense_room or room):
        if costs.whole(rank, 0, FEWEST_STEPS) > _TRIAL_SHARE * costs.direct():
            return (Rung(None),)
        return Rung(rank, _AGAINST_DIRECT * costs.direct() / costs.step(rank)), Rung(None)
    rungs = []
    while (higher := min(most, _RANK_GROWTH * rank)) > 1.25 * rank:
        rungs.append(Rung(rank, _AGAINST_RANK * costs.making(higher) / costs.step(rank)))
        rank = higher
    return *rungs, Rung(rank)
