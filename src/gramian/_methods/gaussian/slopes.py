"""The deviance's derivative, as weights on parts of the model: ⟨A⁻¹ − ααᵀ, dA⟩ + 2αᵀdy.
Several targets and a trend only give α more columns.
Past the direct range probes estimate A⁻¹, as `controls` describes.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from gramian._arrays.libraries import Array, matmul, namespace_of, spans
from gramian._methods.gaussian.controls import Block, Probed
from gramian._methods.gaussian.trend import Regression

_BYTES_PER_ENTRY = 64


class Slope(NamedTuple):
    blocks: Iterator[Block]  # made one at a time
    by_noise: Array
    by_columns: Array


def entries_within(workspace: int, most: int) -> int:
    """Of one block."""
    return max(1, min(most, workspace // _BYTES_PER_ENTRY))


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
