"""Embeddings: maps that take each point alone, before a statistic compares two of them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from gramian._arrays.csr import row_sums, with_data
from gramian._arrays.libraries import FLOAT64, Array, Namespace
from gramian._core.pieces import Piece, forget_facts


@dataclass(frozen=True, eq=False)
class Embedding(Piece):
    """Only `__call__` is required, and `width` if the map changes it. The rest buys speed."""

    keeps_sparsity: ClassVar[bool] = False  # whether it has `sparse`

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        forget_facts(cls, Embedding, "__call__", ("keeps_sparsity", "copied_features"))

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

    def about(self, origin: Callable[[], Array], xp: Namespace) -> Self:
        """The same map, told of a point near the data, which may keep its gradient accurate."""
        return self


@dataclass(frozen=True, eq=False)
class Circle(Embedding):
    """Wraps each feature round a unit circle, where a chord is 2 sin(π(x − y)/period)."""

    period: Array

    numbers: ClassVar[tuple[str, ...]] = ("period",)
    keeps_sparsity = True

    def __call__(self, points: Array, xp: Namespace) -> Array:
        half_angle = self._phase(points, xp) * (math.pi / self.period)
        sine = xp.sin(half_angle)
        # Sine and 1 − cosine of the whole angle: both keep zero at zero.
        return xp.concat([2 * sine * xp.cos(half_angle), 2 * sine * sine], axis=1)

    def _phase(self, points: Array, xp: Namespace) -> Array:
        # The remainder of a positive number is exact; scaling first would lose large times.
        sign = xp.where(points < 0, -xp.ones_like(points), xp.ones_like(points))
        phase = sign * ((sign * points) % self.period)
        if isinstance(self.period, float) and points.dtype == xp.float32:
            rounded = float(np.float32(self.period))
            phase = phase - (points - phase) * ((self.period - rounded) / rounded)
        return phase

    def width(self, features: int) -> int:
        return 2 * features

    def sparse(self, points: Array) -> Array:
        from scipy.sparse import hstack

        period = np.broadcast_to(self.period, points.shape[1])[points.indices, None]
        halves = Circle(period)(points.data[:, None], np)
        return hstack([with_data(points, half) for half in halves.T], format="csr")


class Sphere(Embedding):
    """Scales each point to unit length, and leaves the zero vector alone."""

    keeps_sparsity = True

    def __call__(self, points: Array, xp: Namespace) -> Array:
        peak = xp.max(xp.abs(points), axis=1, keepdims=True)
        zero, one = peak == 0, xp.ones_like(peak)
        points = points / xp.where(zero, one, peak)  # so that no square overflows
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
