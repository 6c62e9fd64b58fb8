"""Turns what people hold into checked arrays, and decides the result's library and dtype."""

import decimal
import math
import numbers
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from gramian._arrays.devices import has_float64
from gramian._arrays.labels import column_names
from gramian._arrays.libraries import (
    FLOAT32,
    FLOAT64,
    SERIAL_DOT,
    Array,
    Library,
    is_sparse,
    library_of,
    must_stay,
    namespace_of,
    spans,
)
from gramian._arrays.tensors import is_tensor

_ELEMENTS_PER_CHECK = 1 << 16
_REMEDIES = {
    "c": "split it into real and imaginary columns",
    "M": "convert the times to numbers, such as seconds",
    "m": "convert the durations to numbers, such as seconds",
    "f": "convert it with .astype(numpy.float64)",
}


def as_array(value: Any, name: str) -> Array:
    """A real array in its own library and dtype, copied only if it is not an array yet."""
    if type(value) is np.ndarray:
        return _as_ndarray(value, name)
    library = library_of(value)
    if library == "host":
        return _as_csr(value, name) if is_sparse(value) else _as_ndarray(value, name)
    if library == "dask":
        _require_real(value.dtype, name)
        if np.isnan(value.shape).any():
            raise ValueError(
                f"{name} is a Dask array with unknown chunk sizes (shape {value.shape}); "
                f"call {name}.compute_chunk_sizes() first"
            )
    elif namespace_of(value).isdtype(value.dtype, "complex floating"):
        raise TypeError(f"{name} must hold real numbers, got {value.dtype}; {_REMEDIES['c']}")
    return value


def _as_ndarray(value: Any, name: str) -> np.ndarray:
    if type(value) is not np.ndarray:
        require_unmasked(value, name)
        require_untracked_items(value, name)
        require_numeric_columns(value, name)
        try:
            array = np.asarray(value)
        except ValueError as error:
            raise ValueError(f"{name} must have rows of equal length: {error}") from error
    else:
        array = value
    if array.dtype.kind == "O":
        array = _from_objects(array, name, column_names(value))
    elif array.dtype.kind == "V" and array.dtype.name == "bfloat16":
        array = array.astype(FLOAT32)
    _require_real(array.dtype, name)
    return array


def require_unmasked(value: Any, name: str) -> None:
    """NumPy would read whatever lies under a mask, also in a list of masked rows."""
    row = None
    if np.ma.is_masked(value):
        row = np.argwhere(np.atleast_1d(value.mask))[0, 0]
    elif isinstance(value, list | tuple) and any(map(_is_masked_type, set(map(type, value)))):
        row = next((i for i, item in enumerate(value) if np.ma.is_masked(item)), None)
    if row is not None:
        raise ValueError(f"{name} has a masked value in row {row}; fill or drop such rows")


def require_untracked_items(value: Any, name: str) -> None:
    """NumPy would read a list of tensors without their tangents."""
    may_hold_tensors = "torch" in sys.modules and isinstance(value, list | tuple)
    if not may_hold_tensors or set(map(type, value)) <= {float, int}:
        return
    for item in value:
        if isinstance(item, list | tuple):
            require_untracked_items(item, name)
        elif is_tensor(item) and must_stay(item):
            raise TypeError(
                f"{name} is a list with a tensor that has derivatives, which it would lose; "
                "join the tensors with torch.stack"
            )


def require_untracked(values: Iterable[Any], caller: str, remedy: str) -> None:
    if any(map(must_stay, values)):
        raise TypeError(
            f"{caller} needs plain values, but one is traced or records gradients; {remedy}"
        )


def _is_masked_type(kind: type) -> bool:
    return issubclass(kind, np.ma.MaskedArray)


def require_no_times(value: Any, name: str) -> None:
    """For data that another library will convert, and whose times it would read as counts."""
    require_numeric_columns(value, name)
    is_frame = hasattr(type(value), "columns")
    for dtype in getattr(value, "dtypes", ()) if is_frame else [getattr(value, "dtype", None)]:
        if (kind := getattr(dtype, "kind", None)) in ("m", "M"):
            raise TypeError(f"{name} must hold real numbers, got {dtype}; {_REMEDIES[kind]}")


def require_numeric_columns(value: Any, name: str) -> None:
    """Beside numbers, polars would turn times into counts of whatever unit it stores them in."""
    polars = sys.modules.get("polars")
    if polars is None:
        return
    if isinstance(value, polars.LazyFrame):
        raise TypeError(f"{name} is a polars LazyFrame; call {name}.collect() first")
    value = value.to_frame() if isinstance(value, polars.Series) else value
    for column, dtype in value.schema.items() if isinstance(value, polars.DataFrame) else ():
        _require_no_times(dtype, name, column)


def _require_no_times(dtype: Any, name: str, column: str) -> None:
    if dtype.is_temporal():
        raise TypeError(
            f"{name} must hold real numbers, got {dtype} in column {column!r}; {_REMEDIES['M']}"
        )
    for field in getattr(dtype, "fields", ()):
        _require_no_times(field.dtype, name, column)
    if hasattr(dtype, "inner"):
        _require_no_times(dtype.inner, name, column)


def _from_objects(array: np.ndarray, name: str, columns: tuple[Any, ...] | None) -> np.ndarray:
    real = numbers.Real | np.bool_ | decimal.Decimal
    kinds = set(map(type, array.flat))
    # NumPy counts its durations among the integers.
    strangers = {kind for kind in kinds if kind is np.timedelta64 or not issubclass(kind, real)}
    if not strangers:
        return array.astype(FLOAT64)
    index, item = next(pair for pair in np.ndenumerate(array) if type(pair[1]) in strangers)
    place = f" in row {index[0]}" if index else ""
    if columns is not None:
        place += f", column {columns[index[1]]!r}"
    raise TypeError(
        f"{name} must hold real numbers, got {item!r:.60} ({type(item).__name__}){place}; "
        "encode text and times as numbers, and fill or drop missing values"
    )


def _as_csr(value: Any, name: str) -> Array:
    _require_real(value.dtype, name)
    if value.ndim == 1:
        return value.toarray()
    if value.ndim > 2:
        raise ValueError(
            f"{name} is sparse, so it takes no batch axes, got shape {value.shape}; "
            "make it a dense array, or loop over the batch"
        )
    matrix = sys.modules["scipy.sparse"].csr_array(value)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _require_real(dtype: np.dtype, name: str) -> None:
    if dtype.kind not in "fiub" or dtype.itemsize > 8:
        remedy = _REMEDIES.get(dtype.kind, "encode text and other values as numbers")
        raise TypeError(f"{name} must hold real numbers of at most 64 bits, got {dtype}; {remedy}")


def require_finite(array: Array, name: str, first_row: int = 0) -> None:
    """Only host arrays are checked: any other would have to be waited for."""
    if (type(array) is not np.ndarray and library_of(array) != "host") or array.dtype.kind != "f":
        return
    values = array if isinstance(array, np.ndarray) else array.data
    if values.size <= SERIAL_DOT and math.isfinite(np.vdot(values, values)):  # the quickest pass
        return
    if values.size > _ELEMENTS_PER_CHECK or np.count_nonzero(np.isfinite(values)) < values.size:
        _require_everywhere(
            array, np.isfinite, name, "be finite", "fill or drop such rows", first_row
        )


def require_nonnegative(
    array: Array, name: str, remedy: str, first_row: int = 0, features: Sequence[int] | None = None
) -> None:
    if library_of(array) != "host":
        return
    if features is None:
        _require_everywhere(
            array, lambda block: block >= 0, name, "not be negative", remedy, first_row
        )
        return
    if array.ndim > 2:
        for at in _suspects(array, lambda block: block[..., features] >= 0):
            require_nonnegative(array[at], f"{name}[{at}]", remedy, 0, features)
        return
    chosen, rows = np.asarray(features), array.shape[0]
    width = array.nnz // max(1, rows) if is_sparse(array) else len(chosen)
    for span in spans(rows, max(1, _ELEMENTS_PER_CHECK // (1 + width))):
        require_nonnegative(array[span][:, chosen], name, remedy, first_row + span.start)


def require_not_above_finite(array: Array, name: str, first_row: int = 0) -> None:
    if library_of(array) == "host":
        rule, remedy = "be finite or −inf", "use −inf for a column with no weight"
        _require_everywhere(array, lambda block: block < np.inf, name, rule, remedy, first_row)


def _require_everywhere(
    array: Array,
    holds: Callable[[np.ndarray], np.ndarray],
    name: str,
    rule: str,
    remedy: str,
    first_row: int,
) -> None:
    if array.ndim > 2:
        for at in _suspects(array, holds):
            _require_everywhere(array[at], holds, f"{name}[{at}]", rule, remedy, 0)
        return
    values = array if isinstance(array, np.ndarray) else array.data
    for span in _blocks(values):
        passed = holds(values[span])
        if not passed.all():
            index = np.argwhere(~passed)[0]
            row = span.start + index[0]
            if values is not array:
                row = np.searchsorted(array.indptr, row, side="right") - 1
            found = values[span][tuple(index)]
            raise ValueError(
                f"{name} must {rule}, but row {first_row + row} holds {found}; {remedy}"
            )


def _blocks(values: np.ndarray) -> list[slice]:
    return spans(len(values), max(1, _ELEMENTS_PER_CHECK * len(values) // max(1, values.size)))


def _suspects(batch: np.ndarray, holds: Callable[[np.ndarray], np.ndarray]) -> Iterator[int]:
    """The members that may fail, or are too large to be checked in one piece."""
    for span in _blocks(batch):
        if batch[span].size > _ELEMENTS_PER_CHECK or not holds(batch[span]).all():
            yield from range(span.start, span.stop)


def leading_array(arrays: Iterable[Array]) -> Array | None:
    """The first array that is not on the host: results take its library and device."""
    foreign = [array for array in arrays if library_of(array) != "host"]
    for other in (array for array in foreign if type(array) is not type(foreign[0])):
        first, second = namespace_of(foreign[0]), namespace_of(other)
        if first is not second:
            names = " and ".join(_library_name(xp) for xp in (first, second))
            raise TypeError(f"cannot mix {names} arrays in one call; convert one to the other")
    return foreign[0] if foreign else None


def _library_name(xp: Any) -> str:
    return xp.__name__.removeprefix("array_api_compat.").split(".")[0]


def result_dtype(arrays: Sequence[Array], library: Library) -> np.dtype:
    """float32 if all are floats of at most 32 bits, or on a device with no more; else float64."""
    narrow_integers = library == "jax" and not sys.modules["jax"].config.jax_enable_x64
    for array in arrays:
        if (dtype := array.dtype) is FLOAT32:
            continue
        if isinstance(dtype, np.dtype):
            floating, wide = dtype.kind not in "iub", dtype.itemsize == 8
        else:
            xp = namespace_of(array)
            floating, wide = xp.isdtype(dtype, "real floating"), dtype == xp.float64
        if wide if floating else not narrow_integers:
            return FLOAT64 if library != "other" or all(map(has_float64, arrays)) else FLOAT32
    return FLOAT32
