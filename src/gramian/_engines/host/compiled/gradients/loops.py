"""The code of a backward pass, as a reducer.

Each row of a tile turns slopes and the cotangent into weights. Then, feature by feature, the tile's
weights are summed against the statistic's slope along its rows and down its columns at once.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from gramian._core.expression import Graph, Recording
from gramian._engines.host.compiled.frames import INTEGER, MATRIX, WIDE_MATRIX, Frame, Matrix
from gramian._engines.host.compiled.ir import Value
from gramian._engines.host.compiled.maths.exponential import exp, exp_of_minus
from gramian._engines.host.compiled.nest import Emitter, Masking, Nest, Sweep
from gramian._engines.host.compiled.operations import emit_each, instructions
from gramian._engines.host.compiled.reducers.base import Reducer, pack_operand
from gramian._engines.host.compiled.reducers.product import add_to_totals, clear_sums
from gramian._engines.host.compiled.registers import Registers
from gramian._engines.host.schedule import Appetite

_LARGEST = {32: 1e38, 64: 1e308}
# The cotangent of pair (i, j) is left[i, j] if there are no `vectors`, and else left[i] · right[j].
_FRAME = Frame(
    scratch=MATRIX,
    constants=MATRIX,
    totals=WIDE_MATRIX,
    vectors=INTEGER,
    left=MATRIX["n", "terms"],
    right=MATRIX["m", "vectors"],
    peaks=MATRIX["n", 1],
    log_weights=MATRIX["m", 1],
    by_operand=WIDE_MATRIX["vectors", "m"],  # for the weights, then each vector but the first
)
# One follows for each channel.
CHANNEL = Frame(
    features=INTEGER,
    scale=MATRIX[1, "features"],
    x=MATRIX["n", "features"],
    y=MATRIX["m", "features"],
    by_x=WIDE_MATRIX["n", "features"],
    by_y=WIDE_MATRIX["features", "m"],
    by_scale=WIDE_MATRIX[1, "features"],
)


class Summed(NamedTuple):
    """A channel's `Pull.recording`, and which of its three sums are taken."""

    recording: Recording
    by_x: bool
    by_y: bool
    by_scale: bool


class _Backward(Emitter):
    def __init__(self, nest: Nest, reducer: "Backward") -> None:
        super().__init__(nest, reducer)
        given = self.given
        self.constants = given.constants.numbers(reducer.constants)
        self._free = given.scratch
        self.log_weights, self.right, self.operand_sums = map(
            self._take, (1, given.vectors, given.vectors)
        )
        self.channels = [nest.read(CHANNEL) for _ in reducer.channels]
        for channel, summed in zip(self.channels, reducer.channels, strict=True):
            channel.summed, channel.weights = summed, self._take(self.registers.rows)
            channel.packed, channel.column_sums = map(self._take, [channel.features] * 2)

    def _take(self, rows: Any) -> Matrix:
        taken, self._free = self._free, Matrix(self._free.row(rows), self._free.stride)
        return taken

    def begin_block(self, first: Value, width: Value) -> None:
        nest, given = self.nest, self.given
        if not self.reducer.is_dense:
            pack_operand(nest, given.right, given.vectors, self.right, first, width)
        if self.reducer.logarithm:
            with self.code.branch(given.log_weights.is_given):
                pack_operand(nest, given.log_weights, 1, self.log_weights, first, width)
        if self.reducer.by_operand:
            clear_sums(nest, self.operand_sums, given.vectors, width)
        for channel in self.channels:
            pack_operand(nest, channel.y, channel.features, channel.packed, first, width)
            if channel.summed.by_y:
                clear_sums(nest, channel.column_sums, channel.features, width)

    def end_block(self, first: Value, width: Value) -> None:
        nest, given = self.nest, self.given
        if self.reducer.by_operand:
            add_to_totals(nest, self.operand_sums, given.vectors, given.by_operand, first, width)
        for channel in self.channels:
            if channel.summed.by_y:
                sums, features = channel.column_sums, channel.features
                add_to_totals(nest, sums, features, channel.by_y, first, width)

    def row(self, sweep: Sweep) -> None:
        code, registers, count = self.code, self.registers, len(self.channels)
        places = [channel.weights.row(sweep.row - sweep.top) for channel in self.channels]
        outputs = self.reducer.graph[-1].arguments
        totals = [code.variable(0, registers.vector(registers.lanes)) for _ in outputs[count:]]
        mask = Masking(sweep)
        with code.loop(0, sweep.width, registers.step, never_empty=True) as j:
            factor = self._cotangent(sweep, j)
            if self.reducer.logarithm:
                factor = self._shared(sweep, j, factor, mask)
            slopes = emit_each(self.reducer.graph, sweep.inputs(j), self.constants, self.nest.caps)
            weights = [code.variable(slope * factor) for slope in slopes]
            if self.reducer.logarithm:  # the log of 0 has an infinite slope, and no share
                for weight in weights:
                    weight.value = (factor == 0).select(0, weight.value)
            mask(j, weights, 0.0)
            for place, weight in zip(places, weights, strict=False):
                (place + j).store(weight.value)
            for total, weight in zip(totals, weights[count:], strict=True):
                total.value += weight.value.sum(registers.lanes)
        for number, total in enumerate(totals):
            (self.given.totals.start + number).increase(total.value.sum())

    def _cotangent(self, sweep: Sweep, j: Value) -> Value:
        code, step, left = self.code, self.registers.step, self.given.left.row(sweep.row)
        if self.reducer.is_dense:
            place, count = left + (sweep.column + j), sweep.width - j
            value = code.variable(0, self.registers.vector(step))
            with code.branch(count >= step):
                value.value = place.load(step)
            with code.branch(count < step, rarely=True):
                value.value = place.load(step, code.first_lanes(count, value.value.type))
            return value.value
        at = sweep.offset + j
        value = code.variable((self.right.start + at).load(step) * left.load())
        with code.loop(1, self.given.vectors) as k:
            value.value += (self.right.row(k) + at).load(step) * (left + k).load()
        return value.value

    def _shared(self, sweep: Sweep, j: Value, factor: Value, mask: Masking) -> Value:
        """`factor` times each pair's share. Its log has the bits that the peak was found among."""
        code, given, step, at = self.code, self.given, self.registers.step, sweep.offset + j
        logs, peak = code.variable(sweep.values(j)), given.peaks.row(sweep.row).load()
        mask(j, [logs], -math.inf)
        unweighted = logs.value
        with code.branch(given.log_weights.is_given):
            logs.value += (self.log_weights.start + at).load(step)
        shares = exp_of_minus(peak - logs.value)
        if self.reducer.by_operand:
            # A weight of 0 has no share, but it has a gradient.
            rate = shares if self.reducer.by_operand == "logs" else exp(unweighted - peak)
            (self.operand_sums.start + at).increase((factor == 0).select(0, rate * factor))
            with code.loop(1, given.vectors) as k:
                cotangent = (given.left.row(sweep.row) + k).load()
                (self.operand_sums.row(k) + at).increase(shares * cotangent)
        return shares * factor

    def end_tile(self, top: Value, offset: Value, width: Value) -> None:
        code, n, registers = self.code, self.nest.rows.stop, self.registers
        for channel in self.channels:
            with code.loop(n - top, registers.rows) as r, code.loop(0, width, registers.lanes) as j:
                (channel.weights.row(r) + j).store(code.like(0, registers.vector(registers.lanes)))
            rows = [(top + r).at_most(n - 1) for r in range(registers.rows)]
            with code.loop(0, channel.features, never_empty=True) as k:
                self._pull(channel, rows, k, offset, width)

    def _pull(self, channel: Any, rows: list[Value], k: Value, offset: Value, width: Value) -> None:
        code, lanes = self.code, self.registers.lanes
        (graph, numbers), by_x, by_y, by_scale = channel.summed
        vector = self.registers.vector(lanes)
        constants = [code.like(number, self.registers.vector(0)) for number in numbers]
        xs = [(channel.x.row(row) + k).load().wide(lanes) for row in rows]
        scale, zero = (channel.scale.start + k).load().wide(lanes), code.like(0, vector)
        ys, column_sums = (part.row(k) + offset for part in (channel.packed, channel.column_sums))
        weights = [channel.weights.row(r) for r in range(len(rows))]
        along, stretch = [code.variable(zero) for _ in rows], code.variable(zero)
        with code.loop(0, width, lanes, never_empty=True) as j:
            y, down, stretched = (ys + j).load(lanes), (column_sums + j).load(lanes), zero
            for x, row_weights, total in zip(xs, weights, along, strict=True):
                weight = (row_weights + j).load(lanes)
                slopes = emit_each(graph, [x, y, scale], constants)
                if by_x:
                    total.value = weight.intrinsic("fmuladd", slopes[0], total.value)
                if by_y:
                    down = weight.intrinsic("fmuladd", slopes[1], down)
                if by_scale:  # a far pair's square may overflow where its weight is 0
                    stretched += weight * slopes[2].at_most(_LARGEST[vector.bits])
            if by_y:
                (column_sums + j).store(down)
            if by_scale:
                stretch.value += stretched
        if by_x:
            for row, total in zip(rows, along, strict=True):
                (channel.by_x.row(row) + k).increase(total.value.sum())
        if by_scale:
            (channel.by_scale.start + k).increase(stretch.value.sum())


@dataclass(frozen=True)
class Backward(Reducer):
    """`graph` gives a slope for each channel, and then for each total."""

    graph: Graph
    constants: int
    channels: tuple[Summed, ...]
    is_dense: bool
    logarithm: bool  # the slopes are the log's, and a pair counts by its share of the row
    by_operand: str | None = None  # with `logarithm`: "logs" or "weights", as they were given
    vectors: int = 0
    widths: tuple[int, ...] = ()

    frame = _FRAME
    emitter = _Backward

    @property
    def code(self) -> Self:
        return replace(self, vectors=0, widths=())

    def scratch_rows(self, registers: Registers) -> int:
        return 1 + 2 * (self.vectors + sum(self.widths)) + registers.rows * len(self.channels)

    def appetite(self, registers: Registers) -> Appetite:
        features = sum(self.widths)
        operations = instructions(self.graph) + 2 * self.vectors + 20 * self.logarithm
        return Appetite(
            pair_nanoseconds=registers.nanoseconds(operations + 3 * features),
            column_nanoseconds=features + self.vectors,
            streamed_numbers=2 * features + self.vectors,
            operand_numbers=self.vectors,
            block_numbers=self.scratch_rows(registers),
            entry_bytes=registers.itemsize * self.is_dense,  # a cotangent may have to be copied
            tile_entries=self.is_dense << 20,
            sums_columns=True,
        )
