"""Pair statistics: what a kernel measures between two points before it applies its profile.

Each is a sum over features of `contribution(x, y)`, taken after an optional embedding; but
`Coordinates` hands on the points themselves, for a formula that reads their columns.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

from gramian._arrays.libraries import (
    Array,
    Namespace,
    along_last_axis,
    fold_pairwise,
    matmul,
    spans,
)
from gramian._core.embeddings import Embedding
from gramian._core.pieces import Piece, forget_facts

_FACTS = "is_distance", "grows_with_gap", "scale_power", "between"


@dataclass(frozen=True, eq=False)
class Statistic(Piece):
    """`scale` is a Python float, a 0-D array, or one value per embedded feature.

    Only `contribution` is required. Each fact that a subclass states about it buys speed.
    """

    scale: Array = 1.0
    embedding: Embedding | None = None

    numbers: ClassVar[tuple[str, ...]] = ("scale", "embedding")
    is_distance: ClassVar[bool] = False  # never negative, and 0 where x is y
    grows_with_gap: ClassVar[bool] = False  # a distance that never falls as x and y move apart
    scale_power: ClassVar[int | None] = None  # if the scale is only a factor, to this power
    needs_nonnegative_data: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        forget_facts(cls, Statistic, "contribution", _FACTS)

    def contribution(self, x: Array, y: Array, scale: Array, xp: Namespace) -> Array:
        """Elementwise: what one feature adds to the statistic. It is symmetric in x and y."""
        raise NotImplementedError

    @property
    def is_isotropic(self) -> bool:
        return getattr(self.scale, "ndim", 0) == 0

    def with_scale(self, scale: Array) -> Self:
        return replace(self, scale=scale)

    def width(self, features: int) -> int:
        """The number of features after embedding."""
        return features if self.embedding is None else self.embedding.width(features)

    def most_stored(self, entries: int) -> int:
        """After embedding, in a sparse row with this many entries."""
        return entries if self.embedding is None else self.embedding.most_stored(entries)

    @property
    def keeps_sparsity(self) -> bool:
        """Whether features that neither point stores add nothing."""
        vanishes = self.is_distance or type(self) is Dot
        return vanishes and (self.embedding is None or self.embedding.keeps_sparsity)

    def boxed_features(self, features: int) -> Sequence[int]:
        """The features that it sums over, if the gap between two boxes bounds it; else none."""
        if not (self.is_distance and self.grows_with_gap):
            return ()
        if self.embedding is None:
            return range(features)
        return self.embedding.copied_features(features) or ()

    def embed(self, points: Array, xp: Namespace) -> Array:
        return points if self.embedding is None else self.embedding(points, xp)

    def paired(self, x: Array, y: Array, xp: Namespace) -> Array:
        """Between row i of `x` and row i of `y`, both embedded."""
        ndim = max(x.ndim, y.ndim)
        return xp.sum(self.contribution(x, y, along_last_axis(self.scale, ndim), xp), axis=-1)

    def between(self, x: Array, y: Array, xp: Namespace, features_at_once: int = 1) -> Array:
        """Between every row of `x` and of `y`, both embedded, with no cancellation.

        Any leading axes are the same in both.
        """

        def part(span: slice) -> Array:
            if features_at_once == 1:
                rows, columns = x[..., span], y[..., span.start][..., None, :]
                return self.contribution(rows, columns, self.scale_of(span.start), xp)
            rows, columns = x[..., span][..., None, :], y[..., span][..., None, :, :]
            scale = along_last_axis(self.scale_of(span), x.ndim + 1)
            return xp.sum(self.contribution(rows, columns, scale, xp), axis=-1)

        return fold_pairwise(operator.add, map(part, spans(x.shape[-1], features_at_once)))

    def scale_of(self, features: Array) -> Array:
        return self.scale if self.is_isotropic else self.scale[features]


class SquaredDistance(Statistic):
    is_distance = grows_with_gap = True
    scale_power = 2

    def contribution(self, x: Array, y: Array, scale: Array, xp: Namespace) -> Array:
        difference = (x - y) * scale  # subtract first: scaling would round away close pairs
        return difference * difference


class Manhattan(Statistic):
    is_distance = grows_with_gap = True
    scale_power = 1

    def contribution(self, x: Array, y: Array, scale: Array, xp: Namespace) -> Array:
        return xp.abs(x - y) * scale


class ChiSquared(Statistic):
    is_distance = grows_with_gap = needs_nonnegative_data = True
    scale_power = 0

    def contribution(self, x: Array, y: Array, scale: Array, xp: Namespace) -> Array:
        difference, total = x - y, x + y
        return difference * (difference / xp.where(total == 0, xp.ones_like(total), total))


class Dot(Statistic):
    scale_power = 0

    def contribution(self, x: Array, y: Array, scale: Array, xp: Namespace) -> Array:
        return x * y

    def between(self, x: Array, y: Array, xp: Namespace, features_at_once: int = 1) -> Array:
        step = longest_sum(x.dtype == xp.float32)
        parts = (matmul(x[..., span], y[..., span].mT, xp) for span in spans(x.shape[-1], step))
        return fold_pairwise(operator.add, parts)


class Pairs(NamedTuple):
    """In place of a tile. Features run along the first axis, and the other axes broadcast."""

    x: Array
    y: Array
    counted: Array | None = None  # other pairs may be 0/0, and must not spoil a derivative
    may_be_derived: bool = True
    sums: Sequence[Array] = ()  # a tile for each of the term's `_sums`

    @property
    def dtype(self) -> Any:
        return self.x.dtype


class Coordinates(Statistic):
    """Its tiles are `Pairs`. X and Y may differ in width."""

    def paired(self, x: Array, y: Array, xp: Namespace) -> Pairs:
        ndim = max(x.ndim, y.ndim)
        x, y = (xp.moveaxis(side[(*[None] * (ndim - side.ndim), ...)], -1, 0) for side in (x, y))
        return Pairs(x, y)

    def between(self, x: Array, y: Array, xp: Namespace, features_at_once: int = 1) -> Pairs:
        return self.paired(x[..., None, :], y[..., None, :, :], xp)


COORDINATES = Coordinates()

# Engines know more of these exact types: a scale may move onto the points, and zeros add nothing.
BUILT_IN = frozenset({SquaredDistance, Manhattan, ChiSquared, Dot})


def longest_sum(is_float32: bool) -> int:
    """How many terms a dot product may add one by one, and keep the promise whatever they are."""
    return 160 if is_float32 else 448
