"""The median heuristic for a lengthscale."""

import math
from typing import Any

import numpy as np

from gramian._arrays.inputs import leading_array
from gramian._arrays.libraries import Array, is_tracer, library_of, namespace_of, total
from gramian._arrays.moving import to_host
from gramian._arrays.placement import Workspace, is_sharded, replicated
from gramian._arrays.points import Points, as_points, require_same_features
from gramian._arrays.spoiling import is_sound, marks
from gramian._arrays.tensors import uncompiled
from gramian._kernels.distance import Euclidean
from gramian._kernels.parameters import whole_number
from gramian._matrix.indexing import select_rows

_MOST_PAIRS = 2048 * 2048
_FEWEST_SORTED_ON_HOST = 1024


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
        median = _median(rows, columns, space)
        median = median if space.on_host else space.array(median)
        for points in (x,) if Y is None else (x, y):
            if not is_sound(points._array, cache=points._cache):  # also in a row that was not drawn
                median = median * space.cast(1 + total(marks(points._array) - 1))
        return median


def _median(rows: Points, columns: Points | None, space: Workspace) -> Array:
    lengths = Euclidean()(rows, columns)
    # k(X) holds each pair twice, which moves no median, after the zeros of its diagonal.
    skipped = len(rows) if columns is None else 0
    if space.library == "jax" and not is_tracer(lengths):
        lengths = to_host(lengths)  # sorting there compiles nothing
    if is_tracer(lengths) and lengths.size >= _FEWEST_SORTED_ON_HOST:
        from gramian._engines.bridges.jax_on_host.calls import wherever_faster

        return wherever_faster(_middle, lengths, skipped)
    return _middle(lengths, skipped)


def _middle(lengths: Array, skipped: int) -> Array:
    count = math.prod(lengths.shape) - skipped
    xp = namespace_of(lengths)
    ordered = xp.sort(xp.reshape(lengths, (-1,)), stable=False)
    return ordered[skipped + (count - 1) // 2] / 2 + ordered[skipped + count // 2] / 2


def _sample(points: Points, most: int, random: np.random.Generator) -> Points:
    if len(points) > most:
        points = select_rows(points, np.sort(random.choice(len(points), most, False)))
    array = points._array
    spread_out = library_of(array) == "dask" or (is_sharded(array) and not is_tracer(array))
    return Points._wrap(to_host(array) if spread_out else replicated(array))
