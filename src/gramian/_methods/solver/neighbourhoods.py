"""Cuts the points into compact blocks, and finds for each the nearest points of earlier blocks."""

import numpy as np

from gramian._arrays.libraries import FLOAT64, spans
from gramian._core.formula import Formula
from gramian._engines.drivers.skipping.leaves import feature_weights, sort_into_leaves
from gramian._engines.threads import map_in_threads
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.solver.stacks import host_copy, threads_of

BLOCK = 64  # points that share their neighbours, and so one small factorisation
_PAIRS = BLOCK // 2
_NEIGHBOURS_AT_ONCE = 1 << 17
_APART = 16.0  # more than any distance between centres


def places_of(matrix: KernelMatrix, points: np.ndarray) -> np.ndarray:
    """The features that count, scaled so that near places have alike values of the function."""
    with np.errstate(all="ignore"):
        weights = feature_weights(Formula(matrix.kernel), points.shape[1])
    if not np.isfinite(weights).all():  # the kernel does not say
        weights = np.ones(points.shape[1])
    return points[:, weights > 0] * weights[weights > 0]


class Neighbourhoods:
    """The blocks follow a k-d tree. With this many points in each, that order does as well as
    one from coarse to fine."""

    def __init__(self, matrix: KernelMatrix) -> None:
        matrix = host_copy(matrix)
        places, self._threads = places_of(matrix, matrix.x), threads_of(matrix)
        size, self.features = places.shape
        self.blocks = -(-size // BLOCK)
        if self.features == 1:
            order = np.argsort(places[:, 0])
        else:  # searching among pairs of points takes a quarter of the time, and is as good
            closed, ones = np.stack(list(map(_closed_up, places.T)), axis=1), np.ones(self.features)
            pairs = sort_into_leaves(closed, 2, ones, FLOAT64, self._threads).order
            order, self._centres = pairs.ravel()[:size], places[pairs].mean(axis=1)
            self._centres /= np.abs(places).max() or 1
        self._pairs = np.pad(order, (0, -size % BLOCK + 2), constant_values=-1).reshape(-1, 2)

    def sets(self, count: int, blocks: np.ndarray | None = None) -> np.ndarray:
        """A row for each block: `count` neighbours, nearest first, and then its own points.

        −1 stands for a point that is missing.
        """
        blocks = np.arange(self.blocks) if blocks is None else blocks
        own, seats = blocks[:, None] * _PAIRS + np.arange(_PAIRS), count // 2
        if self.features == 1:
            chosen = np.maximum(own[:, :1] - 1 - np.arange(seats), -1)
        else:

            def choose(part: slice) -> np.ndarray:
                # Each pair lists enough for all the seats, since all may list the same ones.
                near = self._nearest_earlier(own[part].ravel(), seats)
                return _in_turn(near.reshape(-1, _PAIRS, seats), seats)

            parts = spans(len(own), max(1, _NEIGHBOURS_AT_ONCE // (_PAIRS * seats)))
            chosen = np.vstack(map_in_threads(choose, parts, self._threads, uses_blas=False))
        return self._pairs[np.hstack([chosen, own])].reshape(len(own), -1)

    def _nearest_earlier(self, pairs: np.ndarray, count: int) -> np.ndarray:
        """All earlier blocks lie in one run for each bit of a block's number, as in Fenwick's tree.

        The runs of one length share a k-d tree, in which one more feature keeps them apart.
        """
        from scipy.spatial import KDTree

        centres, length = self._centres, _PAIRS // 2
        at = centres[np.minimum(pairs, len(centres) - 1)]
        gaps, near = np.full((len(pairs), count), _APART), np.full((len(pairs), count), -1)
        while (length := 2 * length) <= pairs.max():
            asking = np.flatnonzero(pairs & length)
            runs, own = np.unique(pairs[asking] // length - 1, return_inverse=True)
            points = centres[: len(centres) // length * length].reshape(-1, length, at.shape[1])
            points = points[runs].transpose(2, 0, 1).copy()
            outside = np.maximum(
                points.min(2).T[own] - at[asking], at[asking] - points.max(2).T[own]
            )
            reaches = np.linalg.norm(np.maximum(outside, 0), axis=1) < gaps[asking, -1]
            if not len(asking := asking[reaches]):
                continue
            here, reach = at[asking], gaps[asking, -1:]
            low, high = (here - reach).min(0)[:, None, None], (here + reach).max(0)[:, None, None]
            run, place = np.nonzero(((low <= points) & (points <= high)).all(axis=0))
            tree = KDTree(np.c_[points[:, run, place].T, run * 2 * _APART], balanced_tree=False)
            more, found = tree.query(
                np.c_[here, own[reaches] * 2 * _APART], count, distance_upper_bound=_APART
            )
            more = np.hstack([gaps[asking], more])
            found = np.hstack([near[asking], np.r_[runs[run] * length + place, -1][found]])
            best = np.argsort(more, kind="stable")[:, :count]
            gaps[asking], near[asking] = (np.take_along_axis(a, best, 1) for a in (more, found))
        return near


def _closed_up(values: np.ndarray) -> np.ndarray:
    """With the widest gaps narrowed, since one outlier would have the tree cut thin slabs."""
    distinct, places = np.unique(values, return_inverse=True)
    gaps = np.diff(distinct, prepend=distinct[0])
    return np.cumsum(np.minimum(gaps, 10 * np.quantile(gaps, 0.99, method="lower") or np.inf))[
        places
    ]


def _in_turn(near: np.ndarray, seats: int) -> np.ndarray:
    """Each of a block's pairs chooses in turn, or a cluster beside it would take every seat."""
    near = near.transpose(0, 2, 1).reshape(len(near), -1)
    turns = near.shape[1]
    pairs, when = np.divmod(np.sort(near * turns + np.arange(turns)), turns)
    when[np.diff(pairs, prepend=-1) == 0] = turns
    when = np.sort(when)[:, :seats]
    return np.where(when < turns, np.take_along_axis(near, when % turns, 1), -1)
