"""From a user's `pair` to its program, or to an error that points at their line."""

import os
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gramian._arrays.libraries import library_of
from gramian._core.expression import CONSTANT, INPUT, Unrecordable
from gramian._core.formula import Expression
from gramian._core.pairs import rewrites
from gramian._core.pairs.binding import Binding, Setting
from gramian._core.pairs.program import Program, Trace, X, Y
from gramian._core.pairs.symbolic import MOST_STEPS, Namespace, Symbolic, TooLarge, lifted

_LIBRARIES = tuple(
    os.path.dirname(path) + os.sep
    for path in (np.__file__, os.path.dirname(os.path.dirname(__file__)))
)


def bound(
    kernel: Expression, pair: Callable[..., Any], setting: Setting, is_symmetric: bool
) -> Binding:
    """Of `pair(kernel, x, y, xp)`."""
    program, holds_parameters = _traced(kernel, pair, setting.columns, setting.dtype)
    program, sums = rewrites.with_sums(program, setting.widths)
    is_symmetric = is_symmetric and not program.is_vector
    return Binding(program, sums, setting.dtype, is_symmetric, holds_parameters)


def _traced(
    kernel: Expression,
    pair: Callable[..., Any],
    columns: tuple[Sequence[int], Sequence[int]],
    dtype: np.dtype,
) -> tuple[Program, bool]:
    """The program, and whether it holds the values of parameters."""
    name = f"{type(kernel).__name__}.pair"
    try:
        try:
            return _program(kernel, pair, columns, dtype, lambda leaf: False), False
        except Exception as error:
            # It may branch on a parameter, or hand one to `math` or to a solver.
            if isinstance(error, TooLarge) or not any(map(_is_number, kernel._leaves())):
                raise
        return _program(kernel, pair, columns, dtype, _is_number), True
    except (TooLarge, RecursionError):
        raise ValueError(
            f"{name} takes more than the {MOST_STEPS:,} steps that a formula may; write loops "
            "over features as xp.sum of slices, which is one step however long they are"
        ) from None
    except Unrecordable as reason:
        raise TypeError(f"{name} {reason}{_line_of(reason)}") from reason
    except (IndexError, ValueError) as error:
        widths = f"x of {len(columns[0])} columns and y of {len(columns[1])}"
        raise ValueError(f"{name} fails on {widths}: {error}{_line_of(error)}") from error


def _is_number(leaf: Any) -> bool:
    return library_of(leaf) == "host"


def with_symbols(kernel: Expression, trace: Trace, keeps: Callable[[Any], bool]) -> Expression:
    """A copy in which each leaf is read from the source of its number, unless it `keeps` it."""
    places = iter(range(len(kernel._leaves())))

    def symbol(leaf: Any) -> Any:
        place = next(places)
        return leaf if keeps(leaf) else Symbolic.reading(trace, place, tuple(np.shape(leaf)))

    return kernel._map(symbol)


@np.errstate(all="ignore")
def _program(
    kernel: Expression,
    pair: Callable[..., Any],
    columns: tuple[Sequence[int], Sequence[int]],
    dtype: np.dtype,
    keeps: Callable[[Any], bool],
) -> Program:
    trace = Trace(dtype)
    x, y = (
        Symbolic.reading(trace, source, (max(chosen) + 1,))[np.asarray(chosen)]
        for source, chosen in zip((X, Y), columns, strict=True)
    )
    given = pair(with_symbols(kernel, trace, keeps), x, y, Namespace())
    if given is None:
        raise Unrecordable("returned None; it must return its value")
    result = lifted(trace, given)
    if result.ndim > 1 or result.size == 0:
        raise Unrecordable(
            f"must return a number or a vector, got shape {result.shape}; multiply a matrix by "
            "a vector among y's columns, or flatten it with xp.reshape(value, (-1,))"
        )
    program = trace.program(result.pieces(), is_vector=result.ndim == 1)
    if sum(node.operation not in (INPUT, CONSTANT) for node in program.graph[:-1]) > MOST_STEPS:
        raise TooLarge
    return program


def _line_of(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]
    if not theirs:
        return ""
    return f"\n  at {theirs[-1].filename}, line {theirs[-1].lineno}\n    {theirs[-1].line or ''}"
