"""The form of a program that every engine differentiates, and the chain rule for one step."""

import functools
from typing import Any

import numpy as np

from gramian._arrays.libraries import FLOAT64
from gramian._core.derivative import times
from gramian._core.expression import CONSTANT, INPUT, Fold, Node, Unrecordable
from gramian._core.functions import FUNCTIONS, ONE
from gramian._core.limits import pick
from gramian._core.pairs.program import COUNTED, ONLY, Piece, Program, Read, Trace
from gramian._core.pairs.zeros import flat_at_zero, rates_of, with_plain_roots

_POLYNOMIAL = np.add, np.subtract, np.multiply, np.square
_STEPS = Read("first step", ONLY), Read("second step", ONLY)


@functools.lru_cache(maxsize=128)
@np.errstate(all="ignore")
def derivable(program: Program, masked: bool = False, once: bool = False) -> Program:
    """The same values, in a form on which the chain rule never meets 0 × ∞.

    What a `where` does not choose gets no derivative, nor does a pair that is `masked` out by
    `COUNTED`. A distance is level where it is 0. Unless the program is derived only `once`, it
    gets its curvature back there.
    """
    program = program if once else _with_curvature(with_plain_roots(program))
    trace, is_flat = Trace(FLOAT64), flat_at_zero(program)

    def apply(node: Node, arguments: list[Any]) -> Any:
        value, first = trace.call(node, arguments), arguments[0]
        if node.operation is np.absolute:
            return first * np.sign(first)
        if node.operation is np.hypot:
            return np.where(value == 0, 0.0, value)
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
    """Beside roots r that are 0, a smooth f is f(0) + f″(r, r)/2, which must lose its roots too.

    Only roots of one distance have a mixed derivative, and they keep the ratios of their `rates`.
    So f″(r, r) is f″(rates, r²/rates).
    """
    graph, is_flat = program.graph, flat_at_zero(program)
    roots = [
        place
        for place, (operation, arguments, _) in enumerate(graph)
        if operation in (np.absolute, np.hypot) or (operation is np.sqrt and is_flat[arguments[0]])
    ]
    if not roots:
        return program
    trace, lengths = Trace(FLOAT64), program.lengths
    values = program.values(trace.read, trace.call)
    squares, rates = _squares(program, trace, values), rates_of(program, trace, values)
    is_alone = len(roots) == lengths[roots[0]] == 1  # then most of f″ folds into a number
    moved, (first, second) = list(values), map(trace.read, _STEPS)
    for place, node in enumerate(graph[:-1]):
        if place in roots and is_alone:
            moved[place] = first + second
        elif is_alone and graph[roots[0]] == Node(np.sqrt, (place,)):
            moved[place] = np.float64(0)
        elif place in roots:
            is_zero, rate = values[place] == 0, rates[place]
            rate = np.where((rate > 0) & np.isfinite(rate), rate, 1.0)
            own = trace.call(node, [np.where(is_zero, 1.0, moved[a]) for a in node.arguments])
            moved[place] = np.where(is_zero, first * rate + second * (squares[place] / rate), own)
        elif not node.is_leaf:
            arguments = values if node.is_mask and not is_alone else moved
            moved[place] = trace.call(node, [arguments[a] for a in node.arguments])
    bent = functools.reduce(_pushed, _STEPS, trace.like(program, moved))
    bends = bent.values(lambda r: np.float64(0) if r in _STEPS else trace.read(r), trace.call)
    zeros = (
        trace.fold(Fold(np.add, lengths[p]), np.where(values[p] == 0, 1.0, 0.0)) for p in roots
    )
    has_zero, half = sum(zeros) > 0, 0.5 * squares[roots[0]] if is_alone else 0.5
    results = [values[place] for place in program.results]
    for number, bend in enumerate(bends[place] for place in bent.results):
        if not isinstance(bend, float) or bend != 0:
            results[number] = results[number] + np.where(
                has_zero, pick(np.isfinite(bend), bend) * half, 0
            )
    return trace.program(map(Piece, results, program.pieces), program.is_vector)


def _squares(program: Program, trace: Trace, values: list[Any]) -> list[Any]:
    """The square of each node, with the roots that squaring undoes left out."""
    plain, squares = list(values), [np.square(value * 1.0) for value in values]
    for place, node in program.steps:
        operation = node.operation
        given, squared = ([each[a] for a in node.arguments] for each in (plain, squares))
        plain[place] = squared[0] if operation is np.square else trace.call(node, given)
        if operation in (np.absolute, np.hypot):
            squares[place] = functools.reduce(np.add, squared)
        elif operation in (np.multiply, np.divide):
            squares[place] = operation(*squared)
        elif operation is np.sqrt:
            squares[place] = given[0]
    return squares


def _pushed(program: Program, step: Read) -> Program:
    """The derivative of each result in that input, pushed from the first node to the last."""
    trace, slopes = Trace(FLOAT64), dict[int, Any]()
    values = program.values(trace.read, trace.call)
    for place, node in enumerate(program.graph[:-1]):
        if node.operation is INPUT and program.reads[node.arguments[0]] == step:
            slopes[place] = ONE
        if node.is_leaf or node.is_mask:
            continue
        given = [values[argument] for argument in node.arguments]
        moving = ((n, slopes[a]) for n, a in enumerate(node.arguments) if a in slopes)
        parts = (through(trace, node, *each, values[place], given) for each in moving)
        if terms := [part for part in parts if part is not None]:
            slopes[place] = functools.reduce(np.add, terms)
            if isinstance(node.operation, Fold):
                slopes[place] = trace.fold(node.operation._replace(merge=np.add), slopes[place])
    return trace.like(program, [slopes.get(place, 0.0) for place in range(len(values))])


def _fenced(program: Program) -> Program:
    """Where a step is not needed, what enters it is replaced by 1, and so takes no derivative."""
    trace, graph, lengths = Trace(FLOAT64), program.graph, program.lengths
    plain, (level, finite) = program.values(trace.read, trace.call), _level_and_finite(program)
    # For each node that a derivative reaches, the mask of where it does; None for everywhere.
    needed: dict[int, Any] = dict.fromkeys(program.results)
    for place in reversed(range(len(graph) - 1)):
        operation, arguments, is_mask = graph[place]
        if place not in needed or is_mask or finite[place]:
            continue
        masks = [needed[place]] * len(arguments)
        if operation is np.where:
            chosen, own = plain[arguments[0]], needed[place]
            if level[place] and graph[arguments[0]].operation is np.isfinite:
                own = None  # it fences itself, and so is worked out once and not for each pair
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
        mask, given = needed[place], [values[argument] for argument in node.arguments]
        for number, argument in enumerate(node.arguments * (mask is not None)):
            own = None if finite[argument] else needed[argument]
            is_fenced = own is not None and own.index == mask.index
            if not (is_fenced or graph[argument].is_mask or graph[argument].operation is CONSTANT):
                given[number] = np.where(mask, values[argument], 1.0)
        values[place] = trace.call(node, given)
    return trace.like(program, values)


def _level_and_finite(program: Program) -> tuple[list[bool], list[bool]]:
    """For each node, whether it is the same for every pair; and a polynomial in the points."""
    finite: list[bool] = []
    level: list[bool] = []
    for operation, arguments, _ in program.graph:
        if operation in (INPUT, CONSTANT):
            level.append(operation is CONSTANT or program.reads[arguments[0]].is_level)
            finite.append(True)
            continue
        level.append(all(level[place] for place in arguments))
        is_polynomial = operation in _POLYNOMIAL or isinstance(operation, Fold)
        is_polynomial = is_polynomial or (operation is np.divide and level[arguments[1]])
        finite.append(is_polynomial and all(finite[place] for place in arguments))
    return level, finite
