"""Estimates from a small sample what share of a job's tiles would be left after skipping."""

import math

import numpy as np

from gramian._arrays.libraries import Array
from gramian._core.accuracy import TOLERANCE
from gramian._core.formula import Formula
from gramian._core.job import Job
from gramian._engines.drivers.skipping.leaves import Boxes, feature_weights, sort_into_leaves
from gramian._engines.drivers.skipping.selection import highest_scores

_LEAF = 16
_MOST_LEAVES = 128
_PROBED_ROWS = 16


def kept_share(job: Job, formula: Formula, leaf: int, give_up_above: float) -> float:
    """The estimate, or any share above `give_up_above` once it is clear that it is that high."""
    reduction = job.row_reduction
    rng = np.random.default_rng(0)
    x, y = (_sample(side, leaf, job.dtype, rng) for side in (job.x, job.y))
    probed = x[:_PROBED_ROWS]
    scores = highest_scores(formula, reduction, Boxes(probed, probed), Boxes(y, y), np)
    if reduction.ranks:
        rank = min(len(y), math.ceil(reduction.names_columns * len(y) / job.shape[1]))
        floors = np.partition(scores, -rank, axis=1)[:, -rank]
    else:
        floors = scores.max(axis=1) + math.log(TOLERANCE[job.dtype])
    floor = np.sort(floors)[len(floors) // 4]  # a leaf goes by its worse rows
    if (share := _reaching(scores, floor)) > give_up_above:
        return share
    # Few pairs matter. But in many dimensions boxes cannot tell which.
    weights = feature_weights(formula, job.features)
    rows, columns = (sort_into_leaves(side, _LEAF, weights, job.dtype).boxes for side in (x, y))
    return _reaching(highest_scores(formula, reduction, rows, columns, np), floor)


def _sample(side: Array, leaf: int, dtype: np.dtype, rng: np.random.Generator) -> np.ndarray:
    leaves = min(_MOST_LEAVES, math.ceil(side.shape[0] / leaf))
    return np.asarray(side[rng.integers(side.shape[0], size=leaves * _LEAF)], dtype, order="F")


def _reaching(scores: np.ndarray, floor: float) -> float:
    droppable = (scores < floor) | (scores == -math.inf)
    return 1 - np.count_nonzero(droppable) / scores.size
