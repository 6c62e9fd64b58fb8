"""Splits a view of pair formulas into what each point can work out alone, and the rest.

NumPy works out the first, in O(n + m). The loops read its results from *slots*.
"""

import collections
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gramian._core.expression import (
    CONSTANT,
    INPUT,
    RESULTS,
    Fold,
    Node,
    Recording,
    pruned,
    recording,
)
from gramian._core.functions import FUNCTIONS, is_nonnegative
from gramian._core.pairs.program import Program, Trace, X, Y, selected
from gramian._core.pairs.symbolic import Symbolic, lifted
from gramian._core.statistics import Coordinates, Pairs, Statistic

_TILES, _BOTH = "tiles", "both"
_HIGHEST_PRODUCT = 8


class Slot(NamedTuple):
    side: str
    start: int
    length: int


class Slots(NamedTuple):
    """A graph's inputs after those of its statistics."""

    statistic: int  # whose frame has them
    each: tuple[Slot, ...]
    pieces: tuple[int, ...]  # the lengths of a vector's results

    def width(self, side: str) -> int:
        return max(1, sum(slot.length for slot in self.each if slot.side == side))


class Hoisted(NamedTuple):
    recording: Recording
    nonnegative: list[bool]  # for each input
    slots: Slots
    sides: dict[str, Program]  # whose pieces fill the slots
    looped: int  # steps in loops, each as often as it runs


class _ForLoops(Trace):
    def call(self, node: Node, arguments: list[Any]) -> Any:
        """A small whole or half power becomes products, which its neighbours may share."""
        base, exponent = arguments[0], arguments[-1]
        is_known = node.operation is np.power and isinstance(exponent, float)
        if not (is_known and 0 < abs(exponent) <= _HIGHEST_PRODUCT and (2 * exponent) % 1 == 0):
            return super().call(node, arguments)
        power: Any = np.sqrt(base) if exponent % 1 else None
        for _ in range(math.floor(abs(exponent))):
            power = base if power is None else power * base
        return power if exponent > 0 else 1 / power


def hoisted(
    view: Callable[[list[Any]], Any], statistics: Sequence[Statistic], width: int, dtype: np.dtype
) -> Hoisted:
    """`view` takes a tile of each statistic. No side has more than `width` columns."""
    program = _traced(view, statistics, width, _ForLoops(dtype, folds=True))
    if any(map(_is_step, program.graph)):  # where the last digit of a folded number would matter
        program = _traced(view, statistics, width, _ForLoops(dtype))
    else:
        program = _with_shared_divisions(program, Trace(dtype, folds=True))
    graph, lengths = program.graph, program.lengths
    sides, nonnegative = _facts(program, statistics)
    nodes, needed, alone = list(graph), set(program.results), list[int]()
    for place in reversed(range(len(graph) - 1)):
        if place in needed and sides[place] in (X, Y) and not graph[place].is_mask:
            alone.insert(0, place)
        elif place in needed and graph[place].operation is INPUT:
            nodes[place] = Node(INPUT, (program.reads[graph[place].arguments[0]].places[0],))
        elif place in needed and graph[place].operation is not CONSTANT:
            needed.update(graph[place].arguments)
    slots, filled = list[Slot](), {X: 0, Y: 0}
    for place in alone:
        nodes[place] = Node(INPUT, (len(statistics) + len(slots),))
        slots.append(Slot(sides[place], filled[sides[place]], lengths[place]))
        filled[sides[place]] += lengths[place]
    number = next(n for n, statistic in enumerate(statistics) if type(statistic) is Coordinates)
    return Hoisted(
        pruned(
            nodes, program.constants, len(graph) - 1 if program.is_vector else program.results[0]
        ),
        [statistic.is_distance for statistic in statistics] + [nonnegative[p] for p in alone],
        Slots(number, tuple(slots), program.pieces * program.is_vector),
        {s: selected(program, [p for p in alone if sides[p] == s]) for s in (X, Y) if filled[s]},
        sum(lengths[place] for place in needed if lengths[place] > 1),
    )


def _traced(
    view: Callable[[list[Any]], Any], statistics: Sequence[Statistic], width: int, trace: Trace
) -> Program:
    pairs = Pairs(
        Symbolic.reading(trace, X, (width,)),
        Symbolic.reading(trace, Y, (width,)),
        may_be_derived=False,
    )
    tiles = Symbolic.reading(trace, _TILES, (len(statistics),))
    given = [pairs if type(s) is Coordinates else tiles[n] for n, s in enumerate(statistics)]
    with recording():
        result = lifted(trace, view(given))
    return trace.program(result.pieces(), is_vector=result.ndim == 1)


def _with_shared_divisions(program: Program, trace: Trace) -> Program:
    """One reciprocal serves all quotients with the same divisor, and all entries of a run."""
    uses, lengths = collections.Counter[int](), program.lengths
    for place, (operation, arguments, _) in enumerate(program.graph):
        if operation is np.divide:
            uses[arguments[1]] += lengths[place] // lengths[arguments[1]]

    def apply(node: Node, arguments: list[Any]) -> Any:
        if node.operation is np.divide and uses[node.arguments[1]] > 1:
            return arguments[0] * np.reciprocal(arguments[1])
        return trace.call(node, arguments)

    return trace.like(program, program.values(trace.read, apply))


def _is_step(node: Node) -> bool:
    return node.is_mask or (node.operation in FUNCTIONS and FUNCTIONS[node.operation].jumps)


def _facts(program: Program, statistics: Sequence[Statistic]) -> tuple[list[Any], list[bool]]:
    """For each node: which side it depends on, and whether it is never negative."""
    sides, nonnegative = list[Any](), list[bool]()
    for operation, arguments, is_mask in program.graph:
        if operation is CONSTANT:
            side, sign = None, program.constants[arguments[0]] >= 0
        elif operation is INPUT:
            source, places = program.reads[arguments[0]]
            # A run of plain numbers travels with each x.
            side = _BOTH if source == _TILES else Y if source == Y else X
            sign = source == _TILES and statistics[places[0]].is_distance
        else:
            found = {sides[place] for place in arguments} - {None}
            side = _BOTH if len(found) > 1 or operation is RESULTS else next(iter(found), None)
            signs = [nonnegative[place] for place in arguments]
            is_fold = isinstance(operation, Fold)
            sign = signs[0] if is_fold else is_mask or is_nonnegative(operation, signs)
        sides.append(side)
        nonnegative.append(sign)
    return sides, nonnegative
