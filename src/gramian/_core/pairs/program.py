"""The graph of a pair formula.

A node holds one number for each pair, or a *run* of them, as a long slice of a point does. Runs of
one length combine elementwise, and a `Fold` makes a number of one. So a graph does not grow with
the number of features, and compiled code has a loop for each fold.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gramian._core.expression import (
    CONSTANT,
    INPUT,
    RESULTS,
    Fold,
    Graph,
    Node,
    Symbol,
    Tape,
    pruned,
)

X, Y = "x", "y"
NUMBERS = "numbers"  # the places are the values themselves
COUNTED = "counted"  # `Pairs.counted`, as 0 or 1
SUMS = "sums"  # `Pairs.sums`
ONLY = range(1)
_VARYING = X, Y, COUNTED, SUMS


class Source(NamedTuple):
    """One of several arrays, as a derivative has."""

    name: Hashable
    side: str | None = None  # which of a pair's points chooses the row; None for a parameter


class Read(NamedTuple):
    """Entries of a `Source`, of one of the names above, or of the parameter with that number."""

    source: Hashable
    places: Sequence[Any]

    @property
    def is_level(self) -> bool:
        """Whether it is the same for every pair."""
        source = self.source
        return source.side is None if isinstance(source, Source) else source not in _VARYING


class Piece(NamedTuple):
    """Consecutive entries of a result. A number stands for all of them."""

    value: Any
    length: int = 1


class Program(NamedTuple):
    """The graph ends in `RESULTS`, with one argument for each piece."""

    reads: tuple[Read, ...]
    graph: Graph
    constants: tuple[float, ...]
    pieces: tuple[int, ...]  # their lengths
    is_vector: bool

    @property
    def results(self) -> tuple[int, ...]:
        return self.graph[-1].arguments

    @property
    def steps(self) -> list[tuple[int, Node]]:
        """The nodes between the leaves and the last, each with its place."""
        return [step for step in enumerate(self.graph[:-1]) if not step[1].is_leaf]

    @property
    def lengths(self) -> list[int]:
        return _extended([], self.graph, self.reads)

    def values(
        self, read: Callable[[Read], Any], apply: Callable[[Node, list[Any]], Any]
    ) -> list[Any]:
        """Of each node but the last."""
        values: list[Any] = []
        for node in self.graph[:-1]:
            if node.operation is INPUT:
                values.append(read(self.reads[node.arguments[0]]))
            elif node.operation is CONSTANT:
                values.append(np.float64(self.constants[node.arguments[0]]))
            else:
                values.append(apply(node, [values[place] for place in node.arguments]))
        return values

    def reading(self, change: Callable[[Read], Read]) -> "Program":
        return self._replace(reads=tuple(map(change, self.reads)))

    def transposed(self) -> "Program":
        other: dict[Hashable, str] = {X: Y, Y: X}
        return self.reading(lambda read: read._replace(source=other.get(read.source, read.source)))


def _extended(lengths: list[int], nodes: Sequence[Node], reads: Sequence[Read]) -> list[int]:
    for operation, arguments, _ in nodes[len(lengths) :]:
        if operation is INPUT:
            lengths.append(len(reads[arguments[0]].places))
        elif operation in (CONSTANT, RESULTS) or isinstance(operation, Fold):
            lengths.append(1)
        else:
            lengths.append(max(lengths[place] for place in arguments))
    return lengths


def _trimmed(program: Program, results: Sequence[int]) -> Program:
    """With these nodes as its results, and only the nodes and the reads that they need."""
    nodes = *program.graph, Node(RESULTS, tuple(results))
    graph, constants = pruned(nodes, program.constants, len(program.graph))
    used, renumbered = [], []
    for node in graph:
        if node.operation is INPUT:
            used.append(program.reads[node.arguments[0]])
            node = node._replace(arguments=(len(used) - 1,))
        renumbered.append(node)
    return program._replace(reads=tuple(used), graph=tuple(renumbered), constants=constants)


def selected(program: Program, places: Sequence[int]) -> Program:
    """The vector of some of its nodes."""
    pieces = tuple(map(program.lengths.__getitem__, places))
    return _trimmed(program._replace(pieces=pieces, is_vector=True), places)


def places_of(indices: Iterable[int]) -> Sequence[int]:
    """As a range if they are one, which a slice can read."""
    listed = tuple(indices)
    run = range(listed[0], listed[0] + len(listed))
    return run if listed == tuple(run) else listed


class Trace(Tape):
    """A program being written."""

    def __init__(self, dtype: np.dtype, folds: bool = False) -> None:
        super().__init__(dtype, folds)
        self._reads: dict[Read, int] = {}
        self._numbers: dict[str, int] = {}
        self._lengths: list[int] = []

    def constant(self, value: float) -> int:
        # Equal numbers are shared, so that what a formula says twice is computed once. Not where
        # they fold: there they may be parameters, whose values must not change the graph.
        if self._folds:
            return super().constant(value)
        if value.hex() not in self._numbers:
            self._numbers[value.hex()] = super().constant(value)
        return self._numbers[value.hex()]

    def read(self, read: Read) -> Symbol:
        number = self._reads.setdefault(read, len(self._reads))
        return Symbol(self, self.add(Node(INPUT, (number,))))

    def length(self, value: Any) -> int:
        if not isinstance(value, Symbol):
            return 1
        return _extended(self._lengths, self.nodes, list(self._reads))[value.index]

    def fold(self, fold: Fold, value: Any) -> Any:
        if self.length(value) > 1:
            return Symbol(self, self.add(Node(fold, (self.number(value),))))
        return value * float(fold.length) if fold.merge is np.add and fold.length > 1 else value

    def call(self, node: Node, arguments: list[Any]) -> Any:
        """Another program's operation, on symbols or numbers."""
        if isinstance(node.operation, Fold):
            return self.fold(node.operation, *arguments)
        if node.operation is np.where and not isinstance(arguments[0], Symbol):
            return arguments[1] if arguments[0] else arguments[2]
        return node.operation(*arguments)

    def program(self, pieces: Iterable[Piece], is_vector: bool = False) -> Program:
        values, lengths = zip(*pieces, strict=True)
        results = tuple(map(self.number, values))
        parts = tuple(self._reads), tuple(self.nodes), tuple(self.constants)
        return _trimmed(Program(*parts, lengths, is_vector), results)

    def like(self, program: Program, values: Sequence[Any]) -> Program:
        """With the same results as that one, given a value for each of its nodes."""
        results = (values[place] for place in program.results)
        return self.program(map(Piece, results, program.pieces), program.is_vector)
