"""The derivatives of a pair formula, which are pair formulas again."""

import functools
from collections.abc import Hashable
from typing import Any

import numpy as np

from gramian._arrays.libraries import FLOAT64
from gramian._core.derivative import times
from gramian._core.expression import INPUT, Fold
from gramian._core.functions import ONE
from gramian._core.pairs.derivable import derivable, through
from gramian._core.pairs.program import Piece, Program, Read, Trace


@functools.lru_cache(maxsize=128)
def gradient(program: Program, sources: frozenset[Hashable]) -> tuple[Program, list[Read]] | None:
    """A vector with one piece for each of the reads of those sources; None if all are level."""
    trace = Trace(FLOAT64)
    slopes = _slopes(trace, derivable(program, once=True), sources)
    pieces = [Piece(slope, len(read.places)) for read, slope in slopes.items()]
    return (trace.program(pieces, is_vector=True), list(slopes)) if slopes else None


@functools.lru_cache(maxsize=128)
def along(program: Program, directions: tuple[tuple[Hashable, Hashable], ...]) -> Program:
    """The derivative as the first source of each pair moves in the direction of the second."""
    trace, direction_of, total = Trace(FLOAT64), dict(directions), None
    slopes = _slopes(trace, derivable(program), frozenset(direction_of))
    for (source, places), slope in slopes.items():
        term = times(slope, trace.read(Read(direction_of[source], places)))
        total = _plus(total, trace.fold(Fold(np.add, len(places)), term))
    return trace.program([Piece(0.0 if total is None else total)])


@np.errstate(all="ignore")
def _slopes(trace: Trace, program: Program, sources: frozenset[Hashable]) -> dict[Read, Any]:
    """Of the program's number, pulled back from the last node to the first."""
    graph, lengths = program.graph, program.lengths
    moves = [
        n.operation is INPUT and program.reads[n.arguments[0]].source in sources for n in graph
    ]
    for place, node in program.steps:
        moves[place] = not node.is_mask and any(moves[argument] for argument in node.arguments)
    values, slopes, found = program.values(trace.read, trace.call), {program.results[0]: ONE}, {}
    for place in reversed(range(len(values))):
        operation, arguments, _ = graph[place]
        if place not in slopes or not moves[place]:
            continue
        if operation is INPUT:
            found[program.reads[arguments[0]]] = slopes[place]
            continue
        given = [values[argument] for argument in arguments]
        for number, argument in enumerate(arguments):
            if not moves[argument]:
                continue
            slope = through(trace, graph[place], number, slopes[place], values[place], given)
            if slope is not None:
                if lengths[argument] < lengths[place]:
                    slope = trace.fold(Fold(np.add, lengths[place]), slope)
                slopes[argument] = _plus(slopes.get(argument), slope)
    return dict(reversed(found.items()))


def _plus(a: Any, b: Any) -> Any:
    return b if a is None else a + b
