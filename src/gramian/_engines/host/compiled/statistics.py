"""Code that sums a statistic in registers, for a few rows against a run of columns.

Its module has three functions, each of which takes `FRAME`. `rows` copies X into scratch memory,
`columns` copies a block of Y into panels that hold one feature after another, and `tile` sums.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from gramian._core.expression import Recording
from gramian._engines.host.compiled.frames import FUNCTION, INTEGER, MATRIX, NUMBER, Frame, Matrix
from gramian._engines.host.compiled.ir import DOUBLE, INDEX, Code, Module, Pointer, Type, Value
from gramian._engines.host.compiled.operations import emit
from gramian._engines.host.compiled.registers import Registers, rounded_up
from gramian._engines.host.compiled.transposing import each_column

FUNCTIONS = {"rows": 1, "columns": 2, "tile": 4}  # and how many indices each takes
# How the frame of any statistic starts. Without functions, `out` is a whole finished tile.
HEAD = {"out": MATRIX, "slots": INTEGER, "cap": NUMBER, **dict.fromkeys(FUNCTIONS, FUNCTION)}
FRAME = Frame(
    **HEAD,  # the scratch memory follows `out`
    n=INTEGER,
    block=INTEGER,
    features=INTEGER,
    run=INTEGER,  # the most features in one running sum
    prescale=NUMBER,  # a power of two, which every coordinate is multiplied by
    weights=MATRIX,  # if given, each difference is multiplied by its own
    safe_norms=NUMBER,
    close_ratio=NUMBER,
    underflow=NUMBER,
    x=MATRIX,
    y=MATRIX,
    centre=MATRIX,  # if given, the norm expansion is tried first
)
# After a tile that the expansion could not do, this many go straight to direct differences.
_TILES_AFTER_A_MISS = 8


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
    column_norms: Any
    misses: Any
    row_norms: Any

    @classmethod
    def sizes(cls, registers: Registers, n: Any, block: Any, features: Any, expands: Any) -> Any:
        n = rounded_up(n, registers.rows)
        columns, rows = block * features, n * rounded_up(features, registers.lanes)
        return cls(columns, rows, columns * expands, rows * expands, block, registers.lanes, n)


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
        expands = given.centre.is_given.to("i64")
        starts = [given.out.row(registers.rows)]
        for size in Regions.sizes(registers, given.n, given.block, given.features, expands)[:-1]:
            starts.append(starts[-1] + size)
        self.scratch = Regions(*starts)

    def rows(self, first: Value) -> None:
        code, given, scratch, lanes = self.code, self.given, self.scratch, self.registers.lanes
        vector = self.registers.vector(lanes)
        # The profile reads past a ragged edge, where stray subnormal numbers would be slow.
        with code.loop(0, given.out.stride * self.registers.rows, lanes) as at:
            (given.out.start + at).store(code.like(0, vector))
        scratch.misses.store(0)
        with code.loop(0, rounded_up(given.n, self.registers.rows)) as i:
            source, start = given.x.row(first + i.at_most(given.n - 1)), i * self.pitch

            with code.loop(0, given.features, lanes, never_empty=True) as k:
                (scratch.rows + (start + k)).store(self._read(source, k) * given.prescale)

            def centred(k: Value) -> Value:
                value = self._difference(
                    (scratch.rows + (start + k)).load(lanes), given.centre.start, k, self._read
                )
                (scratch.centred_rows + (start + k)).store(value * -2)
                return value

            if self.summand.expands:
                with code.branch(given.centre.is_given):
                    norm = self._squares(centred, lanes, lanes).sum()
                    (scratch.row_norms + i).store(norm.to(vector.element))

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

            def centred(k: Value) -> Value:
                at = start + k * panel
                value = (scratch.columns + at).load(panel)
                value = self._difference(
                    value, given.centre.start, k, lambda values, k: (values + k).load()
                )
                (scratch.centred_columns + at).store(value)
                return value

            if self.summand.expands:
                with code.branch(given.centre.is_given):
                    norms = self._squares(centred, 1, panel)
                    (scratch.column_norms + offset).store(norms.to(self.registers.element))

    def _read(self, point: Pointer, k: Value) -> Value:
        """A vector of features, with zeros past the last."""
        vector = self.registers.vector(self.registers.lanes)
        return (point + k).load(
            vector.lanes, self.code.first_lanes(self.given.features - k, vector)
        )

    def _difference(
        self, point: Value, other: Pointer, k: Value, read: Callable[[Pointer, Value], Value]
    ) -> Value:
        given = self.given
        value = self.code.variable(point - read(other, k) * given.prescale)
        with self.code.branch(given.weights.is_given):
            value.value *= read(given.weights.start, k)
        return value.value

    def _squares(self, values: Callable[[Value], Value], step: int, lanes: int) -> Value:
        """Σ values(k)² over the features, in float64."""
        code, given, wide = self.code, self.given, Type(DOUBLE.element, lanes)
        total, reach = code.variable(0, wide), given.run * step
        with code.loop(0, given.features, reach, never_empty=True) as start:
            part = code.variable(0, wide)
            with code.loop(start, (start + reach).at_most(given.features), step, True) as k:
                value = values(k).to(wide.element)
                part.value += value * value
            total.value += part.value
        return total.value

    def tile(self, row: Value, first: Value, offset: Value, width: Value) -> None:
        code, given, scratch = self.code, self.given, self.scratch
        misses = code.variable(scratch.misses.load().to("i64"))
        with code.loop(0, width, self.registers.panel, never_empty=True) as j:
            out, column = Matrix(given.out.start + j, given.out.stride), offset + j
            undone = code.variable(1, Type("i1"))
            if self.summand.expands:
                with code.branch(given.centre.is_given & (misses.value == 0)):
                    last = first + offset + width - 1
                    undone.value = ~self._expand(row, first, column, last, out)
                    misses.value = undone.value.to("i64") * (_TILES_AFTER_A_MISS + 1)
                misses.value = (misses.value - 1).at_least(0)
            for weighted in (False, True):
                with code.branch(undone.value & (given.weights.is_given == weighted)):
                    term = functools.partial(self._term, weighted)
                    sums = self._sums(term, scratch.rows, scratch.columns, row, column, out)
                    for r, total in enumerate(sums):
                        out.row(r).store(total)
        scratch.misses.store(misses.value.to(self.registers.element))

    def _term(self, weighted: bool, x: Value, y: Value, k: Value) -> Value:
        graph, constants = self.summand.weighted if weighted else self.summand.plain
        inputs = [x, y, (self.given.weights.start + k).load()] if weighted else [x, y]
        return emit(graph, inputs, [self.code.like(c, x.type) for c in constants])

    def _sums(
        self,
        term: Callable[[Value, Value, Value], Value],
        xs: Pointer,
        ys: Pointer,
        row: Value,
        column: Value,
        out: Matrix,
    ) -> list[Value]:
        """Σₖ term(xₖ, yₖ, k) for each of the rows. Between runs of features, `out` holds it."""
        code, given, panel = self.code, self.given, self.registers.panel
        points = [xs + (row + r) * self.pitch for r in range(self.registers.rows)]
        ys, zero = ys + column * given.features, code.like(0, self.registers.vector(panel))
        sums = [code.variable(zero) for _ in points]
        with code.loop(0, given.features, given.run, never_empty=True) as start:
            stop = (start + given.run).at_most(given.features)
            for total in sums:
                total.value = zero
            with code.loop(start, stop, never_empty=True) as k:
                y = (ys + k * panel).load(panel)
                for total, point in zip(sums, points, strict=True):
                    total.value += term((point + k).load(), y, k)
            with code.branch(start > 0):
                for r, total in enumerate(sums):
                    total.value += out.row(r).load(panel)
            with code.branch(stop < given.features):
                for r, total in enumerate(sums):
                    out.row(r).store(total.value)
        return [total.value for total in sums]

    def _expand(self, row: Value, first: Value, column: Value, last: Value, out: Matrix) -> Value:
        """Writes the tile from the norm expansion, and returns whether it could be kept."""
        code, given, scratch, panel = self.code, self.given, self.scratch, self.registers.panel
        sides = scratch.centred_rows, scratch.centred_columns
        products = self._sums(lambda x, y, k: x * y, *sides, row, column, out)
        b = (scratch.column_norms + column).load(panel)
        norms = [(scratch.row_norms + (row + r)).load() for r in range(len(products))]
        for r, (a, product) in enumerate(zip(norms, products, strict=True)):
            out.row(r).store((a + b + product).at_least(0))

        def risky(r: Any) -> Value:
            # NaN and overflow fail both comparisons.
            both = (scratch.row_norms + (row + r)).load() + b
            apart = out.row(r).load(panel) - both * given.close_ratio > given.underflow
            return ~(apart | (both < given.safe_norms))

        count = code.variable(0, INDEX)
        with code.branch(~(functools.reduce(Value.at_least, norms) + b < given.safe_norms).all()):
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
        x, y, lanes = (
            self.scratch.rows + row * self.pitch,
            self.given.y.row(column),
            self.registers.lanes,
        )
        squares = self._squares(
            lambda k: self._difference((x + k).load(lanes), y, k, self._read), lanes, lanes
        )
        return squares.sum().to(self.registers.element)
