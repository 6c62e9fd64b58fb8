"""Code that sums a statistic in registers, for a few rows against a run of columns.

Its module has three functions, each of which takes `FRAME`. `rows` copies X into scratch memory,
`columns` copies a block of Y into panels that hold one feature after another, and `tile` sums. For
the norm expansion both sides are centred on the call's own rows.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from gramian._core.expression import Recording
from gramian._engines.host.compiled.frames import FUNCTION, INTEGER, MATRIX, NUMBER, Frame, Matrix
from gramian._engines.host.compiled.ir import (
    DOUBLE,
    INDEX,
    Code,
    Module,
    Pointer,
    Type,
    Value,
    Variable,
)
from gramian._engines.host.compiled.operations import emit
from gramian._engines.host.compiled.registers import Registers
from gramian._engines.host.compiled.transposing import each_column
from gramian._engines.host.schedule import rounded_up

FUNCTIONS = {"rows": 1, "columns": 2, "tile": 4}  # and how many indices each takes
# How the frame of any statistic starts. Without functions, `out` is a whole finished tile.
HEAD = {"out": MATRIX, "slots": INTEGER, "cap": NUMBER, **dict.fromkeys(FUNCTIONS, FUNCTION)}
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
# After a tile that the expansion could not do, this many go straight to direct differences.
_TILES_AFTER_A_MISS = 8
# A tile's centred rows are packed as a record for each feature in which they are not all 0. After
# the coordinates it says where that feature lies in a panel; the first also has their number.
_RECORD, _PLACE, _COUNT = 8, 6, 7
_RECORDS_AHEAD = 16


class Summand(NamedTuple):
    """What one feature adds, as a function of x and y, and of its weight too."""

    plain: Recording
    weighted: Recording
    expands: bool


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
        records = rounded_up(n // registers.rows * features * _RECORD, registers.lanes)
        centring = (size * expands for size in (block * features, records, pitch, pitch))
        rows = (n - (n - registers.rows) * expands) * pitch  # an expansion copies a tile's, if any
        return cls(block * features, rows, *centring, block, registers.lanes, n + _RECORD)


def write(summand: Summand, registers: Registers) -> Module:
    module = registers.module()
    for name, indices in FUNCTIONS.items():
        with module.function(name, indices) as (code, (frame, *arguments)):
            getattr(_Writer(code, frame, summand, registers), name)(*arguments)
    return module


class _Writer:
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
        code, given, scratch, lanes = self.code, self.given, self.scratch, self.registers.lanes
        vector = self.registers.vector(lanes)
        # The profile reads past a ragged edge, where stray subnormal numbers would be slow.
        with code.loop(0, given.out.stride * self.registers.rows, lanes) as at:
            (given.out.start + at).store(code.like(0, vector))
        scratch.misses.store(0)
        with code.branch(given.expands == 0):
            self._copy_rows(first, rounded_up(given.n, self.registers.rows), first + given.n - 1)
        if self.summand.expands:  # never in a stack, so the first row is 0
            with code.branch(given.expands != 0):
                self._find_centre()
                with code.loop(0, given.n, self.registers.rows, never_empty=True) as top:
                    self._centre_rows(top)

    def _copy_rows(self, first: Value, count: Any, last: Value) -> None:
        code, given = self.code, self.given
        with code.loop(0, count, never_empty=True) as i:
            source, copy = (
                given.x.row((first + i).at_most(last)),
                self.scratch.rows + i * self.pitch,
            )
            with code.loop(0, given.features, self.registers.lanes, never_empty=True) as k:
                (copy + k).store(self._read(source, k) * given.prescale)

    def _find_centre(self) -> None:
        """Medians of medians of 27 rows. Outliers do not move them, and common zeros stay 0."""
        code, given, scratch, lanes = self.code, self.given, self.scratch, self.registers.lanes
        sample = [given.x.row(given.n * i // 54) for i in range(1, 54, 2)]
        with code.loop(0, given.features, lanes, never_empty=True) as k:
            centre = _median(sample, lambda row: self._read(row, k)) * given.prescale
            (scratch.centre + k).store((abs(centre) < math.inf).select(centre, 0))
            weights = code.variable(1, centre.type)
            with code.branch(given.weights.is_given):
                weights.value = self._read(given.weights.start, k)
            (scratch.weights + k).store(weights.value)

    def _centred(self, coordinates: Value, k: Value) -> Value:
        return (coordinates - (self.scratch.centre + k).load()) * (self.scratch.weights + k).load()

    def _records(self, top: Value) -> Pointer:
        return (
            self.scratch.centred_rows + top // self.registers.rows * self.given.features * _RECORD
        )

    def _centre_rows(self, top: Value) -> None:
        code, given, records = self.code, self.given, self._records(top)
        last = (top + self.registers.rows).at_most(given.n) - 1
        count, norms = code.variable(0, INDEX), code.variable(0, Type(DOUBLE.element, _RECORD))
        with self._adding_squares(norms) as (features, add):

            def keep(k: Value, coordinates: Value) -> None:
                centred = self._centred(coordinates * given.prescale, k)
                record = records + count.value * _RECORD
                record.store(centred * -2)
                _integer(record + _PLACE).store((k * self.registers.panel).to("i32"))
                count.value += (centred != 0).any().to("i64")
                add(centred)

            each_column(code, given.x, top, last, features, _RECORD, keep)
        _integer(records + _COUNT).store(count.value.at_least(1).to("i32"))
        (self.scratch.row_norms + top).store(norms.value.to(self.registers.element))

    def columns(self, first: Value, width: Value) -> None:
        code, given, scratch = self.code, self.given, self.scratch
        lanes, panel = self.registers.lanes, self.registers.panel
        with code.loop(0, width, panel, never_empty=True) as offset:
            start = offset * given.features
            with code.loop(0, panel, lanes, never_empty=True) as part:

                def keep(k: Value, column: Value) -> None:
                    (scratch.columns + (start + part + k * panel)).store(column * given.prescale)

                row, last = first + offset + part, first + width - 1
                each_column(code, given.y, row, last, (0, given.features), lanes, keep)
            if self.summand.expands:
                with code.branch(given.expands != 0):
                    norms = code.variable(0, Type(DOUBLE.element, panel))
                    with self._adding_squares(norms) as (run, add), code.loop(*run, 1, True) as k:
                        at = start + k * panel
                        centred = self._centred((scratch.columns + at).load(panel), k)
                        (scratch.centred_columns + at).store(centred)
                        add(centred)
                    (scratch.column_norms + offset).store(norms.value.to(self.registers.element))

    def _read(self, point: Pointer, k: Value) -> Value:
        """A vector of features, with zeros past the last."""
        vector = self.registers.vector(self.registers.lanes)
        return (point + k).load(
            vector.lanes, self.code.first_lanes(self.given.features - k, vector)
        )

    @contextlib.contextmanager
    def _adding_squares(
        self, total: Variable, step: int = 1
    ) -> Iterator[tuple[tuple[Value, Value], Callable[[Value], None]]]:
        """A loop over runs of features, with a function that adds squares to `total`."""
        code, given, reach = self.code, self.given, self.given.run * step
        with code.loop(0, given.features, reach, never_empty=True) as start:
            part = code.variable(0, total.value.type)

            def add(value: Value) -> None:
                value = value.to(DOUBLE.element)
                part.value += value * value

            yield (start, (start + reach).at_most(given.features)), add
            total.value += part.value

    def tile(self, row: Value, first: Value, offset: Value, width: Value) -> None:
        code, given, scratch = self.code, self.given, self.scratch
        misses = code.variable(scratch.misses.load().to("i64"))
        copied, top = code.variable(given.expands == 0), (given.expands == 0).select(row, 0)
        with code.loop(0, width, self.registers.panel, never_empty=True) as j:
            out, column = Matrix(given.out.start + j, given.out.stride), offset + j
            undone = code.variable(1, Type("i1"))
            if self.summand.expands:
                with code.branch((given.expands != 0) & (misses.value == 0)):
                    last = first + offset + width - 1
                    undone.value = ~self._expand(row, first, column, last, out)
                    misses.value = undone.value.to("i64") * (_TILES_AFTER_A_MISS + 1)
                misses.value = (misses.value - 1).at_least(0)
                with code.branch(undone.value & ~copied.value):
                    self._copy_rows(row, self.registers.rows, given.n - 1)
                    copied.value = undone.value
            for weighted in (False, True):
                with code.branch(undone.value & (given.weights.is_given == weighted)):
                    terms = functools.partial(self._terms, weighted, top, column)
                    for r, total in enumerate(self._sums(terms, given.features, out)):
                        out.row(r).store(total)
        scratch.misses.store(misses.value.to(self.registers.element))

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

    def _expand(self, row: Value, first: Value, column: Value, last: Value, out: Matrix) -> Value:
        """Writes the tile from the norm expansion, and returns whether it could be kept."""
        code, given, scratch, panel = self.code, self.given, self.scratch, self.registers.panel
        records, ys = self._records(row), scratch.centred_columns + column * given.features

        def terms(number: Value) -> Iterator[Value]:
            record = records + number * _RECORD
            (record + _RECORDS_AHEAD * _RECORD).prefetch()
            y = (ys + _integer(record + _PLACE).load().to("i64")).load(panel)
            return ((record + r).load() * y for r in range(self.registers.rows))

        products = self._sums(terms, _integer(records + _COUNT).load().to("i64"), out)
        b = (scratch.column_norms + column).load(panel)
        norms = [(scratch.row_norms + (row + r)).load() for r in range(len(products))]
        distances = [(a + b + ab).at_least(0) for a, ab in zip(norms, products, strict=True)]
        for r, values in enumerate(distances):
            out.row(r).store(values)

        def is_risky(values: Value, a: Value) -> Value:
            # NaN and overflow fail both comparisons.
            apart = values - (a + b) * given.close_ratio > given.underflow
            return ~(apart | (a + b < given.safe_norms))

        def risky(r: Any) -> Value:
            return is_risky(out.row(r).load(panel), (scratch.row_norms + (row + r)).load())

        count = code.variable(0, INDEX)
        nearest = functools.reduce(Value.at_most, distances)
        with code.branch(is_risky(nearest, functools.reduce(Value.at_least, norms)).any()):
            for r in range(len(norms)):
                count.value += risky(r).lane_bits().intrinsic("ctpop")
        kept = count.value <= (given.features >> 2).at_most(len(norms) * panel // 8)
        with (
            code.branch(kept & (count.value > 0), rarely=True),
            code.loop(0, len(norms), never_empty=True) as at,
            code.each_bit(risky(at).lane_bits()) as lane,
        ):
            exact = self._distance(row + at, (first + column + lane).at_most(last))
            (out.row(at) + lane).store(exact)
        return kept

    def _distance(self, row: Value, column: Value) -> Value:
        """Of one pair, from its direct differences."""
        code, given, lanes = self.code, self.given, self.registers.lanes
        x, y = given.x.row(row.at_most(given.n - 1)), given.y.row(column)
        total = code.variable(0, Type(DOUBLE.element, lanes))
        with self._adding_squares(total, lanes) as (run, add), code.loop(*run, lanes, True) as k:
            difference = self._read(x, k) * given.prescale - self._read(y, k) * given.prescale
            add(difference * (self.scratch.weights + k).load(lanes))
        return total.value.sum().to(self.registers.element)


def _median(rows: list[Pointer], read: Callable[[Pointer], Value]) -> Value:
    """Of the medians of each third."""
    if len(rows) == 1:
        return read(rows[0])
    a, b, c = (_median(rows[start::3], read) for start in range(3))
    return a.at_most(b).at_least(a.at_least(b).at_most(c))


def _integer(place: Pointer) -> Pointer:
    return Pointer(place.address, "i32")
