"""Code for a statistic of CSR points, in float64. Its costs follow the stored entries.

It has the functions of `statistics`, and its frame starts as that one does. Products are scattered
from Y's entries listed by feature. Direct sums walk along two rows side by side.
"""

from typing import NamedTuple

from gramian._core.expression import Recording
from gramian._engines.host.compiled import statistics
from gramian._engines.host.compiled.frames import (
    INDEX_MATRIX,
    INTEGER,
    WIDE_MATRIX,
    WIDE_NUMBER,
    Frame,
)
from gramian._engines.host.compiled.ir import DOUBLE, INDEX, Code, Pointer, Type, Value
from gramian._engines.host.compiled.operations import emit
from gramian._engines.host.compiled.registers import Registers

_MATRICES = "x", "y", "left", "right"  # the points; and for products, X's and Y's by feature
_PARTS = {"starts": INDEX_MATRIX, "places": INDEX_MATRIX, "values": WIDE_MATRIX}
FRAME = Frame(
    **statistics.HEAD,
    n=INTEGER,
    sums=WIDE_MATRIX,
    **{f"{matrix}_{part}": kind for matrix in _MATRICES for part, kind in _PARTS.items()},
    x_norms=WIDE_MATRIX,  # if given, products make the norm expansion
    y_norms=WIDE_MATRIX,
    weights=WIDE_MATRIX,
    scale=WIDE_NUMBER,  # the weight of every feature, if they have none of their own
    gain=WIDE_NUMBER,
    safe_norms=WIDE_NUMBER,
    close_ratio=WIDE_NUMBER,
    underflow=WIDE_NUMBER,
)
_PAST_THE_END = 1 << 62


class _Rows(NamedTuple):
    starts: Pointer
    places: Pointer
    values: Pointer

    def bounds(self, row: Value) -> tuple[Value, Value]:
        return (self.starts + row).load(), (self.starts + (row + 1)).load()


class SparseWriter:
    def __init__(
        self, code: Code, frame: Value, contribution: Recording, registers: Registers
    ) -> None:
        self.code, self.contribution, self.registers = code, contribution, registers
        self.given = given = FRAME.read(Pointer(frame, "i64"), registers.element)
        self.x, self.y, self.left, self.right = (
            _Rows(*(getattr(given, f"{matrix}_{part}").start for part in _Rows._fields))
            for matrix in _MATRICES
        )
        self.vector = Type(DOUBLE.element, registers.step)

    def rows(self, *indices: Value) -> None:
        """Nothing is copied."""

    columns = rows

    def tile(self, top: Value, first: Value, offset: Value, width: Value) -> None:
        """A call's columns are one block and one chunk, so `first` is 0."""
        code, given, step = self.code, self.given, self.registers.step
        with code.loop(top, (top + self.registers.rows).at_most(given.n), never_empty=True) as row:
            out = given.out.row(row - top)
            with code.branch(self.left.starts.is_given):
                self._scatter(row, offset + width)
            with code.loop(0, width, step, never_empty=True) as j:
                values, risky = self._from_products(row, offset + j)
                (out + j).store((values * given.gain).to(self.registers.element))
                real = code.like(-1, INDEX) >> (64 - (width - j).at_most(step))
                with code.each_bit(risky & real) as lane:
                    exact = self._directly(row, offset + j + lane)
                    (out + (j + lane)).store(exact.to(self.registers.element))

    def _scatter(self, row: Value, columns: Value) -> None:
        code, sums, left, right = self.code, self.given.sums.start, self.left, self.right
        with code.loop(0, columns, self.vector.lanes, never_empty=True) as j:
            (sums + j).store(code.like(0, self.vector))
        first, stop = left.bounds(row)

        def partners(entry: Value) -> tuple[Value, Value]:
            return right.bounds((left.places + entry.at_most(stop - 1)).load())

        with code.branch(first < stop):
            # Each list's end is mispredicted, so the next one's bounds are loaded before that.
            ahead = [code.variable(bound) for bound in partners(first)]
            with code.loop(first, stop, never_empty=True) as entry:
                value, bounds = (left.values + entry).load(), (ahead[0].value, ahead[1].value)
                ahead[0].value, ahead[1].value = partners(entry + 1)
                for array in (right.places, right.values):
                    (array + ahead[0].value).prefetch()
                with code.loop(*bounds) as other:
                    product = value * (right.values + other).load()
                    (sums + (right.places + other).load()).increase(product)

    def _from_products(self, row: Value, column: Value) -> tuple[Value, Value]:
        """A step of the statistic, and the bits of the lanes that must be summed directly."""
        code, given, lanes = self.code, self.given, self.vector.lanes
        values, risky = code.variable(0, self.vector), code.variable(-1, INDEX)
        with code.branch(self.left.starts.is_given):
            values.value, risky.value = (given.sums.start + column).load(lanes), code.like(0, INDEX)
        with code.branch(given.x_norms.is_given):
            norms = (given.x_norms.start + row).load() + (given.y_norms.start + column).load(lanes)
            values.value = (norms - values.value * 2).at_least(0)
            apart = values.value - norms * given.close_ratio > given.underflow
            risky.value = (~(apart | (norms < given.safe_norms))).lane_bits()
        return values.value, risky.value

    def _directly(self, row: Value, column: Value) -> Value:
        code, given, (graph, constants) = self.code, self.given, self.contribution
        (i, x_stop), (j, y_stop) = self.x.bounds(row), self.y.bounds(column)
        x_at, y_at = code.variable(i), code.variable(j)
        total, lost = code.variable(0, DOUBLE), code.variable(0, DOUBLE)

        def remains() -> Value:
            return (x_at.value < x_stop) | (y_at.value < y_stop)

        def entry(rows: _Rows, at: Value, stop: Value) -> tuple[Value, Value]:
            place, value = code.variable(_PAST_THE_END, INDEX), code.variable(0, DOUBLE)
            with code.branch(at < stop):
                place.value, value.value = (rows.places + at).load(), (rows.values + at).load()
            return place.value, value.value

        with code.branch(remains()), code.repeat(remains):
            k, x = entry(self.x, x_at.value, x_stop)
            other, y = entry(self.y, y_at.value, y_stop)
            in_x, in_y, weight = k <= other, other <= k, code.variable(given.scale)
            with code.branch(given.weights.is_given):
                weight.value = (given.weights.start + k.at_most(other)).load()
            inputs = in_x.select(x, 0), in_y.select(y, 0), weight.value
            term = emit(graph, inputs, [code.like(c, DOUBLE) for c in constants])
            # Compensated, since a row may be long. No term of a distance is negative.
            grown = total.value + term
            lost.value += (total.value.at_least(term) - grown) + total.value.at_most(term)
            total.value = grown
            x_at.value, y_at.value = x_at.value + in_x.to("i64"), y_at.value + in_y.to("i64")
        return (lost.value == lost.value).select(total.value + lost.value, total.value)
