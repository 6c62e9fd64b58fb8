"""Spreads values at points onto products of polynomials in each feature, and gathers them back."""

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from gramian._arrays.libraries import FLOAT64
from gramian._engines.host.compiled.frames import INDEX_MATRIX, INTEGER, MATRIX, Frame
from gramian._engines.host.compiled.ir import Code, Pointer, Value
from gramian._engines.host.compiled.registers import Registers
from gramian._engines.host.compiled.target import Target

WIDTH_STEP = 4
_FRAME = Frame(
    count=INTEGER,
    groups=INDEX_MATRIX["count", 2],
    origins=MATRIX["count", "d"],
    scales=MATRIX["count", "d"],
    strides=INDEX_MATRIX[2, "d"],
    table=MATRIX["width", "width"],
    points=MATRIX["d", "n"],
    values=MATRIX[1, "n"],
    tensors=MATRIX["count", "entries"],
)


class Stencil(NamedTuple):
    """Column j of `table` is polynomial j, by rising powers.

    Points come in groups, each with its own tensor, origin and scale. The polynomials take
    (point − origin) × scale. If the stencil `slides`, the whole part of that moves it along the
    tensor, and they take the fraction, stretched to [−1, 1].
    """

    table: np.ndarray
    slides: bool
    target: Target

    def spread(self, tensors: np.ndarray, values: np.ndarray, groups: "Groups") -> None:
        """Adds to the tensors."""
        self._run(tensors, values, groups, spreads=True)

    def gather(self, tensors: np.ndarray, values: np.ndarray, groups: "Groups") -> None:
        """Adds to the values."""
        self._run(tensors, values, groups, spreads=False)

    def _run(self, tensors: np.ndarray, values: np.ndarray, at: "Groups", spreads: bool) -> None:
        (d, n), width = at.points.shape, len(self.table)
        assert (tensors.flags.c_contiguous, tensors.ndim, width % WIDTH_STEP) == (True, d + 1, 0)
        assert min(tensors.shape[1:]) >= width
        assert 0 <= at.bounds.min() <= at.bounds.max() <= n
        shape = np.array([tensors.shape[1:], [math.prod(tensors.shape[a + 2 :]) for a in range(d)]])
        arrays = self.table, at.points, values[None], tensors.reshape(len(tensors), -1)
        frame = _FRAME.fill(FLOAT64, at.bounds, at.origins, at.scales, shape, *arrays)
        registers = Registers.of(self.target, FLOAT64)
        _FRAME.routine(_write, registers, d, width, self.slides, spreads).run(frame)


class Groups(NamedTuple):
    points: np.ndarray  # a column for each
    bounds: np.ndarray  # the start and stop of each group
    origins: np.ndarray
    scales: np.ndarray


def _write(
    code: Code, frame: Any, _: Registers, features: int, width: int, slides: bool, spreads: bool
) -> None:
    sizes, strides = (frame.strides.numbers(features, row) for row in range(2))

    def polynomials(at: Value) -> Value:
        # Even and odd powers apart, which halves the chain of dependent instructions.
        square, terms = at * at, [frame.table.row(k).load(width) for k in range(width)]
        even, odd = (
            functools.reduce(lambda total, term: total * square + term, terms[first::-2])
            for first in (-2, -1)
        )
        return odd * at + even

    def spread(place: Pointer, weights: list[Value], value: Value) -> None:
        if len(weights) == 1:
            return place.increase(weights[0] * value)
        for lane in range(width):
            spread(place, weights[1:], weights[0].lane(lane) * value)
            place += strides[-len(weights)]

    def gather(place: Pointer, weights: list[Value]) -> Value:
        """A vector along the last axis."""
        if not weights:
            return place.load(width)
        stride = strides[-1 - len(weights)]
        terms = (
            gather(place + stride * lane, weights[1:]) * weights[0].lane(lane)
            for lane in range(width)
        )
        return functools.reduce(operator.add, terms)

    with code.loop(0, frame.count) as group:
        origins, scales = (m.numbers(features, group) for m in (frame.origins, frame.scales))
        with code.loop(*frame.groups.numbers(2, group)) as point:
            place, weights = frame.tensors.row(group), []
            for a in range(features):
                at = ((frame.points.row(a) + point).load() - origins[a]) * scales[a]
                if slides:
                    cell = at.to("i64").at_least(0).at_most(sizes[a] - width)
                    at, place = (at - cell.to("double")) * 2 - 1, place + cell * strides[a]
                weights.append(polynomials(at))
            value = frame.values.start + point
            # Two axes are unrolled; a third would take too long to compile.
            outer = weights.pop(0) if features == 3 else code.like(1, weights[0].type)
            with code.loop(0, width if features == 3 else 1, never_empty=True) as lane:
                plane = place + lane * strides[0]
                if spreads:
                    spread(plane, weights, outer.lane(lane) * value.load())
                else:
                    terms = gather(plane, weights[:-1]) * weights[-1]
                    parts = (terms.pick(range(k, k + 4)) for k in range(0, width, WIDTH_STEP))
                    total = functools.reduce(operator.add, parts).sum()
                    value.increase(total * outer.lane(lane))
