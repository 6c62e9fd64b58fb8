"""Spreads values at points onto products of polynomials in each feature, and gathers them back."""

import functools
import math
import operator
from typing import NamedTuple

import numpy as np

from gramian._arrays.libraries import FLOAT64, INT64
from gramian._engines.host.compiled import jit
from gramian._engines.host.compiled.frames import INDEX_MATRIX, INTEGER, MATRIX, Frame, located
from gramian._engines.host.compiled.ir import Module, Pointer, Value
from gramian._engines.host.compiled.registers import Registers
from gramian._engines.host.compiled.target import Target

WIDTH_STEP = 4
_FRAME = Frame(
    count=INTEGER,
    groups=INDEX_MATRIX,
    origins=MATRIX,
    scales=MATRIX,
    strides=INDEX_MATRIX,
    table=MATRIX,
    points=MATRIX,
    values=MATRIX,
    tensors=MATRIX,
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
        (d, n), count, width = at.points.shape, len(at.bounds), len(self.table)
        assert (tensors.flags.c_contiguous, tensors.ndim, width % WIDTH_STEP) == (True, d + 1, 0)
        assert min(tensors.shape[1:]) >= width
        assert 0 <= at.bounds.min() <= at.bounds.max() <= n
        shape = np.array([tensors.shape[1:], [math.prod(tensors.shape[a + 2 :]) for a in range(d)]])
        frame = _FRAME.pack(
            count,
            *located(at.bounds, INT64, (count, 2)),
            *located(at.origins, FLOAT64, (count, d)),
            *located(at.scales, FLOAT64, (count, d)),
            *located(shape, INT64, (2, d)),
            *located(self.table, FLOAT64, (width, width)),
            *located(at.points, FLOAT64, (d, n)),
            *located(values[None], FLOAT64, (1, n)),
            *located(tensors.reshape(count, -1), FLOAT64, (count, tensors[0].size)),
        )
        registers = Registers.of(self.target, FLOAT64)
        jit.compiled(write, d, width, self.slides, spreads, registers).run(frame)


class Groups(NamedTuple):
    points: np.ndarray  # a column for each
    bounds: np.ndarray  # the start and stop of each group
    origins: np.ndarray
    scales: np.ndarray


def write(features: int, width: int, slides: bool, spreads: bool, registers: Registers) -> Module:
    module, axes = registers.module(), range(features)
    with module.function("run") as (code, (address,)):
        frame = _FRAME.read(Pointer(address, "i64"), "double")
        sizes, strides = ([(frame.strides.row(i) + a).load() for a in axes] for i in range(2))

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
            first, last = ((frame.groups.row(group) + i).load() for i in range(2))
            origins = [(frame.origins.row(group) + a).load() for a in axes]
            scales = [(frame.scales.row(group) + a).load() for a in axes]
            with code.loop(first, last) as point:
                place, weights = frame.tensors.row(group), []
                for a in axes:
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
    return module
