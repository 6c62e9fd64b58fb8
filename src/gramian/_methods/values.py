"""Reading arrays whose values may be traced, lazy, or on their way to a gradient."""

from gramian._arrays.integers import split
from gramian._arrays.libraries import Array, length, library_of, namespace_of
from gramian._arrays.placement import Workspace


def rows_of(array: Array, rows: slice) -> Array:
    """Sharded arrays cannot be sliced, even whole."""
    if length(rows) == array.shape[0]:
        return array
    return array[rows] if array.ndim == 1 else array[rows, :]


def offsets(points: Array, origin: Array, space: Workspace) -> Array:
    """The points less a row. Integers are rounded only after the subtraction."""
    exact = space.holding(points)
    high, low = (points, None) if exact is space else split(points)
    convert = exact.cast if library_of(points) == "dask" else exact.array
    with exact.scope():
        moved = convert(high) - exact.array(origin)
        return space.rounded(moved if low is None else moved + convert(low))


def total(values: Array, axis: int | None = None) -> Array:
    return namespace_of(values).sum(values, axis=axis)
