"""Puts the sparse factor on a ladder, if a small trial says that it pays.

The trial forecasts the steps of each preconditioner from a few small factorisations. A wrong
forecast costs only time, since a rung that falls behind is given up like any other.
"""

import math
from collections.abc import Callable

import numpy as np

from gramian._arrays.libraries import is_sparse, library_of
from gramian._arrays.moving import to_host
from gramian._arrays.placement import is_sharded
from gramian._features.factors import StoredFactor
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.solver.costs import Costs
from gramian._methods.solver.low_rank import TRACE_PER_RIDGE
from gramian._methods.solver.neighbourhoods import BLOCK, Neighbourhoods
from gramian._methods.solver.sparse_factor import SparseFactor, sparse_ridge
from gramian._methods.solver.stacks import STEP, Stacks, threads_of
from gramian._methods.solver.strategy import FEWEST_STEPS, Rung, Strategy

NEIGHBOURS = 32, 64, 128, 256
_MOST_FEATURES = 16  # beyond which a k-d tree looks at every point
_FARTHEST = 1e300
_PRICE = 1.5e10  # of the trial, and of compiling. It keeps likelihoods exact up to 5,000 rows.
_AGAINST_DIRECT = 0.5  # whose answers have no error, and whose variances are cheap
_AGAINST_NEXT = 1.5
_FEWEST_BLOCKS, _MOST_BLOCKS = 8, 24
_MOST_PIVOTS = 1024


def has_neighbours(matrix: KernelMatrix) -> bool:
    points = matrix.x
    is_whole = not (is_sparse(points) or library_of(points) == "dask" or is_sharded(points))
    is_narrow = is_whole and points.shape[1] <= _MOST_FEATURES
    return is_narrow and float(np.abs(to_host(points)).max()) < _FARTHEST  # and not NaN


def tried(
    strategy: Strategy, matrix: KernelMatrix, ridge: np.ndarray, is_cheap: Callable[[], bool]
) -> tuple[Rung, ...]:
    """The strategy's rungs, or better ones. `is_cheap` tells whether products are approximated."""
    rungs, size = strategy.rungs, len(ridge)
    costs = Costs(matrix, strategy.columns)
    needs = {
        count: SparseFactor.needed(count, size, strategy.columns, threads_of(matrix))
        for count in NEIGHBOURS
    }
    spare = {count: strategy.room - need for count, need in needs.items() if need <= strategy.room}
    most = _AGAINST_DIRECT * costs.direct() if rungs[-1].rank is None else math.inf
    least = _PRICE + costs.whole(0, NEIGHBOURS[1], FEWEST_STEPS)
    if not (spare and least < most and has_neighbours(matrix)):
        return rungs
    try:
        trial = _Trial(matrix, ridge, strategy, is_cheap())
    except np.linalg.LinAlgError:  # the other rungs name the cause
        return rungs

    def cheapest(rung: Rung) -> Rung:
        """With a sparse factor in some of its memory, if that pays."""
        if rung.rank is None:
            return rung
        ranks = (StoredFactor.most_within(room, size, ridge.dtype) for room in spare.values())
        others = (Rung(min(rung.rank, r), neighbours=c) for r, c in zip(ranks, spare, strict=True))
        best = min([rung, *others], key=trial.cost)
        return best._replace(patience=rung.patience * costs.step(rung.rank) / trial.step(best))

    rungs = tuple(map(cheapest, rungs))
    lighter = (cheapest(Rung((rungs[0].rank or 0) // share)) for share in (16, 4))
    first = min([*(Rung(0, neighbours=count) for count in spare), *lighter], key=trial.cost)
    if not first.neighbours or trial.cost(first) >= min(most, trial.cost(rungs[0])):
        return rungs
    patience = _AGAINST_NEXT * min(map(trial.cost, rungs)) / trial.step(first)
    return first._replace(patience=patience, expected=trial.steps(first)), *rungs


class _Trial:
    def __init__(
        self, matrix: KernelMatrix, ridge: np.ndarray, strategy: Strategy, is_cheap: bool
    ) -> None:
        hoods = Neighbourhoods(matrix)
        self._costs = Costs(matrix, strategy.columns, hoods.features if is_cheap else None)
        self._losses = losses(Stacks(matrix, sparse_ridge(matrix, ridge)), hoods)
        self._left = _left_by_pivots(matrix, ridge, strategy.rungs[0].rank or 0)
        self._enough = np.r_[np.flatnonzero(self._left <= TRACE_PER_RIDGE), len(ridge)][0]

    def steps(self, rung: Rung) -> float:
        """Fitted to maps, series and tables of up to nine features. Each part gains its own digits.

        The largest eigenvalue that a low rank leaves is about the trace's share for each pivot.
        """
        rank = rung.rank or 0
        left = self._left[min(rank, len(self._left) - 1)] / max(1, rank)
        sparse = 3 + 150 * self._losses.get(rung.neighbours, math.inf) ** 0.4
        return 1 / (1 / sparse + 1 / (7 * math.sqrt(0.2 + left)))

    def step(self, rung: Rung) -> float:
        return self._costs.step(rung.rank or 0, rung.neighbours)

    def cost(self, rung: Rung) -> float:
        if rung.rank is None:
            return self._costs.direct()
        return self._costs.whole(min(rung.rank, self._enough), rung.neighbours, self.steps(rung))


def losses(stacks: Stacks, hoods: Neighbourhoods) -> dict[int, float]:
    """For each number of neighbours, how much too large it makes the log-determinant, a row.

    That is beside twice the most neighbours, on a sample of the blocks.
    """
    count = min(hoods.blocks, max(_FEWEST_BLOCKS, min(_MOST_BLOCKS, hoods.blocks // 32)))
    sets = hoods.sets(2 * NEIGHBOURS[-1], (2 * np.arange(count) + 1) * hoods.blocks // (2 * count))

    def of_blocks(part: slice) -> np.ndarray:
        upper = stacks.factorised(sets[part])[..., -BLOCK:]
        upper[:, -BLOCK:] = np.triu(upper[:, -BLOCK:])
        left = (upper[:, count:] for count in (*NEIGHBOURS, -BLOCK))
        logs = np.array([np.linalg.slogdet(rows.mT @ rows)[1] for rows in left])
        return (logs[:-1] - logs[-1]) / BLOCK

    each = np.hstack(stacks.each(of_blocks, sets))
    # The worst regions set the pace.
    return dict(zip(NEIGHBOURS, np.sqrt(np.mean(each**2, axis=1)).tolist(), strict=True))


def _left_by_pivots(matrix: KernelMatrix, ridge: np.ndarray, most: int) -> np.ndarray:
    """The trace of K − FᵀF over the ridge, by rank, from random pivots and a few other points."""
    size, count = len(ridge), min(most, _MOST_PIVOTS) // STEP * STEP
    shift = sparse_ridge(matrix, ridge / size)
    sample = np.random.default_rng(0).choice(size, (1, count + BLOCK), replace=False)
    upper = np.triu(Stacks(matrix, shift).factorised(sample)[0, :, count:], -count)
    shares = np.mean(upper**2 / np.maximum(ridge, shift)[sample[0, count:]], axis=1)
    return size * np.cumsum(shares[::-1])[::-1][: count + 1]
