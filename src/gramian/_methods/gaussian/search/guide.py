"""The likelihood of the sparse factor alone, with its exact gradient: a cheap guide for a search.

Each block adds the deviance of its points given their neighbours. That is the deviance of its
whole set less that of the neighbours, and so is its derivative.
"""

import contextlib

import numpy as np

from gramian._matrix.matrix import KernelMatrix
from gramian._methods.gaussian.model import Model
from gramian._methods.gaussian.search.coordinates import Coordinates
from gramian._methods.gaussian.search.host_gradients import by_leaves
from gramian._methods.gaussian.search.objectives import FAILURES, Estimate, Likelihood
from gramian._methods.gaussian.slopes import Block
from gramian._methods.gaussian.trend import Regression
from gramian._methods.solver.neighbourhoods import BLOCK, Neighbourhoods
from gramian._methods.solver.sparse_factor import SparseFactor, sparse_ridge
from gramian._methods.solver.stacks import Stacks
from gramian._methods.solver.trial import has_neighbours, losses

_NEIGHBOURS, _ON_A_LINE = 128, 64
_GUIDE_ERROR = 2e-6  # of a deviance, a row: the guide's peak is not worth finding more closely
_MOST_LOSS = 0.03  # in the log-determinant, a row


class Guided(Likelihood):
    """It holds the neighbours, so that it is smooth in the kernel and the noise."""

    def __init__(self, model: Model, coordinates: Coordinates, sets: np.ndarray) -> None:
        super().__init__(model, coordinates)
        self._sets = sets

    @classmethod
    def near(cls, model: Model, coordinates: Coordinates, position: np.ndarray) -> "Guided | None":
        """None where the factor is far from the matrix."""
        model = model._replace(matrix=model.matrix.with_options(progress=False))
        matrix, noise, _, _ = coordinates.model(model, position)
        with contextlib.suppress(*FAILURES):
            if has_neighbours(matrix):
                hoods = Neighbourhoods(matrix)
                count = _ON_A_LINE if hoods.features == 1 else _NEIGHBOURS
                if losses(_stacks(matrix, noise), hoods)[count] <= _MOST_LOSS:
                    return cls(model, coordinates, hoods.sets(count))
        return None

    def estimate(self, model: Model, position: np.ndarray) -> Estimate:
        matrix, noise, targets, basis = model
        stacks, columns, correction = _stacks(matrix, noise), targets / targets.shape[1] ** 0.5, 0.0
        if basis.size:
            regression = Regression.of(basis, SparseFactor(stacks, self._sets).solve(model.columns))
            weights, coefficients = regression.balanced()
            columns = np.hstack([columns, 0 * basis]) - basis @ coefficients
            correction = regression.misfit(targets) - np.vdot(columns, weights)
        found = deviance(stacks, self._sets, noise, columns)
        return found[0] + correction, _GUIDE_ERROR * len(noise), found[1:][self.coordinates.free]


def deviance(
    stacks: Stacks, all_sets: np.ndarray, noise: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """log det P + Σ vᵀP⁻¹v over the columns, and then its `log_gradients`; or `LinAlgError`."""
    picks = np.eye(all_sets.shape[1])[:, -BLOCK:]

    def of_blocks(part: slice) -> np.ndarray:
        sets = all_sets[part]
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
        return np.r_[value, by_leaves(Block.among(sets, weights), stacks.matrix), by_noise]

    return np.sum(stacks.each(of_blocks, all_sets), axis=0)


def _stacks(matrix: KernelMatrix, noise: np.ndarray) -> Stacks:
    return Stacks(matrix, sparse_ridge(matrix, noise))
