"""A k-d tree whose nodes and leaves are as wide as vectors."""

from typing import NamedTuple

import numpy as np

from gramian._arrays.libraries import FLOAT64
from gramian._engines.drivers.skipping.leaves import sort_into_leaves

LEAF, BRANCHES = 32, 8
NO_COLUMN = np.iinfo(np.int64).max


class Tree(NamedTuple):
    """The last axis of each array runs over a leaf's points, or over a node's children.

    The root is the last node. Places that are not filled hold `NO_COLUMN`.
    """

    points: np.ndarray  # (leaves, features, LEAF)
    columns: np.ndarray  # (leaves, LEAF): each point's row in the caller's array
    corners: np.ndarray  # (nodes, 2 × features, BRANCHES): the low corner of a box, then the high
    firsts: np.ndarray  # (nodes, BRANCHES): the lowest column in a box, which decides ties
    children: np.ndarray  # (nodes, BRANCHES): a node, or the bitwise inverse of a leaf
    depth: int

    @classmethod
    def of(cls, points: np.ndarray, weights: np.ndarray, threads: int) -> "Tree":
        """`weights` says how much a step along each feature counts."""
        columns, ordered, (low, high) = sort_into_leaves(points, LEAF, weights, FLOAT64, threads)
        columns.reshape(-1)[len(points) :] = NO_COLUMN
        firsts, children = columns[:, 0], ~np.arange(len(columns))
        levels: list[tuple[np.ndarray, ...]] = []
        nodes = 0
        while not levels or len(children) > 1:
            low, high, children = (_grouped(array, array[-1]) for array in (low, high, children))
            firsts = _grouped(firsts, NO_COLUMN)
            levels.append((np.concat([low, high], axis=2).mT, firsts, children))
            low, high, firsts = low.min(axis=1), high.max(axis=1), firsts.min(axis=1)
            children = nodes + np.arange(len(firsts))
            nodes += len(firsts)
        arrays = ordered.mT, columns, *map(np.concat, zip(*levels, strict=True))
        return cls(*map(np.ascontiguousarray, arrays), depth=len(levels))  # type: ignore[misc, arg-type]


def _grouped(rows: np.ndarray, filler: np.ndarray | int) -> np.ndarray:
    spare = np.broadcast_to(filler, (-len(rows) % BRANCHES, *rows.shape[1:]))
    return np.concat([rows, spare]).reshape(-1, BRANCHES, *rows.shape[1:])
