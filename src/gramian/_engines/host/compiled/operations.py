"""Emits an expression graph: a table from each operation to its instructions."""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gramian._core.expression import (
    CONSTANT,
    INPUT,
    RESULTS,
    Fold,
    Graph,
    Node,
    Recording,
    Unrecordable,
    pruned,
)
from gramian._core.functions import is_nonnegative
from gramian._engines.host.compiled.ir import Value
from gramian._engines.host.compiled.maths import (
    angles,
    exponential,
    floats,
    hyperbolic,
    logarithm,
    rounding,
    trigonometry,
)
from gramian._engines.host.compiled.runs import Run, entry_of, folded

_DECAY, _QUICK = "decay", "quick exponential"


class _Code(NamedTuple):
    emit: Callable[..., Any]
    instructions: int = 1


# Keyed as `_core.functions` is, with the comparisons and the logic of masks besides.
_OPERATIONS: dict[Any, _Code] = {
    np.add: _Code(operator.add),
    np.subtract: _Code(operator.sub),
    np.multiply: _Code(operator.mul),
    np.divide: _Code(operator.truediv, 6),
    np.positive: _Code(lambda x: x),
    np.conjugate: _Code(lambda x: x),
    np.square: _Code(lambda x: x * x),
    np.reciprocal: _Code(lambda x: 1 / x, 6),
    np.power: _Code(logarithm.power, 40),
    np.absolute: _Code(abs),
    np.sqrt: _Code(lambda x: x.intrinsic("sqrt"), 6),
    np.sign: _Code(lambda x: (x > 0).select(1, (x < 0).select(-1, abs(x)))),
    np.copysign: _Code(lambda a, b: a.intrinsic("copysign", b)),
    np.rint: _Code(rounding.rint, 6),
    np.floor: _Code(rounding.floor, 9),
    np.ceil: _Code(rounding.ceil, 9),
    np.trunc: _Code(rounding.trunc, 9),
    np.remainder: _Code(rounding.remainder, 64),
    np.floor_divide: _Code(rounding.floor_divide, 64),
    np.nextafter: _Code(rounding.nextafter, 12),
    np.minimum: _Code(lambda a, b: (b != b).select(b, a.at_most(b))),
    np.maximum: _Code(lambda a, b: (b != b).select(b, a.at_least(b))),
    np.less: _Code(operator.lt),
    np.less_equal: _Code(operator.le),
    np.greater: _Code(operator.gt),
    np.greater_equal: _Code(operator.ge),
    np.equal: _Code(operator.eq),
    np.not_equal: _Code(operator.ne),
    np.isfinite: _Code(lambda x: abs(x) < math.inf),
    np.isinf: _Code(lambda x: abs(x) == math.inf),
    np.isnan: _Code(lambda x: x != x),
    np.signbit: _Code(floats.is_negative),
    np.logical_and: _Code(operator.and_),
    np.logical_or: _Code(operator.or_),
    np.logical_xor: _Code(operator.xor),
    np.logical_not: _Code(operator.invert),
    np.where: _Code(Value.select),
    np.exp: _Code(exponential.exp, 30),
    np.expm1: _Code(exponential.expm1, 30),
    np.log: _Code(logarithm.log, 30),
    np.log2: _Code(logarithm.log2, 30),
    np.log10: _Code(logarithm.log10, 60),
    np.log1p: _Code(logarithm.log1p, 30),
    np.logaddexp: _Code(logarithm.logaddexp, 64),
    np.sin: _Code(trigonometry.sin, 64),
    np.cos: _Code(trigonometry.cos, 64),
    np.tan: _Code(trigonometry.tan, 76),
    np.arcsin: _Code(angles.asin, 24),
    np.arccos: _Code(angles.acos, 24),
    np.arctan: _Code(angles.atan, 40),
    np.arctan2: _Code(angles.atan2, 40),
    np.sinh: _Code(hyperbolic.sinh, 40),
    np.cosh: _Code(hyperbolic.cosh, 40),
    np.tanh: _Code(hyperbolic.tanh, 30),
    np.arcsinh: _Code(hyperbolic.asinh, 50),
    np.arccosh: _Code(hyperbolic.acosh, 50),
    np.arctanh: _Code(hyperbolic.atanh, 40),
    np.hypot: _Code(hyperbolic.hypot, 24),
    _DECAY: _Code(exponential.decay, 12),
    _QUICK: _Code(lambda x, rate, low, high: exponential.decay(x.at_least(low), rate, high), 13),
    RESULTS: _Code(lambda *values: values, 0),
}


def lowered(
    recording: Recording, distances: Sequence[bool], dtype: np.dtype, quick: bool = False
) -> Recording:
    """The graph to emit, given which inputs are never negative; or `Unrecordable`.

    An exponential whose argument cannot be positive becomes the cheaper `decay`. With `quick` any
    other does too, and so gives 0 for what is subnormal and infinity for the last half binade.
    """
    limits = np.finfo(dtype)
    huge, bias = float(limits.max), limits.maxexp - 1
    graph, constants = recording.graph, list(recording.constants)
    if outside := recording.number_beyond(dtype):
        raise Unrecordable(f"uses the number {outside:.3g}, beyond the range of {dtype}")
    nodes: list[Node] = []
    places: list[int] = []
    nonnegative: list[bool] = []

    def add(node: Node) -> int:
        nodes.append(node)
        return len(nodes) - 1

    def constant(value: float) -> int:
        constants.append(value)
        return add(Node(CONSTANT, (len(constants) - 1,)))

    def as_power(place: int) -> tuple[int, float]:
        """The node whose multiple this one is, and the factor that makes its exponential 2ˣ."""
        operation, arguments, _ = graph[place]
        if operation is np.multiply and (factor := graph[arguments[1]]).operation is CONSTANT:
            return arguments[0], constants[factor.arguments[0]] * math.log2(math.e)
        return place, math.log2(math.e)

    for node in graph:
        operation, arguments, is_mask = node
        if operation in (INPUT, CONSTANT):
            number = arguments[0]
            nonnegative.append(distances[number] if operation is INPUT else constants[number] >= 0)
            places.append(add(node))
            continue
        if isinstance(operation, Fold):
            nonnegative.append(nonnegative[arguments[0]])
            places.append(add(Node(operation, (places[arguments[0]],))))
            continue
        if operation not in _OPERATIONS:
            raise Unrecordable(f"uses {operation.__name__}")
        nonnegative.append(
            is_mask or is_nonnegative(operation, [nonnegative[a] for a in arguments])
        )
        source, rate = as_power(arguments[0]) if operation is np.exp else (0, math.nan)
        is_moderate = 1e6 * bias / huge < abs(rate) < huge
        if is_moderate and rate < 0 and nonnegative[source]:
            places.append(add(Node(_DECAY, (places[source], *map(constant, (rate, -bias / rate))))))
        elif is_moderate and quick:
            numbers = rate, *sorted((-bias / rate, (bias + 1) / rate))
            places.append(add(Node(_QUICK, (places[source], *map(constant, numbers)))))
        else:
            places.append(add(Node(operation, tuple(places[a] for a in arguments), is_mask)))
    return pruned(nodes, constants, places[-1])


def numbers_on_inputs(graph: Graph) -> Iterator[tuple[int, int, int]]:
    """Each constant that could take over a factor of an input: its number, the input's, a power."""
    for operation, places, _ in graph:
        if operation in (np.multiply, _DECAY) and (first := graph[places[0]]).operation is INPUT:
            for place, power in zip(places[1:], (1, -1), strict=False):
                if graph[place].operation is CONSTANT:
                    yield graph[place].arguments[0], first.arguments[0], power


def instructions(graph: Graph) -> int:
    steps = (node.operation for node in graph if node.operation is not CONSTANT)
    return sum(_OPERATIONS[step].instructions if step in _OPERATIONS else 1 for step in steps)


def emit(
    graph: Graph, inputs: Sequence[Value], constants: Sequence[Value], caps: Sequence[Any] = ()
) -> Value:
    """The graph's value on vectors. An input with a cap counts as at most that."""
    return emit_each(graph, inputs, constants, caps).wide(_widest(inputs).type.lanes)


def _widest(inputs: Sequence[Any]) -> Value:
    return max((i for i in inputs if isinstance(i, Value)), key=lambda value: value.type.lanes)


def emit_each(
    graph: Graph, inputs: Sequence[Any], constants: Sequence[Value], caps: Sequence[Any] = ()
) -> Any:
    """A graph's `RESULTS`. An input may be a `Run`, and so is all that follows, until a fold."""
    widest, values = _widest(inputs), list[Any]()

    def applied(operation: Any, places: tuple[int, ...], index: Any = None) -> Value:
        arguments = [entry_of(values[place], index).wide(widest.type.lanes) for place in places]
        if operation is _DECAY and (source := graph[places[0]]).operation is INPUT:
            # It has a lower cap of its own.
            arguments[0] = entry_of(inputs[source.arguments[0]], index).wide(widest.type.lanes)
        elif operation is np.power and graph[places[1]].operation is CONSTANT:
            arguments[1] = values[places[1]]
        return _OPERATIONS[operation].emit(*arguments)

    for operation, places, _ in graph:
        if operation is CONSTANT:
            values.append(constants[places[0]])
        elif operation is INPUT:
            cap = caps[places[0]] if places[0] < len(caps) else None
            values.append(inputs[places[0]] if cap is None else inputs[places[0]].at_most(cap))
        elif isinstance(operation, Fold):
            values.append(folded(operation, values[places[0]], widest))
        elif not any(isinstance(values[place], Run) for place in places):
            values.append(applied(operation, places))
        elif operation is RESULTS:
            values.append([values[place] for place in places])
        else:
            values.append(Run(functools.partial(applied, operation, places)))
    return values[-1]
