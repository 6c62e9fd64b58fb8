"""Embeddings: maps that take each point alone, before a statistic compares two of them."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from gramian._arrays.csr import row_sums, with_data
from gramian._arrays.libraries import (
    FLOAT64,
    Array,
    Namespace,
    along_last_axis,
    device_of,
    frozen,
    keeping_float64,
    library_of,
)
from gramian._core.pieces import Piece, forget_facts


@dataclass(frozen=True, eq=False)
class Embedding(Piece):
    """Only `__call__` is required, and `width` if the map changes it. The rest buys speed."""

    keeps_sparsity: ClassVar[bool] = False  # whether it has `sparse`

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        forget_facts(cls, Embedding, "__call__", ("keeps_sparsity", "copied_features", "about"))

    def __call__(self, points: Array, xp: Namespace) -> Array:
        """Dense (n, features) points as (n, width) ones."""
        raise NotImplementedError

    def width(self, features: int) -> int:
        return features

    def sparse(self, points: Array) -> Array:
        """The same map from CSR to CSR, with sorted indices."""
        raise NotImplementedError

    def most_stored(self, entries: int) -> int:
        """A bound on what `sparse` makes of a row with this many entries."""
        return self.width(entries)

    def copied_features(self, features: int) -> Sequence[int] | None:
        """If it only copies features, which ones. Bounding boxes say nothing of any other map."""
        return None

    def about(self, origin: Callable[[], Array], xp: Namespace) -> "Embedding":
        """The same map, told where the data lies, which may keep its gradient accurate.

        The origin has one row, or one for each point. Two points that meet have the same origin.
        """
        return self


@dataclass(frozen=True, eq=False)
class Circle(Embedding):
    """Wraps each feature round a unit circle, where a chord is 2 sin(π(x − y)/period)."""

    period: Array
    drift: Array = 0.0  # the true period is `period` × (1 + this), which float32 alone cannot hold

    numbers: ClassVar[tuple[str, ...]] = ("period", "drift")
    keeps_sparsity = True

    def __call__(self, points: Array, xp: Namespace) -> Array:
        half_angle = self._phase(points, xp) * (math.pi / along_last_axis(self.period, 2))
        sine = xp.sin(half_angle)
        # Sine and 1 − cosine of the whole angle: both keep zero at zero.
        return xp.concat([2 * sine * xp.cos(half_angle), 2 * sine * sine], axis=1)

    def _phase(self, points: Array, xp: Namespace) -> Array:
        # The remainder of a positive number is exact; scaling first would lose large times.
        sign = xp.where(points < 0, -xp.ones_like(points), xp.ones_like(points))
        period, drift = along_last_axis(self.period, 2), along_last_axis(self.drift, 2)
        phase = sign * ((sign * points) % period)
        if points.dtype != xp.float32:
            return phase
        return phase - (points - phase) * (_drift(period) if isinstance(period, float) else drift)

    def _map(self, convert: Callable[[Any], Any]) -> Self:
        """What the conversion rounds off the period becomes the drift."""
        period = convert(self.period)
        library = library_of(self.period)
        with keeping_float64(library, FLOAT64):
            drift = _drift(self.period) if library == "host" else (self.period - period) / period
        return Embedding._map(replace(self, period=period, drift=drift), convert)

    def width(self, features: int) -> int:
        return 2 * features

    def sparse(self, points: Array) -> Array:
        from scipy.sparse import hstack

        period = np.broadcast_to(self.period, points.shape[1])[points.indices, None]
        halves = Circle(period)(points.data[:, None], np)
        return hstack([with_data(points, half) for half in halves.T], format="csr")

    def about(self, origin: Callable[[], Array], xp: Namespace) -> "SplitCircle":
        return SplitCircle(self.period, self.drift, frozen(origin()))


@dataclass(frozen=True, eq=False)
class SplitCircle(Circle):
    """A circle whose gradient in the period stays accurate at large times."""

    origin: Array = 0.0  # only derivatives depend on it

    numbers = ("period", "drift", "origin")
    about = Circle.about

    def __call__(self, points: Array, xp: Namespace) -> Array:
        # A change of period turns all points together, which no distance sees, and stretches them
        # about the origin. Leaving out the turn keeps large times from cancelling in the gradient.
        fixed = frozen(self.period)
        stretch = along_last_axis((fixed - self.period) / self.period, 2)
        return Circle(fixed, frozen(self.drift))(points + (points - self.origin) * stretch, xp)


def _drift(period: float | np.ndarray) -> float | np.ndarray:
    with np.errstate(over="ignore"):
        drift = 1 - np.float32(period).astype(FLOAT64) / period
    return drift if np.ndim(drift) else float(drift)


class Sphere(Embedding):
    """Scales each point to unit length, and leaves the zero vector alone."""

    keeps_sparsity = True

    def __call__(self, points: Array, xp: Namespace) -> Array:
        peak = xp.max(xp.abs(points), axis=1, keepdims=True)
        zero, one = peak == 0, xp.ones_like(peak)
        # So that no square overflows. XLA multiplies by the reciprocal, which must not underflow.
        divisor = xp.clip(peak, max=float(xp.finfo(points.dtype).max) / 1024)
        points = points / xp.where(zero, one, divisor)
        squares = xp.sum(points * points, axis=1, keepdims=True)
        return points / xp.sqrt(xp.where(zero, one, squares))

    def sparse(self, points: Array) -> Array:
        lengths, data = np.diff(points.indptr), points.data.astype(FLOAT64, copy=False)
        with np.errstate(all="ignore"):
            squares = row_sums(points, data * data)
        if not (((squares > 1e-200) | (lengths == 0)) & (squares < 1e200)).all():
            peaks = row_sums(points, np.abs(data), np.maximum)
            data = data / np.repeat(np.where(peaks == 0, 1, peaks), lengths)
            squares = row_sums(points, data * data)
        norms = np.sqrt(np.where(squares == 0, 1, squares))
        return with_data(points, data / np.repeat(norms, lengths))


@dataclass(frozen=True)
class Columns(Embedding):
    """Keeps some features: the `positions`, or the slice with these `bounds`."""

    positions: tuple[int, ...] = ()
    bounds: tuple[int | None, ...] | None = None  # a slice has no hash before Python 3.12

    keeps_sparsity = True

    def __call__(self, points: Array, xp: Namespace) -> Array:
        index = self.index(points.shape[1])
        if isinstance(index, slice):
            return points[:, index]
        return xp.take(points, xp.asarray(index, device=device_of(points)), axis=1)

    def width(self, features: int) -> int:
        return len(self.copied_features(features))

    def sparse(self, points: Array) -> Array:
        chosen = points[:, self.index(points.shape[1])]
        return chosen if chosen.has_sorted_indices else chosen.sorted_indices()

    def most_stored(self, entries: int) -> int:
        return entries

    def copied_features(self, features: int) -> Sequence[int]:
        if self.bounds is not None:
            return range(features)[slice(*self.bounds)]
        return _resolved(self, features)

    def chosen_from(self, features: Sequence[int]) -> Sequence[int]:
        if not (chosen := self.copied_features(len(features))):
            raise ValueError(
                f"on({self.written}) chooses none of {len(features)} features; "
                "give a slice that holds at least one"
            )
        return chosen if features == range(len(features)) else [features[k] for k in chosen]

    @property
    def written(self) -> list[int] | slice:
        return list(self.positions) if self.bounds is None else slice(*self.bounds)

    def index(self, features: int) -> slice | np.ndarray:
        """A slice where one will do, since that copies nothing. Not all libraries step back."""
        chosen = self.copied_features(features)
        if isinstance(chosen, range) and chosen.step > 0:
            return slice(chosen[0], chosen[-1] + 1, chosen.step)
        return np.array(chosen)


@functools.lru_cache(maxsize=64)
def _resolved(columns: Columns, features: int) -> Sequence[int]:
    if outside := [p for p in columns.positions if not -features <= p < features]:
        raise ValueError(
            f"on() got position {outside[0]}, but there it has {features} features to choose "
            f"from; give positions from 0 to {features - 1}"
        )
    chosen = tuple(position % features for position in columns.positions)
    if len(set(chosen)) < len(chosen):
        raise ValueError(
            f"on({columns.written}) names one of {features} features twice; list each once"
        )
    run = range(chosen[0], chosen[0] + len(chosen))
    return run if chosen == tuple(run) else chosen


@dataclass(frozen=True, eq=False)
class Chain(Embedding):
    """One embedding, and then another."""

    first: Embedding
    second: Embedding

    numbers = ("first", "second")

    def __call__(self, points: Array, xp: Namespace) -> Array:
        return self.second(self.first(points, xp), xp)

    def width(self, features: int) -> int:
        return self.second.width(self.first.width(features))

    @property
    def keeps_sparsity(self) -> bool:  # type: ignore[override]
        return self.first.keeps_sparsity and self.second.keeps_sparsity

    def sparse(self, points: Array) -> Array:
        return self.second.sparse(self.first.sparse(points))

    def most_stored(self, entries: int) -> int:
        return self.second.most_stored(self.first.most_stored(entries))

    def copied_features(self, features: int) -> Sequence[int] | None:
        outer = self.first.copied_features(features)
        inner = self.second.copied_features(self.first.width(features))
        return None if outer is None or inner is None else [outer[k] for k in inner]

    def about(self, origin: Callable[[], Array], xp: Namespace) -> Self:
        second = self.second.about(lambda: self.first(origin(), xp), xp)
        return replace(self, first=self.first.about(origin, xp), second=second)


def chained(stages: Iterable[Embedding | None]) -> Embedding | None:
    present = [stage for stage in stages if stage is not None]
    return functools.reduce(Chain, present) if present else None
