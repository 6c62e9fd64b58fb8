"""Products over listed ranges of columns, for a function of the differences in a few features.

Short ranges would leave vector lanes empty, so each run of rows first gathers its columns.
"""

from typing import Any

import numpy as np

from gramian._arrays.libraries import FLOAT64
from gramian._core.expression import Graph, Recording
from gramian._engines.host.compiled.frames import INDEX_MATRIX, INTEGER, MATRIX, Frame, Scratch
from gramian._engines.host.compiled.ir import INDEX, Code, Pointer, Value
from gramian._engines.host.compiled.operations import emit, instructions, lowered
from gramian._engines.host.compiled.registers import Registers
from gramian._engines.host.compiled.target import Target

_GATHERED = 512  # columns at a time, which stay in the L1 cache
_PITCH = _GATHERED + 40
_FRAME = Frame(
    count=INTEGER,
    vectors=INTEGER,
    kept_bits=INTEGER,
    constants=MATRIX,
    runs=INDEX_MATRIX["count", 4],
    ranges=INDEX_MATRIX["ranges", 2],
    x=MATRIX["d", "n"],
    y=MATRIX["d", "m"],
    v=MATRIX["vectors", "m"],
    out=MATRIX["vectors", "n"],
    room=MATRIX,
)


class RangeProduct:
    """Making one raises `Unrecordable` if the function cannot be compiled."""

    def __init__(self, function: Recording, features: int, target: Target) -> None:
        self._graph, constants = lowered(function, [False] * features, FLOAT64)
        self._constants = np.array([constants], FLOAT64)
        self._features, self._registers = features, Registers.of(target, FLOAT64)
        steps = instructions(self._graph) + features + 3
        self.nanoseconds = 1.5 * self._registers.nanoseconds(steps)  # for each entry

    def add(
        self,
        out: np.ndarray,
        sides: tuple[np.ndarray, np.ndarray],
        vectors: np.ndarray,
        runs: np.ndarray,
        ranges: np.ndarray,
        absolute: bool = False,
    ) -> None:
        """Every array of numbers has a column for each point.

        A row of `runs` holds the start and stop of some rows of the matrix, then those of its part
        of `ranges`. A row of `ranges` holds the start and stop of some columns.
        """
        (x, y), d, r = sides, self._features, len(vectors)
        n, m, used = x.shape[1], y.shape[1], ranges[runs[:, 2].min() : runs[:, 3].max()]
        assert min(runs.min(), used.min()) >= 0
        assert max(runs[:, 3].max() - len(ranges), runs[:, :2].max() - n, used.max() - m) <= 0
        scratch = Scratch(8 * _PITCH * (d + r + 2), FLOAT64)
        room, bits = (scratch.take(_PITCH * (d + r + 1)), _PITCH), (1 << 63) - 1 if absolute else -1
        matrices = self._constants, runs, ranges, x, y, vectors, out, room
        routine = _FRAME.routine(_write, self._registers, self._graph, self._constants.size, d)
        routine.run(_FRAME.fill(FLOAT64, *matrices, d=d, kept_bits=bits))


def _write(
    code: Code, frame: Any, registers: Registers, graph: Graph, numbers: int, features: int
) -> None:
    step, lanes, constants = registers.step, registers.lanes, frame.constants.numbers(numbers)
    values, zeros = frame.room.row(features), code.like(0, registers.vector(step))

    def gather(first: Value, count: Value, place: Value) -> None:
        with code.loop(0, count, lanes) as at:
            inside = code.first_lanes(count - at, registers.vector(lanes))

            def copy(source: Pointer, row: Pointer) -> None:
                (row + (place + at)).store((source + (first + at)).load(lanes, inside))

            for axis in range(features):
                copy(frame.y.row(axis), frame.room.row(axis))
            with code.loop(0, frame.vectors, never_empty=True) as vector:
                copy(frame.v.row(vector), frame.room.row(vector + (features + 1)))

    def multiply(rows: list[Value], filled: Value) -> None:
        with code.loop(0, frame.vectors + (features + 1), never_empty=True) as line:
            (frame.room.row(line) + filled).store(zeros)
        with code.loop(rows[0], rows[1]) as row:
            point = [(frame.x.row(axis) + row).load().wide(step) for axis in range(features)]
            with code.loop(0, filled, step, never_empty=True) as at:
                gaps = [p - (frame.room.row(a) + at).load(step) for a, p in enumerate(point)]
                bits = emit(graph, gaps, constants).reinterpreted() & frame.kept_bits
                (values + at).store(bits.reinterpreted())
            (values + filled).store(zeros)  # whatever the padding gave, NaN included
            with code.loop(0, frame.vectors, never_empty=True) as vector:
                factors = frame.room.row(vector + (features + 1))
                total = code.variable(zeros)
                with code.loop(0, filled, step, never_empty=True) as at:
                    total.value += (values + at).load(step) * (factors + at).load(step)
                (frame.out.row(vector) + row).increase(total.value.sum())

    with code.loop(0, frame.count) as run:
        *rows, first, last = frame.runs.numbers(4, run)
        index, taken = code.variable(first), code.variable(0, INDEX)
        with code.branch(first < last), code.repeat(lambda: index.value < last):
            filled = code.variable(0, INDEX)
            with code.repeat(lambda: (index.value < last) & (filled.value < _GATHERED)):
                begin, end = frame.ranges.numbers(2, index.value)
                left = (end - begin - taken.value).at_least(0)
                count = left.at_most(_GATHERED - filled.value)
                gather(begin + taken.value, count, filled.value)
                filled.value += count
                index.value += (count == left).to("i64")
                taken.value = (count == left).select(0, taken.value + count)
            multiply(rows, filled.value)
