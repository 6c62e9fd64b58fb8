"""scikit-learn's rules for input, where they differ from gramian's own.

A refusal opens with scikit-learn's words, since callers match on them.
"""

import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from gramian._arrays.inputs import as_array, require_finite, result_dtype
from gramian._arrays.integers import require_unrounded
from gramian._arrays.labels import column_names
from gramian._arrays.libraries import FLOAT32, FLOAT64, Array, is_sparse, library_of
from gramian._arrays.points import Points


class Refusal(ValueError, TypeError):
    """Both kinds, as in scikit-learn, so that a handler for either keeps working."""


def checked_pair(
    X: Any, Y: Any, *, sparse: bool = True, widen: bool = False, precomputed: bool = False
) -> tuple[Array, Array | None]:
    """Both sides as matrices; Y is None if it is X. Host data is float32 only if both sides are.

    Engines widen block by block, so sides are copied only where those would stay in float32.
    """
    sides = [checked_matrix(X, "X", sparse)]
    if Y is not None and Y is not X:
        sides.append(checked_matrix(Y, "Y", sparse))
    (rows, features), (indexed, others) = sides[0].shape, sides[-1].shape
    if precomputed and features != indexed:
        raise ValueError(
            "Precomputed metric requires shape (n_queries, n_indexed). "
            f"Got ({rows}, {features}) for {indexed} indexed."
        )
    if features != others and not precomputed:
        raise ValueError(
            "Incompatible dimension for X and Y matrices: "
            f"X.shape[1] == {features} while Y.shape[1] == {others}. Rows are points."
        )
    on_host = all(library_of(side) == "host" for side in sides)
    wide = on_host and (widen or any(side.dtype != FLOAT32 for side in sides))
    if wide and (precomputed or result_dtype(sides, "host") == FLOAT32):
        sides = [side.astype(FLOAT64, copy=False) for side in sides]
    return sides[0], sides[1] if len(sides) > 1 else None


def checked_matrix(value: Any, name: str, sparse: bool = True) -> Array:
    if isinstance(value, Points):
        value = value._array
    if is_sparse(value) and not sparse:
        raise Refusal(
            "Sparse data was passed, but dense data is required. "
            f"Use '.toarray()' to convert to a dense numpy array. {name} must be dense here."
        )
    try:
        array = as_array(value, name)
    except TypeError as error:
        opening = "Complex data not supported. " * ("complex" in str(error))
        raise Refusal(f"{opening}{error}") from None
    if array.ndim != 2 or 0 in array.shape:
        raise ValueError(
            f"{_misshapen(tuple(array.shape))} {name} must be 2-D with at least one sample and "
            f"one feature, got shape {tuple(array.shape)}. Reshape your data: "
            "a vector t is t[:, None] as samples and t[None] as one sample"
        )
    require_unrounded(value, array, name)
    return array


def for_frames(kernel: Any, *sides: Any) -> Any:
    """The kernel with its labelled parameters in the order of the sides' columns."""
    names = (side._columns if isinstance(side, Points) else column_names(side) for side in sides)
    orders = list(dict.fromkeys(filter(None, names)))
    first, *others = [kernel._in_order_of(columns) for columns in orders] or [kernel]
    if any(other != first for other in others):
        raise ValueError(
            "X and Y must have the same columns in the same order for a kernel with labelled "
            f"parameters, got {list(orders[0])!s:.200} and {list(orders[1])!s:.200}; "
            "pass Y[X.columns]"
        )
    return first


def _misshapen(shape: tuple[int, ...]) -> str:
    if len(shape) < 2:
        return f"Expected 2D array, got {'1D' if shape else 'scalar'} array instead."
    if len(shape) > 2:
        return f"Found array with dim {len(shape)}, while dim <= 2 is required."
    missing = "feature" if shape[0] else "sample"
    return f"Found array with 0 {missing}(s) (shape={shape}) while a minimum of 1 is required."


def applied(function: Callable[..., Array], x: Array, y: Array | None, **options: Any) -> Array:
    """`function` checks the values itself; they are read again only to word its refusal."""
    try:
        return function(x, y, **options)
    except ValueError as error:
        for name, side in ("X", x), ("Y", y):
            if str(error).startswith(f"{name} must be finite"):
                require_finite_input(side, name)
            if str(error).startswith(f"{name} must not be negative"):
                raise ValueError(f"{name} contains negative values. {error}") from None
        raise


def require_finite_input(array: Array, name: str) -> None:
    try:
        require_finite(array, name)
    except ValueError as error:
        infinity = f"infinity or a value too large for {array.dtype!r}"
        found = "NaN" if np.isnan(array.min()) else infinity
        raise ValueError(f"Input contains {found}. {error}") from None


def refused(value: Any, name: str, function: str, rule: str) -> Refusal:
    return Refusal(f"The {name!r} parameter of {function} must be {rule}. Got {value!r} instead.")


def checked_number(
    value: Any, name: str, function: str, least: float = -math.inf, strict: bool = False
) -> Any:
    if getattr(value, "ndim", None) == 0 and library_of(value) == "host":
        value = value.item()
    real = isinstance(value, numbers.Real) and math.isfinite(value)
    if not real or value < least or (strict and value == least):
        bound = "" if least == -math.inf else f" {'above' if strict else 'of at least'} {least}"
        raise refused(value, name, function, f"a finite number{bound}")
    return value


def checked_flag(value: Any, name: str, function: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise refused(value, name, function, "True or False")
    return bool(value)


def norm_corrections(supplied: Any, sides: tuple[Array, Array], which: int) -> np.ndarray | None:
    """How far supplied squared norms are from the true ones, or None if only by rounding.

    scikit-learn uses whatever norms it is given, except float32 ones, which it ignores.
    """
    if supplied is None:
        return None
    points, side = sides[which], "XY"[which]
    name = f"{side}_norm_squared"
    norms, count = as_array(supplied, name), points.shape[0]
    if tuple(norms.shape) not in ((count,), (count, 1), (1, count)):
        raise ValueError(
            f"Incompatible dimensions for {side} of shape {tuple(points.shape)} and "
            f"{name} of shape {tuple(norms.shape)}. Give one value for each row."
        )
    require_finite_input(norms, name)
    if library_of(points) != "host" or library_of(norms) != "host" or norms.dtype == FLOAT32:
        return None
    wide = points.astype(FLOAT64, copy=False)
    true = (wide * wide).sum(axis=1)
    gap = norms.reshape(count) - true
    rounding = (points.shape[1] + 2) * np.finfo(result_dtype(sides, "host")).eps
    gap[np.abs(gap) <= rounding * true] = 0
    return gap if gap.any() else None
