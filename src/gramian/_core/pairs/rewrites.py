"""Programs that follow from another: one with its statistics taken out, and its log."""

import functools
from typing import Any

import numpy as np

from gramian._arrays.libraries import FLOAT64
from gramian._core import logarithm
from gramian._core.expression import INPUT, Fold, Node, Symbol
from gramian._core.logarithm import DISTANCE, PARAMETER
from gramian._core.pairs.binding import Sum
from gramian._core.pairs.program import SUMS, Piece, Program, Read, Trace, X, Y
from gramian._core.pairs.zeros import chosen_at
from gramian._core.statistics import Dot, Manhattan, SquaredDistance, Statistic

_remembered: Any = functools.lru_cache(maxsize=128)
_POWERS = {np.square: 2, np.absolute: 1}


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

    for place, node in program.steps:
        is_sum = isinstance(node.operation, Fold) and node.operation.merge is np.add
        total = summed(*node.arguments) if is_sum and place not in _kept(program) else None
        arguments = [values[argument] for argument in node.arguments]
        values[place] = trace.call(node, arguments) if total is None else total
    rest = trace.like(program, values)
    return (program, ()) if _parts_kinks(rest, {s.kind for s in sums}) else (rest, tuple(sums))


@_remembered
def _kept(program: Program) -> set[int]:
    """Sums at whose 0 a limit may be filled in that a statistic would hide."""
    zeros = (zero for own in chosen_at(program).values() for zero in own)
    return {zero.place for zero in zeros if zero.flips or zero.sign < 0}


def _parts_kinks(rest: Program, kinds: set[type[Statistic]]) -> bool:
    """Whether a statistic's kink may cancel one in a loop. Curvature must then see into both."""
    looped = {node.operation for node, n in zip(rest.graph, rest.lengths, strict=True) if n > 1}
    if Manhattan in kinds and np.absolute in looped:
        return True
    roots = sum(node.operation is np.sqrt for node in rest.graph)
    return SquaredDistance in kinds and np.square in looped and roots > 1


@_remembered
def split(program: Program, sums: tuple[Sum, ...], dtype: np.dtype) -> Program:
    """Three results: its number, the log of that one's size, and its sign if it needs one."""
    trace = Trace(dtype)
    value = Symbol(trace, trace.number(program.values(trace.read, trace.call)[program.results[0]]))
    known = [
        (trace.read(read), DISTANCE if read.source == SUMS else PARAMETER)
        for read in program.reads
        if read.source not in (X, Y)
        and (read.source != SUMS or sums[read.places[0]].kind.is_distance)
    ]
    sign, log = logarithm.split(value, known)
    return trace.program(map(Piece, (value, log) if sign is None else (value, log, sign)))
