"""A statistic for listed pairs of points, from direct differences."""

import numpy as np

from gramian._arrays.csr import row_sums
from gramian._arrays.libraries import FLOAT64, Array, is_sparse, spans
from gramian._core.statistics import Coordinates, Statistic
from gramian._engines.host.numpy.tiler import is_moderate

_SHORT_ROW = 16
_LONGEST_VECTOR_SUM = 2048


def paired(statistic: Statistic, x: Array, y: Array) -> Array:
    """Between row i of `x` and row i of `y`, both dense or both CSR, in float64."""
    if type(statistic) is Coordinates:
        return statistic.paired(x.astype(FLOAT64), y.astype(FLOAT64), np)
    gain = 1.0
    if statistic.scale_power and statistic.is_isotropic and is_moderate(statistic, FLOAT64):
        # Scaling the sum, not its terms, keeps equal distances equal.
        gain, statistic = statistic.scale**statistic.scale_power, statistic.with_scale(1.0)
    if isinstance(x, np.ndarray):
        terms = statistic.contribution(x.astype(FLOAT64, copy=False), y, statistic.scale, np)
        short = x.shape[1] <= _SHORT_ROW
        return gain * (np.einsum("ij->i", terms) if short else terms.sum(axis=1))
    both = x.astype(complex) + 1j * y.astype(complex)  # lines the two patterns up
    scale = statistic.scale_of(both.indices)
    return gain * row_sums(both, statistic.contribution(both.data.real, both.data.imag, scale, np))


def listed_pairs(
    statistic: Statistic, x: Array, y: Array, rows: np.ndarray, columns: np.ndarray, room: int
) -> np.ndarray:
    """Between x[rows] and y[columns], gathering about `room` numbers at a time."""
    result = np.empty(len(rows))
    width = x.shape[1] if isinstance(x, np.ndarray) else longest_row(x) + longest_row(y)
    for span in spans(len(rows), max(1, min(room // 4, 1 << 15) // max(1, width))):
        result[span] = paired(statistic, _take(x, rows[span]), _take(y, columns[span]))
    return result


def listed_distances(
    statistic: Statistic, x: Array, y: Array, rows: np.ndarray, columns: np.ndarray, room: int
) -> np.ndarray:
    """As `listed_pairs` for a squared distance, but faster: in place, in the points' own dtype."""
    dense = isinstance(x, np.ndarray) and x.shape[1] <= _LONGEST_VECTOR_SUM
    if not (dense and is_moderate(statistic, x.dtype)):
        return listed_pairs(statistic, x, y, rows, columns, room)
    result = np.empty(len(rows))
    for span in spans(len(rows), max(1, min(room, 1 << 16) // x.shape[1])):
        differences = x.take(rows[span], axis=0)
        differences -= y.take(columns[span], axis=0)
        if not statistic.is_isotropic:
            differences *= statistic.scale.astype(x.dtype)
        result[span] = squared_norms(differences)
    return result * statistic.scale**2 if statistic.is_isotropic else result


def squared_norms(points: np.ndarray) -> np.ndarray:
    if points.shape[1] <= 2 * _SHORT_ROW:
        return np.einsum("ij,ij->i", points, points)
    if points.shape[1] <= _LONGEST_VECTOR_SUM:
        return np.vecdot(points, points)
    return np.square(points).sum(axis=1)  # the only one of the three that adds pairwise


def longest_row(points: Array) -> int:
    return int(np.diff(points.indptr).max()) if is_sparse(points) else points.shape[1]


def _take(points: Array, rows: np.ndarray) -> Array:
    return points.take(rows, axis=0) if isinstance(points, np.ndarray) else points[rows]
