"""The derivative of an expression graph, pushed forward through it node by node.

Values may be symbolic, so a derivative is recorded like any other function. What depends on
parameters alone stays a plain number, and ends among the recording's constants.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gramian._core.expression import Node, Recording, Tape, Unrecordable, record_on
from gramian._core.functions import FUNCTIONS, ONE


class Dual(NamedTuple):
    """A value, and its slope in each direction where that may not be 0."""

    value: Any
    slopes: Mapping[Hashable, Any]


def pushed(function: Callable[..., Any], inputs: Sequence[Dual], dtype: np.dtype) -> Dual:
    """An elementwise function of the inputs, with its slopes; or `Unrecordable`."""
    tape = Tape(dtype, folds=False)  # symbolic inputs have a tape of their own, which may fold
    graph, constants = record_on(tape, lambda symbols: function(*symbols), len(inputs))
    numbers: Any = [Dual(np.float64(constant), {}) for constant in constants]
    return Recording(graph, numbers).replayed(inputs, _applied)


def _applied(node: Node, arguments: list[Dual]) -> Dual:
    value = node.operation(*(argument.value for argument in arguments))
    is_level = node.is_mask or not any(argument.slopes for argument in arguments)
    return Dual(value, {} if is_level else _slopes(node.operation, value, arguments))


def _slopes(operation: Any, result: Any, arguments: Sequence[Dual]) -> dict[Hashable, Any]:
    values = [argument.value for argument in arguments]
    if operation not in FUNCTIONS:
        raise Unrecordable(f"uses {operation.__name__}")
    function = FUNCTIONS[operation]
    if function.chooses:
        # Chosen, not multiplied by 0, so that NaN in the other branch does no harm.
        first, (a, b) = function.chooses(*values), (dual.slopes for dual in arguments[-2:])
        return {way: np.where(first, a.get(way, 0.0), b.get(way, 0.0)) for way in {**a, **b}}
    slopes: dict[Hashable, Any] = {}
    for partial, argument in zip(function.partials, arguments, strict=False):
        factor = partial(result, *values) if argument.slopes else None
        for way, slope in argument.slopes.items():
            term = times(slope, factor)
            if operation is np.logaddexp:  # the log of 0 has an infinite slope, and no share
                term = np.where(argument.value == -np.inf, 0.0, term)
            slopes[way] = slopes[way] + term if way in slopes else term
    return slopes


def times(a: Any, b: Any) -> Any:
    return b if a is ONE else a if b is ONE else a * b
