"""The compiled walk through a tree, for any score that falls as two points move apart.

Such a score is highest at the point of a box that is nearest the query, so the code that scores a
leaf's points also bounds a node's boxes. Scores are compared as *keys*: integers in the same order.
A tie then costs one addition, where joining masks would make LLVM pack and unpack them.
"""

import math
from typing import Any

import numpy as np

from gramian._arrays.libraries import FLOAT64, INT64
from gramian._core.expression import Graph, Recording
from gramian._engines.drivers.neighbours.tree import BRANCHES, LEAF, NO_COLUMN, Tree
from gramian._engines.host.compiled.frames import INDEX_MATRIX, INTEGER, MATRIX, Frame, Scratch
from gramian._engines.host.compiled.ir import DOUBLE, INDEX, Code, Pointer, Type, Value
from gramian._engines.host.compiled.operations import emit, lowered
from gramian._engines.host.compiled.registers import Registers
from gramian._engines.host.compiled.target import Target

_NEVER = -1 << 63  # below the key of every score
_FRAME = Frame(
    count=INTEGER,
    wanted=INTEGER,
    skipped=INTEGER,
    root=INTEGER,
    constants=MATRIX,
    x=MATRIX["count", "d"],
    points=MATRIX["leaves", "leaf"],
    columns=INDEX_MATRIX["leaves", LEAF],
    corners=MATRIX["nodes", "node"],
    firsts=INDEX_MATRIX["nodes", BRANCHES],
    children=INDEX_MATRIX["nodes", BRANCHES],
    scores=MATRIX["count", "wanted"],
    chosen=INDEX_MATRIX["count", "wanted"],
    visits=INDEX_MATRIX,
    path=INDEX_MATRIX,  # for each depth: the keys of the children that wait, and then their node
)


class Search:
    """`score` takes the features of x and then those of y. It may prove `Unrecordable`."""

    def __init__(self, score: Recording, features: int, wanted: int, target: Target) -> None:
        graph, constants = lowered(score, [False] * 2 * features, FLOAT64)
        lanes, self._wanted = max(4, 1 << (wanted - 1).bit_length()), wanted
        self._constants, self._features = np.array([constants], FLOAT64), features
        self._form = Registers.of(target, FLOAT64), graph, len(constants), features, lanes

    def run(
        self, tree: Tree, x: np.ndarray, skipped: int | None
    ) -> tuple[np.ndarray, np.ndarray, int]:
        """Each row's best scores and their columns, and how many leaves were scanned for them.

        Row i leaves out column i + `skipped`.
        """
        n, d, leaves, nodes = len(x), self._features, len(tree.points), len(tree.corners)
        shape, visits, room = (n, self._wanted), np.zeros((1, 1), INT64), 2 * BRANCHES * tree.depth
        scores, columns = np.empty(shape), np.empty(shape, INT64)
        scratch = Scratch(8 * room + 64, INT64)
        points, corners = tree.points.reshape(leaves, -1), tree.corners.reshape(nodes, -1)
        given = self._constants, x, points, tree.columns, corners, tree.firsts, tree.children
        found = scores, columns, visits, (scratch.take(room), 2 * BRANCHES)
        sizes = {"d": d, "leaf": d * LEAF, "node": 2 * d * BRANCHES, "root": nodes - 1}
        skipped = -n if skipped is None else skipped
        frame = _FRAME.fill(FLOAT64, *given, *found, **sizes, skipped=skipped)
        _FRAME.routine(_write, *self._form).run(frame)
        return scores, columns, visits.item()


def _keys_of(scores: Value) -> Value:
    bits = scores.reinterpreted()
    return (bits < 0).select(_NEVER - bits, bits)


def _scores_of(keys: Value) -> Value:
    """0 comes back as −0, which is the score of a distance of 0."""
    return (keys <= 0).select(_NEVER - keys, keys).reinterpreted()


def _outranks(key: Value, column: Value, other_key: Value, other_column: Value) -> Value:
    return key + (column < other_column).to("i64") > other_key


class _Best:
    """A row's best keys and columns so far, in order, in the last `count` lanes of two vectors."""

    def __init__(self, code: Code, lanes: int, count: Value) -> None:
        self._lanes, self._spare = lanes, lanes - count
        self._is_spare = code.first_lanes(self._spare, Type("i64", lanes))
        keys = _keys_of(self._is_spare.select(code.like(math.inf, DOUBLE), -math.inf))
        columns = self._is_spare.select(code.like(-1, INDEX), NO_COLUMN)
        self._parts = code.variable(keys), code.variable(columns)

    def admits(self, keys: Value, columns: Value) -> Value:
        return _outranks(keys, columns, *(p.value.lane(self._lanes - 1) for p in self._parts))

    def insert(self, key: Value, column: Value) -> None:
        """Without a branch: each entry stays, becomes the new one, or becomes the one before it."""
        lanes, new = self._lanes, (key.wide(self._lanes), column.wide(self._lanes))
        moves = _outranks(*new, *(part.value for part in self._parts))
        for part, fresh in zip(self._parts, new, strict=True):
            shifted = fresh.pick(range(lanes - 1, 2 * lanes - 1), moves.select(part.value, fresh))
            part.value = moves.select(shifted, part.value)

    def store(self, scores: Pointer, columns: Pointer) -> None:
        (scores + -self._spare).store(_scores_of(self._parts[0].value), ~self._is_spare)
        (columns + -self._spare).store(self._parts[1].value, ~self._is_spare)


def _write(
    code: Code,
    frame: Any,
    registers: Registers,
    graph: Graph,
    numbers: int,
    features: int,
    lanes: int,
) -> None:
    axes, step = range(features), min(LEAF, registers.step)
    constants, visits = frame.constants.numbers(numbers), code.variable(0, INDEX)

    def keys(others: list[Value], columns: Value, if_nan: float) -> Value:
        scores = emit(graph, [*point, *others], constants)
        found = _keys_of((scores != scores).select(if_nan, scores))
        return (columns == NO_COLUMN).select(_NEVER, found)

    def enter(node: Value, place: Pointer) -> None:
        corners = frame.corners.row(node)
        low, high = (
            [(corners + BRANCHES * (first + a)).load(BRANCHES) for a in axes]
            for first in (0, features)
        )
        nearest = [point[a].at_least(low[a]).at_most(high[a]) for a in axes]
        place.store(keys(nearest, frame.firsts.row(node).load(BRANCHES), math.inf))
        (place + BRANCHES).store(node)

    def scan(leaf: Value) -> None:
        with code.loop(0, LEAF, step, never_empty=True) as at:
            others = [(frame.points.row(leaf) + (at + LEAF * a)).load(step) for a in axes]
            names = frame.columns.row(leaf) + at
            columns = names.load(step)
            found = keys(others, columns, -math.inf)
            found = (columns == row + frame.skipped).select(_NEVER, found)
            with code.each_bit(best.admits(found, columns).lane_bits()) as lane:
                best.insert(found.lane(lane), (names + lane).load())
        visits.value += 1

    with code.loop(0, frame.count) as row:
        point = frame.x.numbers(features, row)
        best, depth = _Best(code, lanes, frame.wanted), code.variable(0, INDEX)
        enter(frame.root, frame.path.start)
        # Each turn takes the most promising child that waits at this depth, or goes back up.
        with code.repeat(lambda: depth.value >= 0):
            place = frame.path.row(depth.value)
            bounds, node = place.load(BRANCHES), (place + BRANCHES).load()
            firsts = frame.firsts.row(node).load(BRANCHES)
            bounds = best.admits(bounds, firsts).select(bounds, _NEVER)
            highest = bounds.folded(Value.at_least)
            depth.value -= 1
            with code.branch(highest != _NEVER):
                lane = (bounds == highest).lane_bits().trailing_zeros()
                place.store((code.lane_numbers(bounds.type) == lane).select(_NEVER, bounds))
                child = (frame.children.row(node) + lane).load()
                depth.value += 1
                with code.branch(child < 0):
                    scan(~child)
                with code.branch(child >= 0):
                    depth.value += 1
                    enter(child, frame.path.row(depth.value))
        best.store(frame.scores.row(row), frame.chosen.row(row))
    frame.visits.start.store(visits.value)
