"""`k.lazy(X, Y)` and `k(X, Y)`: from what a caller passes to a checked matrix, or its entries."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from gramian._arrays import pytrees
from gramian._arrays.cache import Recent
from gramian._arrays.inputs import require_finite, result_dtype
from gramian._arrays.libraries import Array, layout_of, library_of
from gramian._arrays.points import as_points, lined_up, require_same_features
from gramian._core.formula import Expression, is_self_contained, reads_columns
from gramian._core.options import Options
from gramian._core.reductions import Dense
from gramian._engines import route
from gramian._matrix.base import Call, run_and_keep
from gramian._matrix.batches import Batched, batch_of
from gramian._matrix.checks import check_parameters, for_columns
from gramian._matrix.formulas import check_symmetry, vector_length
from gramian._matrix.indexing import drop_axes
from gramian._matrix.matrix import KernelMatrix

# Their arguments have passed every check but of their values.
_dense_calls = Recent[Call]()


def checked_matrix(
    kernel: Expression, X: Any, Y: Any, options: Options, *, vectors_are_points: bool
) -> tuple[KernelMatrix, bool, bool]:
    """The matrix, and for each side whether it was one point given as a vector."""
    pytrees.register_declared()
    x, single_x = as_points(
        X, "X", vector_is_point=vectors_are_points and Y is not None, batches=True
    )
    y, single_y = None, False
    if Y is not None:
        y, single_y = as_points(Y, "Y", vector_is_point=vectors_are_points, batches=True)
        if single_x:
            x = lined_up(x, y, "X")
        elif single_y:
            y = lined_up(y, x, "Y")
        # The sides of a pair formula may differ, but the same names must come in the same order.
        if not reads_columns(kernel) or (x._columns and set(x._columns) == set(y._columns or ())):
            require_same_features(x, y, single_x or single_y)
    kernel = for_columns(kernel, x, y)
    sides = {"X": x._array} if y is None else {"X": x._array, "Y": y._array}
    matrix = KernelMatrix.between(kernel, x, y, options)
    if matrix.ndim > 2:
        batch_of({name: Batched(side) for name, side in sides.items()})
    lead = None if matrix.is_plain else matrix.lead()
    if (bound := matrix.bound()) is not kernel:
        vector_length(bound)
        check_symmetry(bound, matrix.x, matrix.y)
    check_parameters(bound, sides, result_dtype([*sides.values()], library_of(lead)))
    route.check_target(options)
    return matrix, single_x, single_y


def dense_call(kernel: Expression, X: Any, Y: Any, options: Options, out: Any) -> Array:
    other = X if Y is None else Y
    signature = _signature(kernel, X, other, Y is None, options) if out is None else None
    if call := _dense_calls.get(signature):
        require_finite(X, "X")
        if Y is not None:
            require_finite(Y, "Y")
        return call(X, other, None)
    matrix, single_x, single_y = checked_matrix(kernel, X, Y, options, vectors_are_points=True)
    if signature and _has_no_more_checks(matrix, X, other):
        with matrix.job(Dense()) as job:
            return run_and_keep(job, _dense_calls, signature)
    if not (single_x or single_y):
        return matrix.to_dense(out)
    if out is None:
        with matrix.workspace().scope():
            return drop_axes(matrix.to_dense(), single_x, single_y)
    shape = matrix.shape[:-2] + matrix.shape[-2:][single_x : 2 - single_y]
    if not isinstance(out, np.ndarray) or out.shape != shape:
        raise ValueError(f"out must be a NumPy array of shape {shape}, got {np.shape(out)}")
    matrix.to_dense(out.reshape(matrix.shape))
    return out


def _signature(kernel: Expression, x: Any, y: Any, one_sided: bool, options: Options) -> Hashable:
    """All that decides a call but the values in its arrays; None if more does."""
    if type(x) is not np.ndarray or type(y) is not np.ndarray or not x.ndim == y.ndim == 2:
        return None
    if not is_self_contained(kernel):
        return None
    return kernel, options, one_sided, layout_of(x), layout_of(y)


def _has_no_more_checks(matrix: KernelMatrix, x: np.ndarray, y: np.ndarray) -> bool:
    """Whether the arrays went in as they were, and only had to be finite."""
    statistics = (term._statistic() for term in matrix.kernel._terms())
    signed = not any(statistic.needs_nonnegative_data for statistic in statistics)
    return signed and matrix.x is x and matrix.y is y
