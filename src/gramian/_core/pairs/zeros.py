"""What vanishes in a program where points coincide, and the limits of its steps there."""

import functools
from typing import Any, NamedTuple

import numpy as np

from gramian._arrays.libraries import FLOAT64
from gramian._core.expression import CONSTANT, INPUT, Fold, Graph, Node, Symbol
from gramian._core.limits import beside_zero, is_zero, pick
from gramian._core.pairs.program import SUMS, Piece, Program, Read, Source, Trace, X

_KEEPS_ZERO = np.where, np.divide, np.sqrt, np.power, np.sin
_CLOSE = 1e-5  # a limit and the number that was written for it, after rounding
_LEAST_STEP = 2.0**-50


class _Zero(NamedTuple):
    """A node that is r ** `power` on one side of 0, and `sign` times that on the other."""

    place: int
    power: int
    sign: int
    is_even: bool  # whether what vanishes with it ignores that sign
    flips: tuple[tuple[int, bool], ...] = ()  # masks that compare its points, and their values at 0


@functools.lru_cache(maxsize=128)
@np.errstate(all="ignore")
def filled_in(program: Program) -> Program:
    """A limit that `where`, or a product with a mask, fills in at 0 is its Taylor series there."""
    trace, zeros = Trace(FLOAT64), chosen_at(program)
    values = program.values(trace.read, trace.call)
    for place, node in program.steps:
        values[place] = trace.call(node, [values[a] for a in node.arguments])
        for zero in zeros[place]:
            values[place] = _continued(values, place, zero)
    return trace.like(program, values)


@np.errstate(all="ignore")
def chosen_at(program: Program) -> dict[int, list[_Zero]]:
    """For each step, the zeros at which it may fill in a limit."""
    graph, zeros, found = program.graph, _zeros(program), {}
    compared = _compared(program, zeros)
    for place, (operation, arguments, _) in program.steps:
        choices = [place] if operation is np.where else []
        if operation is np.multiply:
            choices = [factor for factor in arguments if _is_mask_as_number(graph, factor)]
        masks = (graph[choice].arguments[0] for choice in choices)
        found[place] = [zero for mask in masks for zero in compared.get(mask, zeros[mask])]
    return found


def _compared(program: Program, zeros: list[list[_Zero]]) -> dict[int, list[_Zero]]:
    """For masks such as `all(x == y)`, the difference or the distance of the same columns.

    They are told by trial: the least step from coinciding points, either way, flips them.
    """
    columns = program.values(lambda read: set() if read.is_level else {read}, _joined)
    kinds, call, found = list(zip(columns, program.lengths, strict=False)), Trace(FLOAT64).call, {}

    def probed(step: float) -> list[Any]:
        return program.values(lambda r: np.float64(0.75 + step * (r.source == X)), call)

    met, right, left = map(probed, (0, _LEAST_STEP, -_LEAST_STEP))
    flipped = [p for p, node in program.steps if node.is_mask and met[p] != right[p] == left[p]]
    gaps = [z for own in zeros for z in own if met[z.place] == 0 and 0 < abs(right[z.place]) < 0.5]
    for mask in flipped:
        own = [zero for zero in gaps if kinds[zero.place] == kinds[mask]]
        if own and not {zero.place for zero in own} & {zero.place for zero in zeros[mask]}:
            flips = tuple((p, bool(met[p])) for p in flipped if kinds[p] == kinds[mask])
            found[mask] = [own[0]._replace(flips=flips)]
    return found


def _joined(_: Node, parts: list[Any]) -> set[Read]:
    return set().union(*(part for part in parts if isinstance(part, set)))


def with_plain_roots(program: Program) -> Program:
    """A parameter may hide a root or a square: as an exponent, or as a factor under `abs`."""
    graph, trace, zeros = program.graph, Trace(FLOAT64), _zeros(program)
    values, is_flat = program.values(trace.read, trace.call), flat_at_zero(program)
    rates = rates_of(program, trace, values)
    for place, node in program.steps:
        first, last = node.arguments[0], node.arguments[-1]
        values[place] = trace.call(node, [values[a] for a in node.arguments])
        if node.operation is np.absolute and is_flat[first]:
            away = np.where(values[first] == 0, rates[first], values[first])
            values[place] = values[first] * np.sign(away)
        if node.operation is np.power and graph[last].operation is not CONSTANT:
            for zero in (zero._replace(sign=1) for zero in zeros[first] if zero.is_even):
                values[place] = _continued(values, place, zero, is_power=True)
    return trace.like(program, values)


def _continued(values: list[Any], place: int, zero: _Zero, is_power: bool = False) -> Symbol:
    """The value as it is, unless it equals its limit from each side."""
    value, variable = values[place], values[zero.place]
    flips = [(values[mask].index, at_zero) for mask, at_zero in zero.flips]
    written, right, left = (
        beside_zero(value, variable, zero.power, sign, flips) for sign in (0, 1, zero.sign)
    )
    if not (written and right and left):
        return value
    means = ((a + b) / 2 for a, b in zip(right, left, strict=True))
    level, linear, bend = right if zero.sign > 0 else means
    terms = [(linear, np.sqrt(variable)), (bend, variable)]
    if zero.power == 1:
        odd = 0 if zero.sign > 0 else right[1] - linear
        terms = [(linear, abs(variable)), (odd, variable), (bend, np.square(variable))]
    rise = (pick(np.isfinite(factor), factor) * t for factor, t in terms if not is_zero(factor))
    # A choice may equal the limit by chance, and then only what was written has its derivatives.
    follows = is_power or _is_tied(variable, level, written[0])
    series = sum(rise, pick(level == written[0], level, written[0]) if follows else written[0])
    # Without `abs`, which would count among the roots.
    size, *gaps = (t * np.sign(t) for t in (level, right[0] - written[0], left[0] - written[0]))
    if is_zero(is_limit := gaps[0] + gaps[1] <= _CLOSE * size):
        return value
    return np.where(variable == 0, pick(is_limit, series, value), value)


def _is_tied(variable: Any, *others: Any) -> bool:
    """Whether they may move with it, as exp(x) and exp(y) do with x − y."""
    programs = (variable.tape.program(map(Piece, each)) for each in ([variable], others))
    own, theirs = ({read for read in each.reads if not read.is_level} for each in programs)
    return bool(theirs if any(read.source == SUMS for read in own) else own & theirs)


def _zeros(program: Program) -> list[list[_Zero]]:
    """For each node, what makes it vanish. A mask flips there, and a `where` follows its mask."""
    zeros, is_flat = list[list[_Zero]](), flat_at_zero(program)
    for place, (operation, arguments, is_mask) in enumerate(program.graph[:-1]):
        given = [] if operation in (INPUT, CONSTANT) else [program.graph[a] for a in arguments]
        own = [*zeros[arguments[0]], *zeros[arguments[-1]]] if given else []
        if operation is INPUT and program.reads[arguments[0]].is_level:
            own = []
        elif operation in (INPUT, np.add, np.subtract, np.hypot) or isinstance(operation, Fold):
            is_even = is_flat[place] or operation is np.hypot
            own = [_Zero(place, 1 + is_flat[place], 1 if is_even else -1, is_even)]
        elif operation in (np.absolute, np.square):
            own = [zero._replace(is_even=True) for zero in own]
        elif is_mask and any(_is_nought(node, program) for node in given):
            own = [zero for zero in own if zero.is_even or operation in (np.equal, np.not_equal)]
        elif operation in _KEEPS_ZERO:
            own = zeros[arguments[0]]
        elif not (operation is np.multiply or (is_mask and given[0].is_mask)):
            own = []
        zeros.append(list(dict.fromkeys(own)))
    return zeros


def _is_mask_as_number(graph: Graph, place: int) -> bool:
    operation, arguments, _ = graph[place]
    return operation is np.where and all(graph[a].operation is CONSTANT for a in arguments[1:])


def _is_nought(node: Node, program: Program) -> bool:
    return node.operation is CONSTANT and program.constants[node.arguments[0]] == 0


def rates_of(program: Program, trace: Trace, values: list[Any]) -> list[Any]:
    """Each node, if the differences that are 0 were as they are once x has moved away."""

    def read(read: Read) -> Any:
        value, source = trace.read(read), read.source
        side = source.side if isinstance(source, Source) else source
        return value + np.maximum(value, -value) / 2 + 1 if side in (X, SUMS) else value

    rates, away = list(values), program.values(read, trace.call)
    for place, node in enumerate(program.graph[:-1]):
        if not node.is_leaf:
            rates[place] = trace.call(node, [rates[argument] for argument in node.arguments])
        is_sum = node.operation is INPUT and program.reads[node.arguments[0]].source == SUMS
        if is_sum or node.operation in (np.add, np.subtract):
            rates[place] = np.where(rates[place] == 0, away[place], rates[place])
    return rates


def flat_at_zero(program: Program) -> list[bool]:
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
