from collections.abc import Iterable
from typing import Any

from gramian._arrays.libraries import FLOAT64, Array, Namespace
from gramian._arrays.placement import Workspace
from gramian._arrays.points import as_points
from gramian._arrays.spoiling import is_sound, marks
from gramian._arrays.tensors import uncompiled
from gramian._core.job import leader
from gramian._core.monomials import REMEDY, Monomials, Power, monomial_names
from gramian._kernels.base import whole_power
from gramian._kernels.families import DotProduct
from gramian._kernels.parameters import whole_number

_NUMBERS_PER_NAME = 16  # what a short string weighs, in float64 values


class Factorable(DotProduct):
    """A power of the dot product, which has finitely many features."""

    def _power(self) -> Power | None:
        """None for a subclass that brings another profile."""
        raise NotImplementedError

    @uncompiled
    def features(self, X: Any) -> Array:
        """The exact feature map: `features(X) @ features(Y).T` is `k(X, Y)`."""
        power = self._real_power()
        points = as_points(X, "X", vector_is_point=False)[0]._array
        space = Workspace.of(leader(self, [points]), [points])
        rows, features = points.shape
        power.require_holdable(0 if space.library == "dask" else rows, features, space.dtype)
        with space.scope():
            monomials = Monomials(power, features, space)
            constant = space.parameter(power.coef0) ** 0.5
            found = space.map_rows(
                lambda block: monomials(block, constant), points, power.width(features), REMEDY
            )
            return found if is_sound(points) else found * space.cast(marks(points))[:, None]

    def feature_names(self, inputs: int | Iterable[Any]) -> list[str]:
        """A formula for each column of `features`, given the inputs' names or their number."""
        power = self._real_power()
        if isinstance(inputs, str):
            raise TypeError(f"inputs must be a list of names or their number, got {inputs!r}")
        if isinstance(inputs, Iterable):
            names = [str(name) for name in inputs]
        else:
            names = [f"x{i}" for i in range(whole_number(inputs, "inputs", least=1))]
        power.require_holdable(_NUMBERS_PER_NAME, len(names), FLOAT64)
        return monomial_names(power, names)

    def _real_power(self) -> Power:
        power = self._power()
        if power is None:
            raise self._no_features()
        if (power.known_coef0 or 0) < 0:
            raise ValueError(
                f"real features need coef0 ≥ 0, got {self!r}, which is not positive semidefinite"
            )
        return power


class Polynomial(Factorable):
    """(γ x·y + c)^degree, for a whole degree, with c = `coef0`."""

    degree: int
    gamma: Any = 1.0
    coef0: Any = 1.0

    _signed = True
    _above_zero, _any_sign = ("gamma",), ("coef0",)

    def profile(self, dot: Array, xp: Namespace, /) -> Array:
        return whole_power(dot * self.gamma + self.coef0, self.degree)

    def _power(self) -> Power | None:
        own = type(self).profile is Polynomial.profile
        return Power(self.degree, self.gamma, self.coef0) if own else None

    def _validate(self) -> None:
        vars(self)["degree"] = whole_number(self.degree, "Polynomial's degree", least=1)
        super()._validate()
