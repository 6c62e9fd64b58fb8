"""scikit-learn's rules for input, where they differ from gramian's own."""

import math
import numbers
from typing import Any

import numpy as np

from gramian._arrays.inputs import as_array, require_finite
from gramian._arrays.libraries import FLOAT32, FLOAT64, Array, is_sparse, library_of
from gramian._arrays.points import Points


class Refusal(ValueError, TypeError):
    """Both kinds, as in scikit-learn, so that a handler for either keeps working."""


def checked_pair(
    X: Any, Y: Any, *, sparse: bool = True, widen: bool = False
) -> tuple[Array, Array | None]:
    """Both sides as matrices; Y is None if it is X. Host data is float32 only if both sides are."""
    sides = [checked_matrix(X, "X", sparse)]
    if Y is not None and Y is not X:
        sides.append(checked_matrix(Y, "Y", sparse))
    on_host = all(library_of(side) == "host" for side in sides)
    if on_host and (widen or any(side.dtype != FLOAT32 for side in sides)):
        sides = [side.astype(FLOAT64, copy=False) for side in sides]
    return sides[0], sides[1] if len(sides) > 1 else None


def checked_matrix(value: Any, name: str, sparse: bool = True) -> Array:
    if isinstance(value, Points):
        value = value._array
    if is_sparse(value) and not sparse:
        raise Refusal(f"{name} must be dense here, got a sparse matrix; call {name}.toarray()")
    try:
        array = as_array(value, name)
    except TypeError as error:
        raise Refusal(*error.args) from None
    if array.ndim != 2 or 0 in array.shape:
        raise ValueError(
            f"{name} must be 2-D with at least one sample and one feature, got shape "
            f"{tuple(array.shape)}; a vector t is t[:, None] as samples and t[None] as one sample"
        )
    return array


def checked_number(value: Any, name: str, least: float = -math.inf, strict: bool = False) -> Any:
    if getattr(value, "ndim", None) == 0 and library_of(value) == "host":
        value = value.item()
    real = isinstance(value, numbers.Real) and math.isfinite(value)
    if not real or value < least or (strict and value == least):
        bound = "" if least == -math.inf else f" {'above' if strict else 'of at least'} {least}"
        raise Refusal(f"{name} must be a finite number{bound}, got {value!r}")
    return value


def checked_flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise Refusal(f"{name} must be True or False, got {value!r}")
    return bool(value)


def norm_corrections(supplied: Any, points: Array, name: str) -> np.ndarray | None:
    """How far supplied squared norms are from the true ones, or None if only by rounding.

    scikit-learn uses whatever norms it is given, except float32 ones, which it ignores.
    """
    if supplied is None:
        return None
    norms, count = as_array(supplied, name), points.shape[0]
    if tuple(norms.shape) not in ((count,), (count, 1), (1, count)):
        raise ValueError(
            f"Incompatible dimensions: {name} must hold one value for each of the {count} rows, "
            f"got shape {tuple(norms.shape)}"
        )
    require_finite(norms, name)
    if library_of(points) != "host" or library_of(norms) != "host" or norms.dtype == FLOAT32:
        return None
    wide = points.astype(FLOAT64, copy=False)
    true = (wide * wide).sum(axis=1)
    gap = norms.reshape(count) - true
    gap[np.abs(gap) <= (points.shape[1] + 2) * np.finfo(points.dtype).eps * true] = 0
    return gap if gap.any() else None
