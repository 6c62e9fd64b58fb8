"""Programs that follow from another: with statistics taken out, its log, and one safe to derive."""

import functools
import math
from collections.abc import Container, Hashable
from typing import Any, NamedTuple

import numpy as np

from gramian._arrays.libraries import FLOAT64
from gramian._core.expression import CONSTANT, INPUT, Fold, Node
from gramian._core.functions import FUNCTIONS, is_nonnegative
from gramian._core.pairs.binding import Sum
from gramian._core.pairs.program import COUNTED, ONLY, SUMS, Piece, Program, Read, Trace, X, Y
from gramian._core.statistics import Dot, Manhattan, SquaredDistance, Statistic

_remembered = functools.lru_cache(maxsize=128)
_POWERS = {np.square: 2, np.absolute: 1}
_POLYNOMIAL = np.add, np.subtract, np.multiply, np.square


@_remembered
def with_sums(program: Program, widths: tuple[int, int]) -> tuple[Program, tuple[Sum, ...]]:
    """Long distances and dot products become statistics, for which engines have faster ways."""
    trace, lengths, sums = Trace(FLOAT64), program.lengths, dict[Sum, int]()
    graph, values = program.graph, program.values(trace.read, trace.call)

    def factored(place: int) -> tuple[int, Any]:
        """A run as another one times a number."""
        operation, arguments, _ = graph[place]
        if operation not in (np.multiply, np.divide):
            return place, None
        swaps = operation is np.multiply and lengths[arguments[0]] == 1
        first, last = arguments[::-1] if swaps else arguments
        if lengths[last] > 1:
            return place, None
        run, factor = factored(first)
        return run, operation(1.0 if factor is None else factor, values[last])

    def read_of(kind: type[Statistic], node: Node, operation: Any) -> Any:
        if node.operation is not operation:
            return None
        sides = [graph[place] for place in node.arguments]
        reads = {program.reads[side.arguments[0]] for side in sides if side.operation is INPUT}
        columns = next(iter(reads)).places if reads else ()
        if reads != {Read(X, columns), Read(Y, columns)} or len(set(columns)) < len(columns):
            return None
        is_whole = columns == range(widths[0]) == range(widths[1])
        number = sums.setdefault(Sum(kind, None if is_whole else columns), len(sums))
        return trace.read(Read(SUMS, range(number, number + 1)))

    def summed(place: int) -> Any:
        run, factor = factored(place)
        if (power := _POWERS.get(graph[run].operation)) is None:
            total = read_of(Dot, graph[run], np.multiply)
        else:
            gap, scale = factored(graph[run].arguments[0])
            total = read_of(SquaredDistance if power == 2 else Manhattan, graph[gap], np.subtract)
            if total is not None and scale is not None:
                total = total * graph[run].operation(scale)
        return total if total is None or factor is None else total * factor

    for place, node in enumerate(graph[:-1]):
        if node.operation not in (INPUT, CONSTANT):
            is_sum = isinstance(node.operation, Fold) and node.operation.merge is np.add
            total = summed(*node.arguments) if is_sum else None
            arguments = [values[argument] for argument in node.arguments]
            values[place] = trace.call(node, arguments) if total is None else total
    return trace.like(program, values), tuple(sums)


def nonnegative(program: Program, sources: Container[Hashable]) -> bool:
    """Whether its number is never negative, if these sources or these reads are not."""

    def apply(node: Node, signs: list[Any]) -> bool:
        signs = [sign if isinstance(sign, bool) else bool(sign >= 0) for sign in signs]
        if isinstance(node.operation, Fold):
            return signs[0]
        return node.is_mask or is_nonnegative(node.operation, signs)

    sign = program.values(lambda r: r.source in sources or r in sources, apply)[program.results[0]]
    return sign if isinstance(sign, bool) else bool(sign >= 0)


class _Scaled(NamedTuple):
    """`rest` × exp(`log`), which holds a value of any sign and size."""

    value: Any
    rest: Any = 1.0
    log: Any = None

    @classmethod
    def of(cls, value: Any) -> "_Scaled":
        return value if isinstance(value, cls) else cls(value, value)

    @property
    def size(self) -> Any:
        return _plus(np.log(abs(self.rest)), self.log)

    def below(self, peak: Any) -> Any:
        return np.sign(self.rest) * np.exp(self.size - peak)


def _plus(a: Any, b: Any) -> Any:
    return a if b is None else b if isinstance(a, float) and a == 0 else a + b


@_remembered
@np.errstate(all="ignore")
def logarithm(program: Program) -> Program:
    """It is right where the value underflows, and NaN where that is negative."""
    trace = Trace(FLOAT64)

    def where(*arguments: Any) -> Any:
        return trace.call(Node(np.where, ()), list(arguments))

    def apply(node: Node, given: list[Any]) -> _Scaled:
        operation, parts = node.operation, list(map(_Scaled.of, given))
        values, rests = [part.value for part in parts], [part.rest for part in parts]
        value, function = trace.call(node, values), FUNCTIONS.get(operation)
        if function and function.log:
            return _Scaled(value, 1.0, function.log(*values))
        if operation is np.power:
            sign = where(rests[0] < 0, np.power(-1.0, values[1]), 1.0)
            return _Scaled(value, sign, where(values[1] == 0, 0.0, values[1] * parts[0].size))
        if all(part.log is None for part in parts):
            return _Scaled.of(value)
        if function and function.powers:
            pairs = zip(function.powers, parts, strict=True)
            logs = [
                p.log if power == 1 else power * p.log for power, p in pairs if p.log is not None
            ]
            return _Scaled(value, operation(*rests), functools.reduce(_plus, logs))
        if operation is np.where:
            logs = [0.0 if part.log is None else part.log for part in parts[1:]]
            return _Scaled(value, where(values[0], *rests[1:]), where(values[0], *logs))
        if isinstance(operation, Fold):
            peak = trace.fold(operation._replace(merge=np.maximum), parts[0].size)
        elif operation in (np.add, np.subtract, np.maximum):
            peak = np.maximum(parts[0].size, parts[1].size)
        else:
            return _Scaled.of(value)
        peak = where(peak == -math.inf, 0.0, peak)
        return _Scaled(value, trace.call(node, [part.below(peak) for part in parts]), peak)

    result = _Scaled.of(program.values(trace.read, apply)[program.results[0]])
    return trace.program([Piece(_plus(np.log(result.rest), result.log))])


@_remembered
def derivable(program: Program, masked: bool = False) -> Program:
    """The same values, in a form on which the chain rule never meets 0 × ∞.

    What a `where` does not choose gets no derivative, nor does a pair that is `masked` out by
    `COUNTED`. A distance has a slope of 0 where it is 0.
    """
    trace = Trace(FLOAT64)

    def apply(node: Node, arguments: list[Any]) -> Any:
        value, first = trace.call(node, arguments), arguments[0]
        if node.operation is np.absolute:
            return first * np.sign(first)
        if node.operation is np.log:  # such a pair has no share in a sum of exponentials
            return np.where(first == 0, -math.inf, value)
        if node.operation is np.sqrt and is_flat[node.arguments[0]]:
            return np.where(first == 0, 0.0, value)
        if node.operation is np.power and is_flat[node.arguments[0]]:
            return np.where((first == 0) & (arguments[1] != 1), 0.0 ** arguments[1], value)
        return value

    is_flat = _flat_at_zero(program)
    with np.errstate(all="ignore"):
        values = program.values(trace.read, apply)
    if masked:
        counted = trace.read(Read(COUNTED, ONLY)) != 0
        for place in set(program.results):
            values[place] = np.where(counted, values[place], 1.0)
    return _fenced(trace.like(program, values))


def _flat_at_zero(program: Program) -> list[bool]:
    """For each node, whether it is a sum of multiples of squares."""
    flat: list[bool] = []
    for operation, arguments, _ in program.graph:
        if operation in (INPUT, CONSTANT):
            flat.append(operation is INPUT and program.reads[arguments[0]].source == SUMS)
        elif operation is np.multiply or operation is np.divide:
            flat.append(flat[arguments[0]] or (operation is np.multiply and flat[arguments[1]]))
        elif operation is np.add or isinstance(operation, Fold):
            flat.append(all(flat[place] for place in arguments))
        else:
            flat.append(operation in _POWERS)
    return flat


def _fenced(program: Program) -> Program:
    """Where a step is not needed, what enters it is replaced by 1, and so takes no derivative."""
    trace, graph, lengths = Trace(FLOAT64), program.graph, program.lengths
    plain, finite = program.values(trace.read, trace.call), _always_finite(program)
    # For each node that a derivative reaches, the mask of where it does; None for everywhere.
    needed: dict[int, Any] = dict.fromkeys(program.results)
    for place in reversed(range(len(graph) - 1)):
        operation, arguments, is_mask = graph[place]
        if place not in needed or is_mask or finite[place]:
            continue
        masks = [needed[place]] * len(arguments)
        if operation is np.where:
            chosen, own = plain[arguments[0]], needed[place]
            masks = [m if own is None else m & own for m in (chosen, chosen, ~chosen)]
        for argument, mask in zip(arguments, masks, strict=True):
            known = needed.get(argument, mask)
            if mask is None or known is None or trace.length(mask) > lengths[argument]:
                needed[argument] = None
            else:
                needed[argument] = mask if known.index == mask.index else known | mask
    values = list(plain)
    for place, node in enumerate(graph[:-1]):
        if place not in needed or node.is_mask or finite[place]:
            continue
        mask, arguments = needed[place], [values[argument] for argument in node.arguments]
        for number, argument in enumerate(node.arguments * (mask is not None)):
            own = None if finite[argument] else needed[argument]
            is_fenced = own is not None and own.index == mask.index
            if not (is_fenced or graph[argument].is_mask or graph[argument].operation is CONSTANT):
                arguments[number] = np.where(mask, values[argument], 1.0)
        values[place] = trace.call(node, arguments)
    return trace.like(program, values)


def _always_finite(program: Program) -> list[bool]:
    """For each node, whether it is a polynomial in the points."""
    finite: list[bool] = []
    level: list[bool] = []  # the same for every pair
    for operation, arguments, _ in program.graph:
        if operation in (INPUT, CONSTANT):
            source = program.reads[arguments[0]].source if operation is INPUT else None
            level.append(source not in (X, Y, SUMS, COUNTED))
            finite.append(True)
            continue
        level.append(all(level[place] for place in arguments))
        is_polynomial = operation in _POLYNOMIAL or isinstance(operation, Fold)
        is_polynomial = is_polynomial or (operation is np.divide and level[arguments[1]])
        finite.append(is_polynomial and all(finite[place] for place in arguments))
    return finite
