"""What the methods are asked for, and what each of them offers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np

from gramian._arrays.cache import Cache, remembered
from gramian._engines.drivers.approximating.stationary import Stationary

Advance = Callable[[float], None]  # is told how many more vectors are done
ROUNDING = 2e-15  # of a method's own arithmetic, relative to the entries that it works with


class Side:
    """The features that count, in float64, with a column for each point."""

    def __init__(self, points: np.ndarray, axes: Sequence[int]) -> None:
        self.points = np.empty((len(axes), len(points)))
        for row, axis in zip(self.points, axes, strict=True):
            row[:] = points[:, axis]
        self.low, self.high = self.points.min(axis=1), self.points.max(axis=1)
        self.cache: Cache = {}

    @classmethod
    def of(cls, points: np.ndarray, axes: tuple[int, ...], cache: Cache | None) -> Self:
        return remembered(cache, __name__, axes, lambda: cls(points, axes))

    def __len__(self) -> int:
        return self.points.shape[1]


class Accuracy(NamedTuple):
    """Every entry k may be off by `share` × max(|k|, `floor`)."""

    share: float
    floor: float

    @property
    def absolute(self) -> float:
        return self.share * self.floor


class Problem(NamedTuple):
    kernel: Stationary
    x: Side
    y: Side  # x itself, if the matrix is symmetric
    threads: int
    memory: int  # for a method, beyond the sides and the vectors

    @property
    def low(self) -> np.ndarray:
        return np.minimum(self.x.low, self.y.low)

    @property
    def high(self) -> np.ndarray:
        return np.maximum(self.x.high, self.y.high)

    @property
    def points(self) -> int:
        return len(self.x) + len(self.y)

    @property
    def entries(self) -> int:
        return len(self.x) * len(self.y)


class Method(Protocol):
    """A matrix within some `Accuracy` of the kernel's."""

    name: str
    description: str
    memory: int  # for a product with one vector
    vector_memory: int  # for each further one
    nanoseconds: float  # for each vector, on one thread

    def multiply(self, vectors: np.ndarray, advance: Advance) -> np.ndarray:
        """Vectors and results are rows."""
