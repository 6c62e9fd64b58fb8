"""From a user's `pair` to its program, or to an error that points at their line."""

import os
import traceback
from collections.abc import Callable, Container
from typing import Any

import numpy as np

from gramian._arrays.libraries import library_of
from gramian._core.expression import Unrecordable
from gramian._core.formula import Expression
from gramian._core.pairs import rewrites
from gramian._core.pairs.binding import Binding, Setting
from gramian._core.pairs.program import Program, Trace, X, Y
from gramian._core.pairs.symbolic import MOST_STEPS, Namespace, Symbolic, TooLarge, lifted
from gramian._core.slots import with_leaves

_LIBRARIES = tuple(
    os.path.dirname(path) + os.sep
    for path in (np.__file__, os.path.dirname(os.path.dirname(__file__)))
)


def bound(
    kernel: Expression, pair: Callable[..., Any], setting: Setting, is_symmetric: bool
) -> Binding:
    """Of `pair(kernel, x, y, xp)`."""
    program, holds_parameters = _traced(kernel, pair, setting)
    program, sums = rewrites.with_sums(program, setting.widths)
    is_symmetric = is_symmetric and not program.is_vector
    return Binding(program, sums, setting.dtype, is_symmetric, holds_parameters)


def _traced(kernel: Expression, pair: Callable[..., Any], setting: Setting) -> tuple[Program, bool]:
    """The program, and whether it holds the values of parameters."""
    name = f"{type(kernel).__name__}.pair"
    numbers = [p for p, leaf in enumerate(kernel._leaves()) if library_of(leaf) == "host"]
    try:
        try:
            return _program(kernel, pair, setting, held=()), False
        except Exception as error:
            # It may branch on a parameter, or hand one to `math` or to a solver.
            if isinstance(error, TooLarge) or not numbers:
                raise
        return _program(kernel, pair, setting, held=numbers), True
    except (TooLarge, RecursionError):
        raise ValueError(
            f"{name} takes more than the {MOST_STEPS:,} steps that a formula may; write loops "
            "over features as xp.sum of slices, which is one step however long they are"
        ) from None
    except Unrecordable as reason:
        raise TypeError(f"{name} {reason}{_line_of(reason)}") from reason
    except TypeError as error:
        # The last lines may be those of the library that was handed a symbol.
        raise TypeError(
            f"{name} fails: {error}\nIts arrays are symbols: use the functions of xp, with the "
            f"Array API's arguments, and not those of jnp or torch{_line_of(error, depth=0)}"
        ) from error
    except (IndexError, ValueError) as error:
        widths = f"x of {len(setting.columns[0])} columns and y of {len(setting.columns[1])}"
        raise ValueError(f"{name} fails on {widths}: {error}{_line_of(error)}") from error


@np.errstate(all="ignore")
def _program(
    kernel: Expression, pair: Callable[..., Any], setting: Setting, held: Container[int]
) -> Program:
    """Each leaf is read from the source of its place, unless it is `held` as it is."""
    trace = Trace(setting.dtype)
    x, y = (
        Symbolic.reading(trace, source, (max(chosen) + 1,))[np.asarray(chosen)]
        for source, chosen in zip((X, Y), setting.columns, strict=True)
    )
    shapes = enumerate(tuple(np.shape(leaf)) for leaf in kernel._leaves())
    symbols = {p: Symbolic.reading(trace, p, shape) for p, shape in shapes if p not in held}
    given = pair(with_leaves(kernel, symbols), x, y, Namespace())
    if given is None:
        raise Unrecordable("returned None; it must return its value")
    result = lifted(trace, given)
    if result.ndim > 1 or result.size == 0:
        raise Unrecordable(
            f"must return a number or a vector, got shape {result.shape}; multiply a matrix by "
            "a vector among y's columns, or flatten it with xp.reshape(value, (-1,))"
        )
    program = trace.program(result.pieces(), is_vector=result.ndim == 1)
    if len(program.steps) > MOST_STEPS:
        raise TooLarge
    return program


def _line_of(error: BaseException, depth: int = -1) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]
    if not theirs:
        return ""
    frame = theirs[depth]
    return f"\n  at {frame.filename}, line {frame.lineno}\n    {frame.line or ''}"
