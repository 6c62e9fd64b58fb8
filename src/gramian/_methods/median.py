"""The median heuristic for a lengthscale."""

import math
from typing import Any

import numpy as np

from gramian._arrays.inputs import leading_array
from gramian._arrays.libraries import Array, is_tracer, library_of, namespace_of
from gramian._arrays.moving import to_host
from gramian._arrays.placement import Workspace, is_sharded, replicated
from gramian._arrays.points import Points, as_points, require_same_features
from gramian._arrays.tensors import uncompiled
from gramian._core.statistics import SquaredDistance, Statistic
from gramian._kernels.distance import SquaredEuclidean
from gramian._kernels.parameters import whole_number
from gramian._matrix.indexing import select_rows
from gramian._methods.values import known

_MOST_PAIRS = 2048 * 2048


@uncompiled
def median_distance(X: Any, Y: Any = None, *, seed: int = 0) -> Array:
    """The median Euclidean distance between two different rows of X, or a row of X and one of Y.

    Exact up to 2,048 rows a side, or as many pairs; beyond that, of rows drawn with `seed`.

    >>> float(gm.median_distance([[0.0], [1.0], [5.0]]))
    4.0
    """
    random = np.random.default_rng(whole_number(seed, "seed", least=0))
    x = as_points(X, "X", vector_is_point=False)[0]
    y = x if Y is None else as_points(Y, "Y", vector_is_point=False)[0]
    require_same_features(x, y)
    if len(x) * len(y) < (2 if Y is None else 1):
        shapes = f"X of shape {x.shape}" + ("" if Y is None else f" and Y of shape {y.shape}")
        raise ValueError(f"a median distance needs at least one pair of rows, got {shapes}")
    arrays = [x._array, y._array]
    space = Workspace.of(leading_array(arrays), arrays)
    most = _MOST_PAIRS // min(len(x), len(y), math.isqrt(_MOST_PAIRS))
    with space.scope():
        rows, columns = _sample(x, most, random), None if Y is None else _sample(y, most, random)
        median = _median(_Rescaled(), rows, columns, space)
        # Where the squares left the dtype's range, they are taken again in other units.
        limits, xp = np.finfo(space.dtype), namespace_of(median)
        far = 2.0 ** round(0.7 * limits.maxexp)
        small, large = median < 64 * math.sqrt(limits.tiny), median > math.sqrt(limits.max) / 64
        if known(small | large) is not False:
            one = xp.ones_like(median)
            unit = xp.where(small, one / far, xp.where(large, one * far, one))
            unit = unit if known(small) is None else float(unit)
            median = _median(_Rescaled(lengthscale=unit), rows, columns, space) * unit
        return median if space.on_host else space.array(median)


class _Rescaled(SquaredEuclidean):
    lengthscale: Any = 1.0

    def _statistic(self) -> Statistic:
        return SquaredDistance(1 / self.lengthscale)


def _median(kernel: _Rescaled, rows: Points, columns: Points | None, space: Workspace) -> Array:
    squares = kernel(rows, columns)
    # k(X) holds each pair twice, which moves no median, after the zeros of its diagonal.
    skipped = len(rows) if columns is None else 0
    count = math.prod(squares.shape) - skipped
    if space.library == "jax" and not is_tracer(squares):
        squares = to_host(squares)  # sorting there compiles nothing
    xp = namespace_of(squares)
    ordered = xp.sort(xp.reshape(squares, (-1,)), stable=False)
    low, high = ordered[skipped + (count - 1) // 2], ordered[skipped + count // 2]
    return (xp.sqrt(low) + xp.sqrt(high)) / 2


def _sample(points: Points, most: int, random: np.random.Generator) -> Points:
    if len(points) > most:
        points = select_rows(points, np.sort(random.choice(len(points), most, False)))
    array = points._array
    spread_out = library_of(array) == "dask" or (is_sharded(array) and not is_tracer(array))
    return Points._wrap(to_host(array) if spread_out else replicated(array))
