"""The likelihood of the sparse factor alone, with its exact gradient: a cheap guide for a search.

Each block adds the deviance of its points given their neighbours. That is the deviance of its
whole set less that of the neighbours, and so is its derivative.
"""

from typing import NamedTuple

import numpy as np

from gramian._matrix.matrix import KernelMatrix
from gramian._methods.gaussian.search.host_gradients import by_leaves
from gramian._methods.gaussian.slopes import Block
from gramian._methods.solver.neighbourhoods import BLOCK, Neighbourhoods
from gramian._methods.solver.sparse_factor import SparseFactor, sparse_ridge
from gramian._methods.solver.stacks import Stacks
from gramian._methods.solver.trial import has_neighbours, losses

_NEIGHBOURS, _ON_A_LINE = 128, 64
_MOST_LOSS = 0.03  # in the log-determinant, a row


class Guide(NamedTuple):
    """It holds the neighbours, so that it is smooth in the kernel and the noise."""

    sets: np.ndarray

    @classmethod
    def of(cls, matrix: KernelMatrix, noise: np.ndarray) -> "Guide | None":
        """None where the factor is far from this matrix."""
        if not has_neighbours(matrix):
            return None
        hoods = Neighbourhoods(matrix)
        count = _ON_A_LINE if hoods.features == 1 else _NEIGHBOURS
        is_close = losses(_stacks(matrix, noise), hoods)[count] <= _MOST_LOSS
        return cls(hoods.sets(count)) if is_close else None

    def inverse(self, matrix: KernelMatrix, noise: np.ndarray) -> SparseFactor:
        return SparseFactor(_stacks(matrix, noise), self.sets)

    def deviance(
        self, matrix: KernelMatrix, noise: np.ndarray, columns: np.ndarray
    ) -> tuple[float, list[np.ndarray], float]:
        """log det P + Σ vᵀP⁻¹v over the columns, or `LinAlgError`. Then its slopes, in the
        logarithm of each of the kernel's leaves, and of a factor on the noise."""
        stacks, picks = _stacks(matrix, noise), np.eye(self.sets.shape[1])[:, -BLOCK:]

        def of_blocks(part: slice) -> list[np.ndarray]:
            sets = self.sets[part]
            upper, real = stacks.factorised(sets), (sets >= 0)[..., None]
            white = stacks.solved(upper, columns[sets] * real, transposed=True)
            own = white[:, -BLOCK:].copy()
            white[:, -BLOCK:] = 0
            both = stacks.solved(upper, np.concat([picks * real, white], axis=2))
            factor, before = both[..., :BLOCK], both[..., BLOCK:].copy()  # the neighbours' weights
            both[..., BLOCK:] = added = factor @ own  # to those, by the block's own points
            weights = both @ np.concat([factor, -added - 2 * before], axis=2).mT
            value = 2 * np.log(upper.diagonal(0, 1, 2)[:, -BLOCK:]).sum() + np.vdot(own, own)
            by_noise = np.vdot(weights.diagonal(0, 1, 2), noise[sets])
            return [value, by_noise, *by_leaves(Block.among(sets, weights), stacks.matrix)]

        value, by_noise, *slopes = map(sum, zip(*stacks.each(of_blocks, self.sets), strict=True))
        return float(value), list(map(np.asarray, slopes)), float(by_noise)


def _stacks(matrix: KernelMatrix, noise: np.ndarray) -> Stacks:
    return Stacks(matrix, sparse_ridge(matrix, noise))
