"""Code for squared distances by the guarded norm expansion, centred on each call's own rows.

Whatever the guard rejects is summed directly, and so is every call whose frame does not `expand`.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

from gramian._engines.host.compiled.frames import Matrix
from gramian._engines.host.compiled.ir import DOUBLE, INDEX, Pointer, Type, Value, Variable
from gramian._engines.host.compiled.statistics import RECORD, Writer
from gramian._engines.host.compiled.transposing import each_column

# After a tile that the expansion could not do, this many go straight to direct differences.
_TILES_AFTER_A_MISS = 8
# A tile's centred rows are packed as a record for each feature in which they are not all 0. After
# the coordinates it says where that feature lies in a panel; the first also has their number.
_PLACE, _COUNT = 6, 7
_RECORDS_AHEAD = 16


class ExpandingWriter(Writer):
    def _pack_rows(self, first: Value) -> None:
        """A stack never expands, so there the first row is 0."""
        code, given = self.code, self.given
        self.scratch.misses.store(0)
        with code.branch(given.expands == 0):
            super()._pack_rows(first)
        with code.branch(given.expands != 0):
            self._find_centre()
            with code.loop(0, given.n, self.registers.rows, never_empty=True) as top:
                self._centre_rows(top)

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
        return self.scratch.centred_rows + top // self.registers.rows * self.given.features * RECORD

    def _centre_rows(self, top: Value) -> None:
        code, given, records = self.code, self.given, self._records(top)
        last = (top + self.registers.rows).at_most(given.n) - 1
        count, norms = code.variable(0, INDEX), code.variable(0, Type(DOUBLE.element, RECORD))
        with self._adding_squares(norms) as (features, add):

            def keep(k: Value, coordinates: Value) -> None:
                centred = self._centred(coordinates * given.prescale, k)
                record = records + count.value * RECORD
                record.store(centred * -2)
                _integer(record + _PLACE).store((k * self.registers.panel).to("i32"))
                count.value += (centred != 0).any().to("i64")
                add(centred)

            each_column(code, given.x, top, last, features, RECORD, keep)
        _integer(records + _COUNT).store(count.value.at_least(1).to("i32"))
        (self.scratch.row_norms + top).store(norms.value.to(self.registers.element))

    def _pack_panel(self, first: Value, offset: Value, last: Value) -> None:
        super()._pack_panel(first, offset, last)
        code, given, scratch, panel = self.code, self.given, self.scratch, self.registers.panel
        with code.branch(given.expands != 0):
            norms = code.variable(0, Type(DOUBLE.element, panel))
            with self._adding_squares(norms) as (run, add), code.loop(*run, 1, True) as k:
                at = offset * given.features + k * panel
                centred = self._centred((scratch.columns + at).load(panel), k)
                (scratch.centred_columns + at).store(centred)
                add(centred)
            (scratch.column_norms + offset).store(norms.value.to(self.registers.element))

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
            out, column, undone = self._out(j), offset + j, code.variable(1, Type("i1"))
            with code.branch((given.expands != 0) & (misses.value == 0)):
                undone.value = ~self._expand(row, first, column, first + offset + width - 1, out)
                misses.value = undone.value.to("i64") * (_TILES_AFTER_A_MISS + 1)
            misses.value = (misses.value - 1).at_least(0)
            with code.branch(undone.value):
                with code.branch(~copied.value):
                    self._copy_rows(row, self.registers.rows, given.n - 1)
                    copied.value = undone.value
                self._directly(top, column, out)
        scratch.misses.store(misses.value.to(self.registers.element))

    def _expand(self, row: Value, first: Value, column: Value, last: Value, out: Matrix) -> Value:
        """Writes the tile from the norm expansion, and returns whether it could be kept."""
        code, given, scratch, panel = self.code, self.given, self.scratch, self.registers.panel
        records, ys = self._records(row), scratch.centred_columns + column * given.features

        def terms(number: Value) -> Iterator[Value]:
            record = records + number * RECORD
            (record + _RECORDS_AHEAD * RECORD).prefetch()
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
