"""Sorts host points with a k-d tree into leaves: runs of equal length that lie close together."""

from typing import NamedTuple

import numpy as np

from gramian._arrays.libraries import Array, Namespace
from gramian._core.formula import Formula


class Boxes(NamedTuple):
    """The corners of each leaf's bounding box, each (leaves, features)."""

    low: Array
    high: Array

    @classmethod
    def around(cls, points: Array, xp: Namespace) -> "Boxes":
        """For points of shape (leaves, size, features)."""
        return cls(xp.min(points, axis=1), xp.max(points, axis=1))

    def select(self, leaves: Array) -> "Boxes":
        return Boxes(self.low[leaves], self.high[leaves])


class Leaves(NamedTuple):
    """Sorted points. The last leaf is filled up with copies of its last point."""

    order: Array  # (leaves, size): each point's row in the caller's array
    points: Array  # (leaves, size, features)
    boxes: Boxes


def feature_weights(formula: Formula, features: int) -> np.ndarray:
    """How much a step along each feature counts, the most being 1."""
    weights = np.full(features, np.inf)
    for statistic in formula.statistics:
        if boxed := list(statistic.boxed_features(features)):
            # The widest term reaches farthest, and so decides what can be skipped.
            np.minimum.at(weights, boxed, statistic.scale if statistic.scale_power else 1.0)
    weights[weights == np.inf] = 0
    return weights / weights.max()


def sort_into_leaves(points: np.ndarray, size: int, weights: np.ndarray, dtype: np.dtype) -> Leaves:
    """Halves each node along its widest feature. Within a leaf, rows keep the caller's order."""
    count, features = points.shape
    coordinates = np.array(points.T, dtype, order="C")
    order = np.arange(count)
    node = size << ((count - 1) // size).bit_length()
    while node > size:
        whole = count - count % node
        if whole:
            _halve(coordinates[:, :whole], order[:whole], node, node // 2, weights)
        if count - whole > node // 2:
            _halve(coordinates[:, whole:], order[whole:], count - whole, node // 2, weights)
        node //= 2
    del coordinates
    order = np.pad(order, (0, -count % size), constant_values=order[-(count % size or 1) :].max())
    order = np.sort(order.reshape(-1, size), axis=1)
    ordered = points[order].astype(dtype, copy=False)
    # A feature at a time: NumPy is slow to reduce past a short last axis.
    corners = [Boxes.around(ordered[:, :, k], np) for k in range(features)]
    return Leaves(order, ordered, Boxes(*(np.stack(c, axis=1) for c in zip(*corners, strict=True))))


def _halve(
    coordinates: np.ndarray, order: np.ndarray, node: int, first: int, weights: np.ndarray
) -> None:
    """In each run of `node` points, moves the `first` lowest to the front, in place."""
    nodes = coordinates.reshape(len(coordinates), -1, node)
    widest = np.argmax(np.ptp(nodes, axis=2) * weights[:, None], axis=0)
    index = np.arange(len(widest))
    moves = np.argpartition(nodes[widest, index], first, axis=1)
    moves += node * index[:, None]
    for values in (order, *coordinates):
        values[:] = values.take(moves.reshape(-1))
