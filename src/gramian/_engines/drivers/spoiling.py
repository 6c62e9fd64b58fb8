"""Makes NaN of every result that involves a point with a bad value.

Engines would not: they cap distances and rank NaN last, and a profile may choose with `where`.
"""

from typing import Any

from gramian._arrays.libraries import Array, frozen, is_tracer, namespace_of
from gramian._arrays.placement import replicated
from gramian._arrays.reshaping import for_any_shape
from gramian._arrays.spoiling import is_sound, marks
from gramian._core.formula import Term, is_built_in
from gramian._core.job import Job
from gramian._core.reductions import Reduction
from gramian._engines.interface import Prepared, Refusal, Route


def prepare(job: Job, rest: Route) -> Prepared | Refusal:
    if job.lead is None or not job.finish:
        return Refusal()
    plain = rest.prepare(job)

    def run(job: Job) -> Any:
        rows = _marks(job, job.x, job.x_cache)
        columns = rows if job.symmetric else _marks(job, job.y, job.y_cache)
        if rows is None and columns is None:
            return plain.run(job)
        if job.reduction.stores_matrix and all(map(_passes_nan_on, job.kernel._terms())):
            # Spoiling the points spares a pass over the matrix.
            x = _times(job.x, rows)
            y = x if job.symmetric else _times(job.y, columns)
            return rest.run(job.with_points(x, y))
        return _spoilt(plain.run(job), rows, columns, job)

    return plain._replace(run=run, again=None)


def _marks(job: Job, points: Array, cache: Any) -> Array | None:
    """None if the points are known to be sound."""
    uses = (use for use in job.kernel._uses() if use.term._statistic().needs_nonnegative_data)
    counts = tuple(feature for use in uses for feature in use.features(points.shape[1]))
    points = frozen(points) if is_tracer(points) else points  # an eager `grad` has their values
    return None if is_sound(points, counts, cache) else marks(points, counts)


def _passes_nan_on(term: Term) -> bool:
    """Counts do not, since they may be integers."""
    is_plain = is_built_in(term) and not (term._is_constant or term._reads_columns)
    return is_plain and not term._statistic().needs_nonnegative_data


def _times(array: Array, marks: Array | None) -> Array:
    return array if marks is None else _by_row((array, marks))


def _spoilt(result: Any, rows: Array | None, columns: Array | None, job: Job) -> Any:
    if isinstance(result, tuple):
        return tuple(_spoilt(part, rows, columns, job) for part in result)
    xp = namespace_of(result)
    if xp.isdtype(result.dtype, "integral"):  # an engine may have found no column to name
        return xp.clip(result, 0, job.shape[1] - 1) if job.reduction.ranks else result
    if columns is not None:
        result = _by_column((result, replicated(columns)), job.reduction, job.members)
    return _times(result, rows)


@for_any_shape
def _by_row(arrays: tuple[Array, Array]) -> Array:
    array, marks = arrays
    xp = namespace_of(array)
    return array * xp.astype(marks, array.dtype)[(..., *[None] * (array.ndim - 1))]


@for_any_shape
def _by_column(arrays: tuple[Array, Array], reduction: Reduction, members: int) -> Array:
    result, marks = arrays
    xp = namespace_of(result)
    if not reduction.pairs_rows:
        marks = xp.reshape(marks, (members, 1, -1))
        if not reduction.stores_matrix:
            marks = xp.sum(marks - 1, axis=2, keepdims=True) + 1
        if members > 1:
            marks = xp.broadcast_to(marks, (members, result.shape[0] // members, marks.shape[2]))
        marks = xp.reshape(marks, (-1, marks.shape[2], *[1] * result.ndim)[: result.ndim])
    return result * xp.astype(marks, result.dtype)
