"""The loop nest: blocks of Y that stay in the L2 cache, and short tiles that stay in the L1.

A tile of each statistic is made by that statistic's own code. The reducer then sweeps along each
of its rows, and meets the profile's values in registers.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from gramian._core.expression import Graph
from gramian._core.pairs.program import X, Y
from gramian._engines.host.compiled import statistics
from gramian._engines.host.compiled.frames import INTEGER, MATRIX, Frame, numbers
from gramian._engines.host.compiled.hoisting import Slots
from gramian._engines.host.compiled.ir import Code, Pointer, Type, Value, Variable
from gramian._engines.host.compiled.operations import emit
from gramian._engines.host.compiled.registers import Registers
from gramian._engines.host.compiled.runs import Run

if TYPE_CHECKING:
    from gramian._engines.host.compiled.reducers import Reducer

# It is followed by the reducer's frame, the profile's constants, and each statistic's frame.
FRAME = Frame(
    members=INTEGER,  # of a stack; n and m are those of each
    n=INTEGER,
    m=INTEGER,
    block=INTEGER,
    chunk=INTEGER,
    first_diagonal=INTEGER,  # entries left of (i, i + this) are not needed
    zero_diagonal=INTEGER,  # distances (i, i + this) are exactly 0
    skipped_diagonal=INTEGER,
)
_HEAD = Frame(**statistics.HEAD)
SLOTS_FRAME = Frame(**statistics.HEAD, x=MATRIX, y=MATRIX)
NO_DIAGONAL = -(1 << 62)


class Profile(NamedTuple):
    """The function of the statistics that a reducer sees, without its numbers."""

    graph: Graph
    constants: int
    distances: tuple[bool, ...]  # for each statistic
    slots: Slots | None = None  # of pair formulas


class Emitter:
    """A reducer's part of the code. Making one reads its frame."""

    def __init__(self, nest: "Nest", reducer: Any) -> None:
        self.nest, self.code, self.registers = nest, nest.code, nest.registers
        self.reducer, self.given = reducer, nest.read(reducer.frame)

    def begin_block(self, first: Value, width: Value) -> None:
        """`first` is a row of Y."""

    def row(self, sweep: "Sweep") -> None:
        raise NotImplementedError

    def end_tile(self, top: Value, offset: Value, width: Value) -> None:
        pass

    def end_block(self, first: Value, width: Value) -> None:
        pass


def write(
    code: Code, given: Any, registers: Registers, profile: Profile, reducer: "Reducer"
) -> None:
    Nest(code, given, registers, profile, reducer).write()


class Nest:
    def __init__(
        self, code: Code, given: Any, registers: Registers, profile: Profile, reducer: "Reducer"
    ) -> None:
        self.code, self.given, self.registers, self.profile = code, given, registers, profile
        self._unread: Pointer = given.end
        self._emitter = reducer.emitter(self, reducer)
        self.constants = numbers(self._unread, profile.constants, registers.vector(0))
        # Frames of statistics differ in size, so each says how many slots it has.
        self._frames, self.sources, start = [], [], self._unread + profile.constants
        for _ in profile.distances:
            self._frames.append(start)
            self.sources.append(_HEAD.read(start, registers.element))
            start += self.sources[-1].slots
        pairs = zip(self.sources, profile.distances, strict=True)
        self.caps = [source.cap if is_distance else None for source, is_distance in pairs]
        if profile.slots:
            self.sides = SLOTS_FRAME.read(self._frames[profile.slots.statistic], registers.element)

    def read(self, frame: Frame) -> Any:
        """The next of the reducer's frames."""
        fields = frame.read(self._unread, self.registers.element)
        self._unread = fields.end
        return fields

    def write(self) -> None:
        with self.code.loop(0, self.given.members, never_empty=True) as member:
            self.rows = slice(member * self.given.n, (member + 1) * self.given.n)
            self.member, self._first_point = member, member * self.given.m
            self._call("rows", self.rows.start)
            self._member()

    def _member(self) -> None:
        code, given = self.code, self.given
        with code.loop(0, given.m, given.block, never_empty=True) as first:
            point, width = self._first_point + first, (given.m - first).at_most(given.block)
            self._call("columns", point, width)
            self._emitter.begin_block(point, width)
            with code.loop(0, given.n, self.registers.rows, never_empty=True) as top:
                start = (top + given.first_diagonal - first).at_least(0) & -self.registers.step
                with code.loop(start, width, given.chunk) as offset:
                    self._tile(top, first, offset, (width - offset).at_most(given.chunk))
            self._emitter.end_block(point, width)

    def _tile(self, top: Value, first: Value, offset: Value, width: Value) -> None:
        code, given, column = self.code, self.given, first + offset
        self._call("tile", top, self._first_point + first, offset, width)
        above = self.rows.start
        tiles = [
            source.out.start
            + self._is_made(source).select(0 * top, top * source.out.stride + column)
            for source in self.sources
        ]
        with code.loop(top, (top + self.registers.rows).at_most(given.n), never_empty=True) as row:
            rows = [
                t + (row - top) * s.out.stride for t, s in zip(tiles, self.sources, strict=True)
            ]
            zero = row + given.zero_diagonal - column
            with code.branch((zero >= 0) & (zero < width), rarely=True):
                for values, is_distance in zip(rows, self.profile.distances, strict=True):
                    if is_distance:
                        (values + zero).store(0)
            self._emitter.row(Sweep(self, rows, above + top, above + row, column, offset, width))
        self._emitter.end_tile(above + top, offset, width)

    def _is_made(self, source: Any) -> Value:
        return Pointer(source.tile, "i8").is_given

    def _call(self, function: str, *arguments: Value) -> None:
        for frame, source in zip(self._frames, self.sources, strict=True):
            with self.code.branch(self._is_made(source)):
                self.code.call(getattr(source, function), Type("void"), frame.address, *arguments)


class Sweep(NamedTuple):
    """One row of a tile: `width` entries from `column`, which is `offset` into the block."""

    nest: Nest
    statistics: list[Pointer]
    top: Value  # the tile's first row
    row: Value  # counted through a stack
    column: Value  # counted within its member
    offset: Value
    width: Value

    @contextlib.contextmanager
    def steps(self, masked: float) -> Iterator[tuple[Value, Value]]:
        """A loop over each step's place and values. `masked` fills the lanes that do not count."""
        code, mask = self.nest.code, Masking(self)
        with code.loop(0, self.width, self.nest.registers.step, never_empty=True) as j:
            values = code.variable(self.values(j))
            mask(j, [values], masked)
            yield j, values.value

    def inputs(self, j: Value) -> list[Any]:
        tiles = [(values + j).load(self.nest.registers.step) for values in self.statistics]
        return tiles + self._slots(self.nest.profile.slots, j) if self.nest.profile.slots else tiles

    def _slots(self, slots: Slots, j: Value) -> list[Any]:
        step, sides = self.nest.registers.step, self.nest.sides
        x = sides.x.row(self.row)
        y = sides.y.row(self.nest.member) + (self.column + j) * slots.width(Y)

        def entry(side: str, start: int, index: Any) -> Value:
            place = index + start
            return (x + place).load() if side == X else (y + place * step).load(step)

        return [
            Run(functools.partial(entry, side, start)) if length > 1 else entry(side, start, 0)
            for side, start, length in slots.each
        ]

    def values(self, j: Value) -> Value:
        return emit(self.nest.profile.graph, self.inputs(j), self.nest.constants, self.nest.caps)


class Masking:
    """Fills the lanes that do not count: those past a ragged edge, and a skipped pair's."""

    def __init__(self, sweep: Sweep) -> None:
        nest, step = sweep.nest, sweep.nest.registers.step
        self._code, self._width, self._kind = nest.code, sweep.width, nest.registers.vector(step)
        self._skipped = sweep.row - nest.rows.start + nest.given.skipped_diagonal - sweep.column
        self._steps = sweep.width & -step, self._skipped & -step

    def __call__(self, j: Value, variables: list[Variable], masked: float) -> None:
        with self._code.branch(self.is_needed(j), rarely=True):
            counted = self.counted(j)
            for variable in variables:
                variable.value = counted.select(variable.value, masked)

    def is_needed(self, j: Value) -> Value:
        return (j == self._steps[0]) | (j == self._steps[1])

    def counted(self, j: Value) -> Value:
        kind = self._kind
        places = self._code.lane_numbers(Type(f"i{kind.bits}", kind.lanes))
        skipped = (self._skipped - j).at_most(kind.lanes).at_least(-1).to(places.type.element)
        return (places != skipped) & self._code.first_lanes(self._width - j, kind)
