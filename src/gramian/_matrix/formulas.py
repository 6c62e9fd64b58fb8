"""Checks on pair formulas: what a vector may be used for, and whether a claim of symmetry holds."""

from typing import Any

import numpy as np

from gramian._arrays.libraries import FLOAT64, Array, frozen, is_sparse, is_tracer, library_of
from gramian._arrays.moving import to_host
from gramian._arrays.placement import ReadByRows
from gramian._arrays.tensors import is_transformed
from gramian._core.accuracy import sample_step
from gramian._core.formula import Expression, Formula, bindings_of
from gramian._core.reductions import Reduction, VectorSum

_SAMPLE = 12
_ROUNDING = 1e-6  # generous, since the two orders may cancel differently


def vector_length(kernel: Expression) -> int | None:
    """Of a bound kernel; None if it gives a number."""
    programs = [binding.program for binding in bindings_of(kernel) if binding.program.is_vector]
    if programs and len(kernel._terms()) > 1:
        raise TypeError(
            f"{kernel!r} combines a formula that gives a vector with other terms; "
            "write all of it in one pair method"
        )
    return sum(programs[0].pieces) if programs else None


def require_suited(kernel: Expression, reduction: Reduction) -> None:
    if vector_length(kernel) and type(reduction) is not VectorSum:
        raise TypeError(
            f"{kernel!r} gives a vector for each pair, so it has only k.lazy(X, Y).sum(axis=1) "
            "and sum(axis=0); to multiply by b, make b more columns of Y"
        )


@np.errstate(all="ignore")
def check_symmetry(kernel: Expression, x: Array, y: Array) -> None:
    """Engines use each pair twice on the strength of the claim."""
    claims: list[Any] = [t for t in kernel._terms() if t._reads_columns and t._is_symmetric]
    if not claims or x.shape[-1] != y.shape[-1] or 0 in x.shape or 0 in y.shape:
        return
    rows, columns = _sample(x, 0), _sample(y, int(y is not x))
    for term in claims:
        formula = Formula(term._map(_number))
        a, b = _both_ways(formula, formula.values, rows, columns)
        size, view = np.maximum(abs(a), abs(b)), "k"
        floor = _ROUNDING**2 * np.max(size, where=np.isfinite(size), initial=0)
        differ = abs(a - b) > _ROUNDING * size + floor
        if not differ.any() and (size <= floor).any():  # a narrow kernel shows it only in its tail
            (a, b), view = _both_ways(formula, formula.logs, rows, columns), "log k"
            differ = (a < -100) & (abs(a - b) > 1e-3 * -a)
        if differ.any():
            i, j = np.argwhere(differ)[0]
            raise ValueError(
                f"{term!r} says symmetric = True, but {view}(x, y) is {a[i, j]:.6g} and "
                f"{view}(y, x) is {b[i, j]:.6g} for x = {rows[i]} and y = {columns[j]}; "
                "correct the formula, or leave the claim out"
            )


def _both_ways(formula: Formula, view: Any, x: np.ndarray, y: np.ndarray) -> tuple[Any, Any]:
    """For (xᵢ, yⱼ), and for (yⱼ, xᵢ)."""
    sides = [(s, s.embed(x, np)[:, None], s.embed(y, np)[None]) for s in formula.statistics]
    forth = view([s.paired(a, b, np) for s, a, b in sides], np)
    return forth, view([s.paired(b, a, np) for s, a, b in sides], np)


def _can_be_read(value: Any) -> bool:
    hidden = is_tracer(value) or is_transformed(value) or isinstance(value, ReadByRows)
    return not hidden and library_of(value) != "dask"


def _sample(points: Array, seed: int) -> np.ndarray:
    """Made up, where the points have no values yet."""
    if not _can_be_read(points):
        return np.random.default_rng(seed).uniform(0.25, 1, (_SAMPLE, points.shape[-1]))
    first = (0,) * (points.ndim - 2)
    if library_of(points) == "jax":  # a caller's jit would trace the indexing
        points = to_host(points)
    rows = points[(*first, slice(None, None, sample_step(points.shape[-2], _SAMPLE)), slice(None))]
    return np.asarray(rows.toarray() if is_sparse(rows) else to_host(frozen(rows)), FLOAT64)


def _number(leaf: Any) -> np.ndarray:
    return np.asarray(to_host(frozen(leaf)) if _can_be_read(leaf) else np.ones(leaf.shape), FLOAT64)
