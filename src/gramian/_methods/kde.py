"""Gaussian kernel density estimates, with the conventions of `scipy.stats.gaussian_kde`."""

import itertools
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from gramian._arrays.collecting import collected
from gramian._arrays.inputs import as_array, leading_array
from gramian._arrays.libraries import (
    FLOAT64,
    Array,
    fold_pairwise,
    frozen,
    is_tracked,
    library_of,
    matmul,
    namespace_of,
    strip_of,
)
from gramian._arrays.moving import to_host
from gramian._arrays.placement import Workspace, replicated
from gramian._arrays.points import Points, as_points, lined_up, require_same_features
from gramian._arrays.tensors import is_tensor, uncompiled
from gramian._core.options import LazyOptions, parse_options
from gramian._engines import route
from gramian._kernels.rbf import RBF
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.bandwidth import check_bandwidth, fitted_gaussian
from gramian._methods.blocks import Blocks
from gramian._methods.sample_weights import Weights, checked_weights

_FAR = 1e-20
_FOR_COVARIANCE = "a covariance needs more rows with a weight"
_COPIES = 5  # of each row of a run
_REMEDY = "Pass the points in batches."


@uncompiled
def kde_logpdf(
    points: Any,
    data: Any,
    bandwidth: Any = "scott",
    weights: Any = None,
    **options: Unpack[LazyOptions],
) -> Array:
    """The log density at each row of `points`, of Gaussians centred on the rows of `data`.

    Their covariance is that of the data times `bandwidth`², which is a number, "scott" or
    "silverman". If `data` is a vector, so may `points` be: both then hold one feature.

    >>> gm.kde_logpdf([0.0, 100.0], [-1.0, 1.0], bandwidth=0.5**0.5).round(2).tolist()
    [-1.42, -4902.11]
    """
    queries, samples, single = _checked_sides(points, data)
    size, features = samples.shape
    weights = checked_weights(weights, "weights", size, 2, _FOR_COVARIANCE)
    if not (library_of(weights) == "host" or is_tracked(weights)):
        checked_weights(to_host(weights), "weights", size, 2, _FOR_COVARIANCE)
    check_bandwidth(bandwidth)
    sides = [queries._array, samples._array]
    extras = [value for value in (weights, bandwidth) if hasattr(value, "shape")]
    lead = leading_array(sides + extras)
    space = Workspace.of(lead, sides)
    if space.holding(*sides) is not space:
        origin = frozen(space.array(replicated(sides[1])[:1, :]))
        sides = [space.offsets(side, origin) for side in sides]
    tracked = any(map(is_tracked, [sides[1], *extras]))
    # Whitening rounds the points, so it is done in float64 unless a gradient's library lacks that.
    fitting = Workspace(lead if tracked else None, FLOAT64)
    fitting = space if tracked and not is_tensor(lead) else fitting
    read = replicated if tracked else to_host
    settings = parse_options(options)
    route.check_target(settings)
    held = _COPIES * features + Weights.HELD
    # A gradient would keep every block, and JAX and Dask cut the queries themselves.
    blocks = Blocks(settings, max(size, len(queries)), 0 if tracked else held)
    runs, strips = blocks.runs(size), [slice(0, len(queries))]
    if space.library in ("host", "other"):
        strips = blocks.runs(len(queries)) or strips
    with space.scope(), np.errstate(under="ignore"):
        learnt = is_tracked(weights)
        weights = Weights(weights if learnt else to_host(weights), runs, fitting.dtype)
        bandwidth = bandwidth if isinstance(bandwidth, str) else fitting.array(read(bandwidth))
        whole = sides[1] if len(runs) > 1 and library_of(sides[1]) == "dask" else read(sides[1])
        whole = whole if len(runs) > 1 else fitting.array(whole)

        def dense(rows: slice) -> Array:
            return fitting.array(read(strip_of(whole, rows)))

        centre, whitening, log_height = fitted_gaussian(dense, runs, weights, bandwidth, fitting)
        centre = fitting.array(space.cast(centre))  # both sides subtract the very same number
        mapping = fitting if space.on_host else space
        origin, axes = mapping.array(centre), mapping.array(whitening)

        def whiten(block: Array) -> Array:
            return matmul(block - origin, axes, mapping.xp)

        def mixture(rows: slice, columns: slice) -> Array:
            whitened = Workspace(sides[0] if space.on_host else lead, space.dtype).map_rows(
                whiten, strip_of(sides[0], rows), features, _REMEDY
            )
            references = space.array(matmul(dense(columns) - centre, whitening, fitting.xp))

            def matrix(points: Array) -> KernelMatrix:
                return KernelMatrix.between(
                    RBF(lengthscale=1.0), points, references, blocks.options
                )

            if learnt:  # a weight of 0 has a gradient, which its log would lose
                return matrix(whitened).logsumexp(weights=space.array(weights.shares(columns)))
            logs = weights.log_shares(columns)
            if library_of(whitened) == "host" and settings.tolerance is None:
                return _log_mixture(matrix, whitened, logs, space)
            return matrix(whitened).logsumexp(log_weights=space.array(logs))

        parts = itertools.starmap(mixture, blocks.pairs(strips, runs))
        logs = (
            fold_pairwise(space.xp.logaddexp, itertools.islice(parts, len(runs)))
            + space.array(log_height)
            for _ in strips
        )
        result = (
            next(logs)
            if len(strips) == 1
            else collected(zip(strips, logs, strict=True), len(queries))
        )
        next(parts, None)  # which ends the progress bar
        return result[0] if single else result


def _log_mixture(
    matrix: Callable[[Array], KernelMatrix], rows: Array, log_shares: np.ndarray, space: Workspace
) -> Array:
    """By a plain product: cheaper, and as accurate for every row that is not far in the tails."""
    sums = matrix(rows) @ space.array(np.exp(log_shares))
    logs, far = np.log(np.maximum(sums, _FAR)), sums < _FAR
    logs[far] = matrix(rows[far]).logsumexp(log_weights=space.array(log_shares))
    return logs


def _checked_sides(points: Any, data: Any) -> tuple[Points, Points, bool]:
    """Both sides, and whether `points` was a single point."""
    single = False
    if not isinstance(data, Points) and (vector := as_array(data, "data")).ndim == 1:
        data = vector[:, None]
        if not isinstance(points, Points) and (given := as_array(points, "points")).ndim < 2:
            points, single = namespace_of(given).reshape(given, (-1, 1)), given.ndim == 0
    queries, was_vector = as_points(points, "points", vector_is_point=True)
    samples, _ = as_points(data, "data", vector_is_point=False)
    if queries.shape[1] != samples.shape[1] or len(samples) <= samples.shape[1]:
        raise ValueError(
            "points and data must have the same features, and data more rows than features, but "
            f"their shapes are {queries.shape} and {samples.shape}; rows are points, so transpose "
            "arrays laid out for scipy.stats.gaussian_kde"
        )
    queries = lined_up(queries, samples, "points") if was_vector else queries
    require_same_features(queries, samples)
    return queries, samples, single or was_vector
