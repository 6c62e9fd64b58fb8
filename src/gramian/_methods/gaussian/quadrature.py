"""Lanczos quadrature of the logarithm, from the coefficients of conjugate gradients alone.

They give the Lanczos matrix T as LDLᵀ. Since log x = ∫ 1/(1 + t) − 1/(x + t) dt over t > 0, it is
enough to follow e₁ᵀ(T + t)⁻¹e₁ on a grid of shifts t. Each is a sum of positive terms, so nothing
cancels, and no step is stored. Shifts below 0 tell where T's least eigenvalue lies.
"""

from typing import NamedTuple

import numpy as np

from gramian._arrays.libraries import Array, namespace_of

_SPACING = 0.75  # in log t. The trapezoid rule errs by exp(−2π² / this).
_ABOVE = np.exp(np.arange(-60, 45, _SPACING))[:, None]
_BELOW = -(0.75 ** np.arange(1, 48))[:, None]
_SHIFTS = np.concat([_ABOVE, _BELOW])


class Quadrature(NamedTuple):
    """A row for each shift, and a column for each starting vector."""

    offset: Array  # what the shift adds to the next pivot of T
    weight: Array
    resolvent: Array
    is_definite: Array  # T + t

    @classmethod
    def beginning(cls, like: Array) -> "Quadrature":
        """`like` is a row, with an entry for each vector."""
        offset = namespace_of(like).zeros_like(like) + _SHIFTS
        return cls(offset, offset * 0 + 1, offset * 0, offset * 0 == 0)

    def after(self, length: Array, decay: Array) -> "Quadrature":
        """T's pivot is 1 / `length`, which is 0 in a column that has stopped."""
        shrink = 1 / (1 + self.offset * length)
        return Quadrature(
            _SHIFTS + decay * self.offset * shrink,
            self.weight * decay * shrink * shrink,
            self.resolvent + self.weight * length * shrink,
            self.is_definite & (shrink > 0),
        )

    def logarithm(self) -> Array:
        """e₁ᵀ log(T) e₁, as a row."""
        return self._integral(1.0)

    def squared_logarithm(self) -> Array:
        """e₁ᵀ log(T)² e₁, for which the integrand has a factor of 2 log t."""
        return self._integral(2 * np.log(_ABOVE))

    def least_eigenvalue(self) -> Array:
        """A row of bounds from below."""
        xp = namespace_of(self.offset)
        return xp.max(xp.where(self.is_definite[len(_ABOVE) :], -_BELOW, 0), axis=0, keepdims=True)

    def _integral(self, factor: np.ndarray | float) -> Array:
        integrand = factor * _ABOVE * (1 / (1 + _ABOVE) - self.resolvent[: len(_ABOVE)])
        return _SPACING * namespace_of(integrand).sum(integrand, axis=0, keepdims=True)
