"""The form of a program that every engine differentiates, and the chain rule for one step."""

import functools
from typing import Any

import numpy as np

from gramian._arrays.libraries import FLOAT64
from gramian._core.derivative import times
from gramian._core.expression import CONSTANT, INPUT, Fold, Node, Unrecordable
from gramian._core.functions import FUNCTIONS, ONE
from gramian._core.pairs.program import COUNTED, ONLY, SUMS, Piece, Program, Read, Trace

_POLYNOMIAL = np.add, np.subtract, np.multiply, np.square
_ROOT = Read("root", ONLY)
_MOST_CURVED_STEPS = 20_000  # a program's steps times its roots


@functools.lru_cache(maxsize=128)
@np.errstate(all="ignore")
def derivable(program: Program, masked: bool = False, once: bool = False) -> Program:
    """The same values, in a form on which the chain rule never meets 0 × ∞.

    What a `where` does not choose gets no derivative, nor does a pair that is `masked` out by
    `COUNTED`. A distance is level where it is 0. Unless the program is derived only `once`, it
    gets its curvature back there.
    """
    program = program if once else _with_curvature(program)
    trace, is_flat = Trace(FLOAT64), _flat_at_zero(program)

    def apply(node: Node, arguments: list[Any]) -> Any:
        value, first = trace.call(node, arguments), arguments[0]
        if node.operation is np.absolute:
            return first * np.sign(first)
        if node.operation is np.sqrt and is_flat[node.arguments[0]]:
            return np.where(first == 0, 0.0, value)
        if node.operation is np.power and is_flat[node.arguments[0]]:
            return np.where((first == 0) & (arguments[1] != 1), 0.0 ** arguments[1], value)
        return value

    values = program.values(trace.read, apply)
    if masked:
        counted = trace.read(Read(COUNTED, ONLY)) != 0
        for place in set(program.results):
            values[place] = np.where(counted, values[place], 1.0)
    return _fenced(trace.like(program, values))


def through(
    trace: Trace, node: Node, number: int, slope: Any, result: Any, given: list[Any]
) -> Any:
    """`slope` times the derivative of a node in its argument of that number; None for 0."""
    if isinstance(fold := node.operation, Fold):
        if fold.merge is np.add:
            return slope
        largest = np.where(given[0] == result, 1.0, 0.0)
        return largest * (slope / trace.fold(fold._replace(merge=np.add), largest))
    if node.operation not in FUNCTIONS:
        raise Unrecordable(f"uses {node.operation.__name__}")
    function = FUNCTIONS[node.operation]
    if function.chooses:
        branches = (slope, 0.0) if number == len(given) - 2 else (0.0, slope)
        return trace.call(Node(np.where, ()), [function.chooses(*given), *branches])
    if node.operation is np.divide:  # both slopes share one division
        return -(slope / given[1] * result) if number else slope / given[1]
    return times(slope, function.partials[number](result, *given)) if function.partials else None


def _with_curvature(program: Program) -> Program:
    """f(r) is f(0) + f″(0) r²/2 beside r = 0, if it is smooth; and r² has no root to go through."""
    graph, lengths, is_flat = program.graph, program.lengths, _flat_at_zero(program)
    roots = [
        place
        for place, (operation, arguments, _) in enumerate(graph)
        if operation is np.absolute or (operation is np.sqrt and is_flat[arguments[0]])
        if lengths[place] == 1
    ]
    if not 0 < len(roots) * len(graph) <= _MOST_CURVED_STEPS:
        return program
    trace = Trace(FLOAT64)
    values = program.values(trace.read, trace.call)
    results = [values[place] for place in program.results]
    for place in roots:
        cut = *graph[:place], Node(INPUT, (len(program.reads),)), *graph[place + 1 :]
        second = _by_root(_by_root(program._replace(graph=cut, reads=(*program.reads, _ROOT))))
        bends = second.values(lambda r: np.float64(0) if r == _ROOT else trace.read(r), trace.call)
        operation, (argument,), _ = graph[place]
        square = values[argument] if operation is np.sqrt else np.square(values[argument])
        for number, bend in enumerate(bends[result] for result in second.results):
            if not isinstance(bend, float) or bend != 0:
                applies = (square == 0) & np.isfinite(bend)
                results[number] = results[number] + np.where(applies, 0.5 * bend * square, 0.0)
    return trace.program(map(Piece, results, program.pieces), program.is_vector)


def _by_root(program: Program) -> Program:
    """The derivative of each result in `_ROOT`, pushed from the first node to the last."""
    trace, slopes = Trace(FLOAT64), dict[int, Any]()
    values = program.values(trace.read, trace.call)
    for place, node in enumerate(program.graph[:-1]):
        if node.operation is INPUT and program.reads[node.arguments[0]] == _ROOT:
            slopes[place] = ONE
        if node.operation in (INPUT, CONSTANT) or node.is_mask:
            continue
        given = [values[argument] for argument in node.arguments]
        moving = ((n, slopes[a]) for n, a in enumerate(node.arguments) if a in slopes)
        parts = (through(trace, node, *each, values[place], given) for each in moving)
        if terms := [part for part in parts if part is not None]:
            slopes[place] = functools.reduce(np.add, terms)
            if isinstance(node.operation, Fold):
                slopes[place] = trace.fold(node.operation._replace(merge=np.add), slopes[place])
    return trace.like(program, [slopes.get(place, 0.0) for place in range(len(values))])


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
            flat.append(operation in (np.square, np.absolute))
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
            level.append(operation is CONSTANT or program.reads[arguments[0]].is_level)
            finite.append(True)
            continue
        level.append(all(level[place] for place in arguments))
        is_polynomial = operation in _POLYNOMIAL or isinstance(operation, Fold)
        is_polynomial = is_polynomial or (operation is np.divide and level[arguments[1]])
        finite.append(is_polynomial and all(finite[place] for place in arguments))
    return finite
