"""Code that sums a statistic in registers, for a few rows against a run of columns.

Its module has three functions, each of which takes `FRAME`. `rows` copies X into scratch memory,
`columns` copies a block of Y into panels that hold one feature after another, and `tile` sums.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from gramian._arrays.libraries import rounded_up
from gramian._core.expression import Recording
from gramian._engines.host.compiled.frames import FUNCTION, INTEGER, MATRIX, NUMBER, Frame, Matrix
from gramian._engines.host.compiled.ir import Code, Module, Pointer, Value
from gramian._engines.host.compiled.operations import emit
from gramian._engines.host.compiled.registers import Registers
from gramian._engines.host.compiled.transposing import each_column

FUNCTIONS = {"rows": 1, "columns": 2, "tile": 4}  # and how many indices each takes
# How the frame of any statistic starts. Without functions, `out` is a whole finished tile.
HEAD: dict[str, Any] = {"out": MATRIX, "slots": INTEGER, "cap": NUMBER}
HEAD |= dict.fromkeys(FUNCTIONS, FUNCTION)
FRAME = Frame(
    **HEAD,  # the scratch memory follows `out`
    n=INTEGER,
    block=INTEGER,
    expands=INTEGER,  # if not 0, the norm expansion is tried first
    features=INTEGER,
    run=INTEGER,  # the most features in one running sum
    prescale=NUMBER,  # a power of two, which every coordinate is multiplied by
    weights=MATRIX,  # if given, each difference is multiplied by its own
    safe_norms=NUMBER,
    close_ratio=NUMBER,
    underflow=NUMBER,
    x=MATRIX,
    y=MATRIX,
)
RECORD = 8  # numbers, for one feature of a tile's centred rows


class Summand(NamedTuple):
    """What one feature adds, as a function of x and y, and of its weight too."""

    plain: Recording
    weighted: Recording


class Regions(NamedTuple):
    """The scratch memory after the tile: sizes in Python, and then pointers in the code."""

    columns: Any
    rows: Any
    centred_columns: Any
    centred_rows: Any
    centre: Any
    weights: Any
    column_norms: Any
    misses: Any
    row_norms: Any

    @classmethod
    def sizes(cls, registers: Registers, n: Any, block: Any, features: Any, expands: Any) -> Any:
        n, pitch = rounded_up(n, registers.rows), rounded_up(features, registers.lanes)
        records = rounded_up(n // registers.rows * features * RECORD, registers.lanes)
        centring = block * features * expands, records * expands, pitch * expands, pitch * expands
        rows = (n - (n - registers.rows) * expands) * pitch  # an expansion copies a tile's, if any
        return cls(block * features, rows, *centring, block, registers.lanes, n + RECORD)


def write(writer: type, summand: Summand | Recording, registers: Registers) -> Module:
    module = registers.module()
    for name, indices in FUNCTIONS.items():
        with module.function(name, indices) as (code, (frame, *arguments)):
            getattr(writer(code, frame, summand, registers), name)(*arguments)
    return module


class Writer:
    def __init__(self, code: Code, frame: Value, summand: Summand, registers: Registers) -> None:
        self.code, self.summand, self.registers = code, summand, registers
        self.given = given = FRAME.read(Pointer(frame, "i64"), registers.element)
        self.pitch = rounded_up(given.features, registers.lanes)
        starts = [given.out.row(registers.rows)]
        sizes = Regions.sizes(registers, given.n, given.block, given.features, given.expands)
        for size in sizes[:-1]:
            starts.append(starts[-1] + size)
        self.scratch = Regions(*starts)

    def rows(self, first: Value) -> None:
        code, given, lanes = self.code, self.given, self.registers.lanes
        vector = self.registers.vector(lanes)
        # The profile reads past a ragged edge, where stray subnormal numbers would be slow.
        with code.loop(0, given.out.stride * self.registers.rows, lanes) as at:
            (given.out.start + at).store(code.like(0, vector))
        self._pack_rows(first)

    def _pack_rows(self, first: Value) -> None:
        n = self.given.n
        self._copy_rows(first, rounded_up(n, self.registers.rows), first + n - 1)

    def _copy_rows(self, first: Value, count: Any, last: Value) -> None:
        code, given = self.code, self.given
        with code.loop(0, count, never_empty=True) as i:
            source = given.x.row((first + i).at_most(last))
            copy = self.scratch.rows + i * self.pitch
            with code.loop(0, given.features, self.registers.lanes, never_empty=True) as k:
                (copy + k).store(self._read(source, k) * given.prescale)

    def columns(self, first: Value, width: Value) -> None:
        with self.code.loop(0, width, self.registers.panel, never_empty=True) as offset:
            self._pack_panel(first, offset, first + width - 1)

    def _pack_panel(self, first: Value, offset: Value, last: Value) -> None:
        given, lanes, panel = self.given, self.registers.lanes, self.registers.panel
        packed, features = self.scratch.columns + offset * given.features, (0, given.features)
        with self.code.loop(0, panel, lanes, never_empty=True) as part:

            def keep(k: Value, column: Value) -> None:
                (packed + (part + k * panel)).store(column * given.prescale)

            each_column(self.code, given.y, first + offset + part, last, features, lanes, keep)

    def _read(self, point: Pointer, k: Value) -> Value:
        """A vector of features, with zeros past the last."""
        vector = self.registers.vector(self.registers.lanes)
        return (point + k).load(
            vector.lanes, self.code.first_lanes(self.given.features - k, vector)
        )

    def tile(self, row: Value, first: Value, offset: Value, width: Value) -> None:
        with self.code.loop(0, width, self.registers.panel, never_empty=True) as j:
            self._directly(row, offset + j, self._out(j))

    def _out(self, column: Value) -> Matrix:
        return Matrix(self.given.out.start + column, self.given.out.stride)

    def _directly(self, row: Value, column: Value, out: Matrix) -> None:
        """From the copied rows and one panel."""
        for weighted in (False, True):
            with self.code.branch(self.given.weights.is_given == weighted):
                terms = functools.partial(self._terms, weighted, row, column)
                for r, total in enumerate(self._sums(terms, self.given.features, out)):
                    out.row(r).store(total)

    def _terms(self, weighted: bool, row: Value, column: Value, k: Value) -> Iterator[Value]:
        graph, constants = self.summand.weighted if weighted else self.summand.plain
        given, scratch, panel = self.given, self.scratch, self.registers.panel
        y = (scratch.columns + (column * given.features + k * panel)).load(panel)
        weight = [(given.weights.start + k).load()] if weighted else []
        for r in range(self.registers.rows):
            x = (scratch.rows + (row + r) * self.pitch + k).load()
            yield emit(graph, [x, y, *weight], [self.code.like(c, x.type) for c in constants])

    def _sums(
        self, terms: Callable[[Value], Iterable[Value]], count: Value, out: Matrix
    ) -> list[Value]:
        """Σₖ terms(k), which has one for each of the rows. Between runs of k, `out` holds it."""
        code, given, panel = self.code, self.given, self.registers.panel
        zero = code.like(0, self.registers.vector(panel))
        sums = [code.variable(zero) for _ in range(self.registers.rows)]
        with code.loop(0, count, given.run, never_empty=True) as start:
            stop = (start + given.run).at_most(count)
            for total in sums:
                total.value = zero
            with code.loop(start, stop, never_empty=True) as k:
                for total, term in zip(sums, terms(k), strict=True):
                    total.value += term
            with code.branch(start > 0):
                for r, total in enumerate(sums):
                    total.value += out.row(r).load(panel)
            with code.branch(stop < count):
                for r, total in enumerate(sums):
                    out.row(r).store(total.value)
        return [total.value for total in sums]
