"""Emits an expression graph: a table from each operation to its instructions."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gramian._core.expression import (
    CONSTANT,
    INPUT,
    RESULTS,
    Graph,
    Node,
    Recording,
    Unrecordable,
    pruned,
)
from gramian._engines.host.compiled.ir import Value
from gramian._engines.host.compiled.maths import exponential, logarithm, trigonometry

_DECAY = "decay"

_OPERATIONS: dict[Any, Callable[..., Value]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.positive: lambda x: x,
    np.square: lambda x: x * x,
    np.reciprocal: lambda x: 1 / x,
    np.power: logarithm.power,
    np.absolute: abs,
    np.sqrt: lambda x: x.intrinsic("sqrt"),
    np.sign: lambda x: (x > 0).select(1, (x < 0).select(-1, abs(x))),
    np.minimum: lambda a, b: (b != b).select(b, a.at_most(b)),
    np.maximum: lambda a, b: (b != b).select(b, a.at_least(b)),
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.equal: operator.eq,
    np.not_equal: operator.ne,
    np.isfinite: lambda x: abs(x) < math.inf,
    np.isinf: lambda x: abs(x) == math.inf,
    np.isnan: lambda x: x != x,
    np.logical_and: operator.and_,
    np.logical_or: operator.or_,
    np.logical_xor: operator.xor,
    np.logical_not: operator.invert,
    np.where: Value.select,
    np.exp: exponential.exp,
    np.expm1: exponential.expm1,
    np.tanh: exponential.tanh,
    np.log: logarithm.log,
    np.log1p: logarithm.log1p,
    np.logaddexp: logarithm.logaddexp,
    np.sin: trigonometry.sin,
    np.cos: trigonometry.cos,
    _DECAY: exponential.decay,
    RESULTS: lambda *values: values,  # type: ignore[dict-item]
}
# Instructions, where there is more than one.
_COSTS: dict[Any, int] = {CONSTANT: 0, RESULTS: 0, _DECAY: 12, np.power: 40}
_COSTS |= dict.fromkeys([np.sqrt, np.divide, np.reciprocal], 6)
_COSTS |= dict.fromkeys([np.exp, np.expm1, np.tanh, np.log, np.log1p], 30)
_COSTS |= dict.fromkeys([np.logaddexp, np.sin, np.cos], 64)
_NEVER_NEGATIVE = {np.sqrt, np.absolute, np.square, np.exp}
_KEEP_THE_SIGN = {np.add, np.multiply, np.power, np.log1p, np.minimum, np.maximum}


def lowered(recording: Recording, distances: Sequence[bool], dtype: np.dtype) -> Recording:
    """The graph to emit, given which inputs are never negative; or `Unrecordable`.

    An exponential whose argument cannot be positive becomes the cheaper `decay`.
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

    def rate_of(node: Node) -> float:
        """If the node is a negative multiple of something nonnegative, the factor in base 2."""
        if node.operation is np.multiply and nonnegative[node.arguments[0]]:
            factor = graph[node.arguments[1]]
            if factor.operation is CONSTANT:
                return constants[factor.arguments[0]] * math.log2(math.e)
        return math.nan

    for node in graph:
        operation, arguments, is_mask = node
        if operation in (INPUT, CONSTANT):
            number = arguments[0]
            nonnegative.append(distances[number] if operation is INPUT else constants[number] >= 0)
            places.append(add(node))
            continue
        if operation not in _OPERATIONS:
            raise Unrecordable(f"uses {operation.__name__}")
        kept = operation in _KEEP_THE_SIGN and all(nonnegative[a] for a in arguments)
        kept = kept or (operation is np.where and all(nonnegative[a] for a in arguments[1:]))
        nonnegative.append(kept or operation in _NEVER_NEGATIVE)
        rate = rate_of(graph[arguments[0]]) if operation is np.exp else math.nan
        if 1e6 * bias / huge < -rate < huge:
            source = places[graph[arguments[0]].arguments[0]]
            places.append(add(Node(_DECAY, (source, constant(rate), constant(-bias / rate)))))
        else:
            places.append(add(Node(operation, tuple(places[a] for a in arguments), is_mask)))
    return pruned(nodes, constants, places[-1])


def instructions(graph: Graph) -> int:
    return sum(_COSTS.get(node.operation, 1) for node in graph)


def emit(
    graph: Graph,
    inputs: Sequence[Value],
    constants: Sequence[Value],
    caps: Sequence[Value | None] = (),
) -> Value:
    """The graph's value on vectors. An input with a cap counts as at most that."""
    return _last(graph, inputs, constants, caps).wide(max(value.type.lanes for value in inputs))


def emit_each(
    graph: Graph,
    inputs: Sequence[Value],
    constants: Sequence[Value],
    caps: Sequence[Value | None] = (),
) -> Sequence[Value]:
    """The same for a graph that ends in `RESULTS`."""
    return _last(graph, inputs, constants, caps)


def _last(
    graph: Graph, inputs: Sequence[Value], constants: Sequence[Value], caps: Sequence[Value | None]
) -> Any:
    lanes = max(value.type.lanes for value in inputs)
    values: list[Value] = []
    for operation, places, _ in graph:
        if operation is CONSTANT:
            values.append(constants[places[0]])
        elif operation is INPUT:
            cap = caps[places[0]] if caps else None
            values.append(inputs[places[0]] if cap is None else inputs[places[0]].at_most(cap))
        else:
            arguments = [values[place].wide(lanes) for place in places]
            if operation is _DECAY and (source := graph[places[0]]).operation is INPUT:
                arguments[0] = inputs[source.arguments[0]]  # it has a lower cap of its own
            elif operation is np.power and graph[places[1]].operation is CONSTANT:
                arguments[1] = values[places[1]]
            values.append(_OPERATIONS[operation](*arguments))
    return values[-1]
