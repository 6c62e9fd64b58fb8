"""One task of a backward pass: a block of the matrix, with sums of its own in float64."""

from typing import Any, NamedTuple

import numpy as np

from gramian._arrays.libraries import length, spans
from gramian._core.slots import Gradients, Slots
from gramian._engines.host.compiled.call import Call, Setting, Strip
from gramian._engines.host.compiled.gradients import chain
from gramian._engines.host.compiled.gradients.cotangents import Factors
from gramian._engines.host.compiled.gradients.loops import CHANNEL, Backward, Summed
from gramian._engines.host.compiled.gradients.pulls import Pull, pull_of
from gramian._engines.host.compiled.gradients.slopes import Slopes
from gramian._engines.host.compiled.recipe import Recipe
from gramian._engines.host.numpy import sides
from gramian._engines.host.tiles import is_passable


class Derivation:
    """What a kernel's gradients come to in compiled code, before any points are seen."""

    def __init__(self, recipe: Recipe, wanted: Slots) -> None:
        reduction: Any = recipe.structure.reduction
        self.wanted, self.slopes = wanted, (slopes := Slopes(recipe, wanted))
        parts = [recipe.ingredients[channel.source] for channel in slopes.channels]
        self.pulls = [pull_of(part.statistic, part.features, part.dtype) for part in parts]
        self.constants = np.array([slopes.recording.constants], recipe.ingredients[0].dtype)
        by_operand = None
        if "operand" in wanted:
            plain = getattr(reduction, "weighted", True) and not reduction.logarithmic
            by_operand = "weights" if plain else "logs"
        self.reducer = Backward(
            slopes.recording.graph,
            self.constants.size,
            tuple(
                Summed(p.recording, "x" in wanted or c.turns, "y" in wanted or c.turns, c.stretches)
                for p, c in zip(self.pulls, slopes.channels, strict=True)
            ),
            reduction.stores_matrix,
            slopes.logarithm,
            by_operand,
            widths=tuple(part.features for part in parts),
        )


class _Sums(NamedTuple):
    """A channel's embedded points, and what the loops add up for them."""

    x: np.ndarray
    y: np.ndarray
    by_x: np.ndarray
    by_y: np.ndarray
    by_scale: np.ndarray


class Block:
    def __init__(self, setting: Setting, derivation: Derivation, rows: slice, columns: slice):
        self._setting, self._job, self._derivation = setting, setting.job, derivation
        self._rows, self._columns = rows, columns
        self._points = self._job.stack.points(rows, columns)
        self._totals = np.zeros((1, len(derivation.slopes.totals)))
        self._sums = list(map(self._empty_sums, derivation.pulls))

    def _empty_sums(self, pull: Pull) -> _Sums:
        job = self._job
        x, y = (
            sides.read(side, span, pull.statistic, job.dtype, sparse=False)
            for side, span in ((job.x, self._rows), (job.y, self._points))
        )
        if pull.unit is not None:
            x, y = ((points * pull.unit).astype(job.dtype) for points in (x, y))
        return _Sums(x, y, np.zeros(x.shape), np.zeros(y.shape[::-1]), np.zeros((1, x.shape[1])))

    def gradients(self, factors: Factors) -> Gradients:
        reducer: Any = self._setting.layout.reducer
        schedule, (rows, columns) = self._setting.schedule, (self._rows, self._columns)
        by_operand = np.zeros((reducer.vectors * bool(reducer.by_operand), length(self._points)))
        for span in self._job.stack.strips(schedule.tile, rows):
            strip = Strip(self._setting, span)
            for piece in spans(columns.stop, schedule.piece, columns.start):
                call = Call(strip, piece)
                i, j = _within(rows, span), _within(self._points, call.points)
                self._add(call, reducer, factors, by_operand[:, j], i, j)
        found = self._chained()
        if reducer.by_operand and (operand := self._job.operand) is not None:
            found["operand"] = by_operand[-self._job.vectors :].T.reshape(-1, *operand.shape[1:])
        return found

    def _add(
        self, call: Call, reducer: Backward, factors: Factors, by_operand: Any, i: slice, j: slice
    ) -> None:
        derivation, (left, right, peaks, log_weights) = self._derivation, factors
        left = left[i, _within(self._columns, call.columns)] if reducer.is_dense else left[i]
        if not is_passable(left, call.dtype):
            left = np.array(left, call.dtype, order="C")
        parts = (a if a is None else a[at] for a, at in ((right, j), (peaks, i), (log_weights, j)))
        scratch = call.scratch(reducer.scratch_rows(self._setting.recipe.registers))
        by_operand = by_operand if reducer.by_operand else None
        matrices = derivation.constants, self._totals, left, *parts, by_operand
        terms = call.shape[1] if reducer.is_dense else reducer.vectors
        frame = call.filled(reducer.frame, scratch, *matrices, vectors=reducer.vectors, terms=terms)
        for pull, (x, y, by_x, by_y, by_scale) in zip(derivation.pulls, self._sums, strict=True):
            frame += call.filled(CHANNEL, pull.scale, x[i], y[j], by_x[i], by_y[:, j], by_scale)
        call.run(frame)

    def _chained(self) -> Gradients:
        """The gradients in the points and the leaves, from the sums."""
        job, derivation, found = self._job, self._derivation, Gradients()
        points, by_scales, by_periods = (job.x[self._rows], job.y[self._points]), {}, {}
        for channel, pull, sums in zip(
            derivation.slopes.channels, derivation.pulls, self._sums, strict=True
        ):
            embedded = sums.by_x, sums.by_y.T, sums.by_scale[0]
            for total, factor in zip(embedded, pull.factors, strict=True):
                total *= factor
            both = list(zip(points, embedded, strict=False))
            for slot, side in zip("xy", both, strict=True):
                if slot in derivation.wanted:
                    own = chain.pulled_back(pull.stages, *side)
                    found[slot] = found[slot] + own if slot in found else own
            if channel.stretches:
                by_scales[channel.term] = embedded[2]
            if channel.turns:
                members = job.stack.count(self._rows)
                by_periods[channel.term] = chain.by_period(pull.stages, both, members)
        return found | derivation.slopes.by_leaves(self._totals[0], by_scales, by_periods)


def _within(whole: slice, part: slice) -> slice:
    return slice(part.start - whole.start, part.stop - whole.start)
