"""Sorts host points with a k-d tree into leaves: runs of equal length that lie close together."""

from typing import NamedTuple

import numpy as np

from gramian._arrays.libraries import Array, Namespace, spans
from gramian._core.formula import Formula
from gramian._engines.threads import map_in_threads

_POINTS_A_BRANCH = 1 << 14  # or up to twice as many, which one thread divides within its cache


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


def sort_into_leaves(
    points: np.ndarray, size: int, weights: np.ndarray, dtype: np.dtype, threads: int = 1
) -> Leaves:
    """Halves each node along its widest feature. Within a leaf, rows keep the caller's order."""
    count, features = points.shape
    coordinates = np.array(points.T, dtype, order="C")
    order = np.arange(count)
    root = size << ((count - 1) // size).bit_length()
    branch = min(root, size << (_POINTS_A_BRANCH // size).bit_length())
    _divide(coordinates, order, root, branch, weights)
    branches = [(coordinates[:, span], order[span]) for span in spans(count, branch)]
    map_in_threads(lambda b: _divide(*b, branch, size, weights), branches, threads, uses_blas=False)
    del coordinates, branches
    order = np.pad(order, (0, -count % size), constant_values=order[-(count % size or 1) :].max())
    order = np.sort(order.reshape(-1, size), axis=1)
    ordered = points.take(order, axis=0).astype(dtype, copy=False)
    # A feature at a time: NumPy is slow to reduce past a short last axis.
    corners = [Boxes.around(ordered[:, :, k], np) for k in range(features)]
    return Leaves(order, ordered, Boxes(*(np.stack(c, axis=1) for c in zip(*corners, strict=True))))


def _divide(
    coordinates: np.ndarray, order: np.ndarray, node: int, size: int, weights: np.ndarray
) -> None:
    """From runs of `node` points down to runs of `size`, in place."""
    while node > size:
        whole = len(order) - len(order) % node
        if whole:
            _halve(coordinates[:, :whole], order[:whole], node, node // 2, weights)
        if (rest := len(order) - whole) > node // 2:
            _halve(coordinates[:, whole:], order[whole:], rest, node // 2, weights)
        node //= 2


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
