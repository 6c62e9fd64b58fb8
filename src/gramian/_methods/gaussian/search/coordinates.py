"""Where a search moves: the logarithms of the free parameters' sizes, so each keeps its sign."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from gramian._kernels.parameters import continuous
from gramian._methods.gaussian.model import Model

_LEAST_NOISE = 1e-8  # of the targets' variance: exact targets would lead on to a singular matrix
_ROUNDED = 1e-24  # of their mean square: a smaller variance is rounding


class Coordinates:
    """Entries are numbered through the kernel's leaves, and the noise is the last.

    An entry of 0 is not free, and nor is a noise that was given for each row.
    """

    def __init__(self, start: Model, is_per_row: bool, bounds: Any, is_kernel_given: bool) -> None:
        self._kernel, leaves = start.matrix.kernel, start.matrix.kernel._leaves()
        noise = 0.0 if is_per_row else start.noise[0]
        self._values = np.concatenate([*map(np.ravel, leaves), [noise]])
        numbers = itertools.count()
        self._entries = [
            np.fromiter(numbers, int, np.size(leaf)).reshape(np.shape(leaf)) for leaf in leaves
        ]
        self.numbered = self._kernel_of(np.arange(len(self._values)))
        self._names = {**self.numbered._settings(static=False), "noise": len(self._values) - 1}
        self._sizes = np.tile([[0.0], [math.inf]], len(self._values))  # the least and the most
        if not isinstance(bounds, Mapping | None):
            raise TypeError(f"bounds must be a dict, such as {{'noise': (0.1, 1)}}, got {bounds!r}")
        for name, bound in (bounds or {}).items():
            self._limit(name, bound, is_kernel_given or name == "noise", is_per_row)
        self._asked = self._sizes.copy()
        if not self._sizes[0, -1]:
            self._sizes[0, -1] = min(_LEAST_NOISE * _variance(start.targets), self._sizes[1, -1])
        self.free = np.flatnonzero((self._values != 0) & (self._asked[0] < self._asked[1]))
        self.fits_noise = len(self._values) - 1 in self.free
        with np.errstate(divide="ignore"):
            self.lower, self.upper = np.log(self._sizes[:, self.free])
        self.origin = self.within(np.log(np.abs(self._values[self.free])))

    def _kernel_of(self, flat: np.ndarray) -> Any:
        parts = (flat[entries] for entries in self._entries)
        return self._kernel._map(lambda _: part if (part := next(parts)).ndim else part.item())

    def _limit(self, name: Any, bound: Any, is_given: bool, is_per_row: bool) -> None:
        if name not in self._names:
            raise ValueError(f"bounds has no parameter {name!r}; choose from {list(self._names)}")
        entries = np.ravel(self._names[name])
        values = self._values[entries]
        if isinstance(bound, str) and bound == "fixed":
            self._sizes[:, entries] = np.abs(values)
            return
        if name == "noise" and is_per_row:
            raise ValueError("a noise for each row is kept as it is given, so it takes no bounds")
        low, high = _checked_pair(name, bound, len(entries))
        if not np.all((low <= values) & (values <= high) if is_given else high > 0):
            raise ValueError(
                f"{name} starts at {np.squeeze(values)}, outside its bounds {bound!r}; "
                "start within them"
            )
        sizes = np.maximum(np.where(values < 0, [-high, -low], [low, high]), 0)
        self._sizes[:, entries] = sizes
        self._values[entries] = np.copysign(np.clip(np.abs(values), *sizes), values)

    def within(self, position: np.ndarray) -> np.ndarray:
        return np.clip(position, self.lower, self.upper)

    def kernel(self, position: np.ndarray) -> Any:
        """Also just beyond the bounds."""
        values = self._values.copy()
        values[self.free] = np.copysign(np.exp(position), values[self.free])
        return self._kernel_of(values)

    def model(self, like: Model, position: np.ndarray) -> Model:
        noise = np.full(len(like.noise), math.exp(position[-1])) if self.fits_noise else like.noise
        return Model(like.matrix.with_kernel(self.kernel(position)), noise, *like[2:])

    def final(self, like: Model, position: np.ndarray) -> Model:
        """With a kernel like any other, and within the bounds to the last digit."""
        values, free = self._values.copy(), self.free
        values[free] = np.copysign(np.exp(position).clip(*self._sizes[:, free]), values[free])
        kernel = self._kernel_of(values)._map(lambda leaf: continuous(leaf, "a parameter"))
        noise = np.full(len(like.noise), values[-1]) if self.fits_noise else like.noise
        return Model(like.matrix.with_kernel(kernel), noise, *like[2:])

    def on_bounds(self, position: np.ndarray) -> list[str]:
        """The parameters that lie on a bound of the caller's."""
        is_on = np.isclose(np.exp(position), self._asked[:, self.free], rtol=1e-8, atol=0)
        reached = set(self.free[is_on.any(axis=0)])
        return [name for name, own in self._names.items() if reached.intersection(np.ravel(own))]


def _variance(targets: np.ndarray) -> float:
    """Or their mean square, if they are constant."""
    variance, square = targets.var(axis=0).mean(), np.mean(targets**2)
    return float(variance if variance > _ROUNDED * square else square)


def _checked_pair(name: str, bound: Any, size: int) -> tuple[np.ndarray, np.ndarray]:
    try:
        low, high = (np.broadcast_to(np.asarray(side, float).ravel(), size) for side in bound)
        if not isinstance(bound, str) and np.all(low <= high):
            return low, high
    except (TypeError, ValueError):
        pass
    raise ValueError(
        f"the bounds of {name} must be 'fixed', or a pair (low, high) of numbers with low ≤ high, "
        f"got {bound!r}; 0 and numpy.inf leave a side open"
    )
