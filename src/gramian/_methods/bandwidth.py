"""The Gaussian that a density estimate puts on each row, from the data's covariance."""

import math
import numbers
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gramian._arrays.libraries import Array, fold_pairwise, frozen, is_tracked, matmul, total
from gramian._arrays.moving import to_host
from gramian._arrays.placement import Workspace
from gramian._engines.blas import symmetric_update
from gramian._methods.sample_weights import Weights

_RULES = ("scott", "silverman")


class Gaussian(NamedTuple):
    centre: Array  # of the data, as a row
    whitening: Array  # from the right, it maps this Gaussian to the standard one
    log_height: Array


def fitted_gaussian(
    data: Callable[[slice], Array],
    runs: list[slice],
    weights: Weights,
    bandwidth: Any,
    space: Workspace,
) -> Gaussian:
    """`data` gives a run of rows, dense and in the workspace.

    The covariance is half the mean of (xᵢ − xⱼ)(xᵢ − xⱼ)ᵀ over i ≠ j. That is the usual one, but
    does not cancel when one row holds nearly all the weight.
    """
    xp = space.xp

    def over_rows(function: Callable[[Array, Array, Array], Array]) -> Array:
        columns = ([space.array(w)[:, None] for w in weights.distinct(rows)] for rows in runs)
        parts = (function(data(rows), *each) for rows, each in zip(runs, columns, strict=True))
        return fold_pairwise(operator.add, parts)

    def mean(values: Array, shares: Array) -> Array:
        return xp.sum(values * shares, axis=0, keepdims=True)

    centre = over_rows(lambda x, u, v: mean(x, u))
    centre = centre + over_rows(lambda x, u, v: mean(x - centre, u))  # what rounding left
    # In these units no square overflows or underflows.
    units = frozen(over_rows(lambda x, u, v: mean(xp.abs(x - centre), (u + v) / 2)))
    if space.on_host:
        _require_spread(units[0], centre[0])

    def covariance_along(axes: Array) -> Array:
        def moments(x: Array, u: Array, v: Array) -> Array:
            moved = matmul((x - centre) / units, axes, xp)
            squares = matmul((moved * (u + v)).T, moved, xp)
            return xp.concat([mean(moved, u), mean(moved, v), squares])

        sums = over_rows(moments)
        crossed = sums[:1, :].T * sums[1:2, :]
        return (sums[2:, :] - crossed - crossed.T) / (2 * space.array(weights.apart))

    features, eps = centre.shape[1], float(np.finfo(space.dtype).eps)
    identity = space.array(np.eye(features))
    rough = frozen(covariance_along(identity))
    if space.on_host:
        _require_full_rank(rough)
    # A covariance squares the condition number, so it is taken again along roughly white axes.
    variances = xp.linalg.diagonal(rough)
    with symmetric_update(features):
        first = xp.linalg.cholesky(rough + identity * variances[None, :] * (16 * features * eps))
        axes = xp.linalg.inv(first.T)
        second = xp.linalg.cholesky(covariance_along(axes))
    widths = xp.linalg.diagonal(second) / xp.linalg.diagonal(axes)
    # Where singular data could not be refused, rounding must not pass for its spread.
    widths = xp.where(widths > 32 * eps * xp.sqrt(variances), widths, math.nan * variances)
    if isinstance(bandwidth, str):
        concentration = sum(total(space.array(weights.shares(rows)) ** 2) for rows in runs)
        effective = (1 if bandwidth == "scott" else (features + 2) / 4) / concentration
        bandwidth = effective ** (-1 / (features + 4))
    log_volume = total(xp.log(widths * bandwidth * math.sqrt(2 * math.pi)) + xp.log(units[0, :]))
    whitening = matmul(axes, xp.linalg.inv(second.T * bandwidth), xp)
    return Gaussian(centre, whitening / units.T, -log_volume)


def _require_spread(units: np.ndarray, centre: np.ndarray) -> None:
    if not np.isfinite(units).all():
        raise ValueError("the covariance of data is not finite; drop rows with NaN, or rescale")
    if (constant := units <= np.spacing(np.abs(centre)) / 2).any():
        raise _singular(f"column {np.argmax(constant)} is constant")


def _require_full_rank(covariance: np.ndarray) -> None:
    spread = np.sqrt(covariance.diagonal())
    if np.linalg.eigvalsh(covariance / np.outer(spread, spread))[0] < 1e-14:
        raise _singular("some columns are linear combinations of others")


def _singular(cause: str) -> np.linalg.LinAlgError:
    return np.linalg.LinAlgError(
        f"the covariance of data is singular: {cause}; drop such columns, or project with PCA"
    )


def check_bandwidth(bandwidth: Any) -> None:
    if isinstance(bandwidth, str):
        valid = bandwidth in _RULES
    elif isinstance(bandwidth, numbers.Real) or getattr(bandwidth, "ndim", None) == 0:
        valid = is_tracked(bandwidth) or 0 < to_host(bandwidth) < math.inf
    else:
        valid = False
    if not valid:
        raise ValueError(
            f"bandwidth must be 'scott', 'silverman' or one positive number, got {bandwidth!r}"
        )
