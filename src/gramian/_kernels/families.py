"""Kernels made of one pair statistic and one elementwise profile."""

import math
from typing import Any, ClassVar, Self

from gramian._arrays.labels import Labels, order_of
from gramian._arrays.libraries import Array, Namespace, device_of, namespace_of
from gramian._core.formula import Term, evaluated, recorded_profile
from gramian._core.logarithm import split
from gramian._core.pairs.binding import Binding, Setting
from gramian._core.pieces import forget_facts
from gramian._core.recorder import Recorder
from gramian._core.statistics import Dot, SquaredDistance, Statistic
from gramian._kernels.base import Kernel
from gramian._kernels.parameters import inverse, require_number

_FACTS_ABOUT_PROFILE = (
    "log_profile",
    "profile_derivative",
    "decreasing",
    "_log_slope",
    "_positive",
    "_signed",
    "_is_constant",
    "_is_length",
)


class Elementary(Kernel):
    decreasing: ClassVar[bool] = False

    _is_distance: ClassVar[bool] = False
    _is_constant: ClassVar[bool] = False
    _reads_columns: ClassVar[bool] = False
    _is_length: ClassVar[bool] = False
    _has_long_tail: ClassVar[bool] = False
    _signed: ClassVar[bool] = False
    _has_log: ClassVar[bool] = False
    _has_derivative: ClassVar[bool] = False
    _per_feature: ClassVar[tuple[str, ...]] = ()  # positive parameters, each a number or a vector
    _above_zero: ClassVar[tuple[str, ...]] = ()  # those that are one number
    _any_sign: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        forget_facts(cls, Elementary, "profile", _FACTS_ABOUT_PROFILE)
        cls._has_log = cls.log_profile is not Elementary.log_profile
        cls._has_derivative = cls.profile_derivative is not Elementary.profile_derivative

    def profile(self, statistic: Array, xp: Namespace, /) -> Array:
        """The kernel's value, elementwise, using only operators and functions of `xp`."""
        raise TypeError(f"{type(self).__name__} must define profile(self, statistic, xp)")

    def log_profile(self, statistic: Array, xp: Namespace, /) -> Array:
        """Optional: the log of the profile. By default it is derived, and does not underflow."""
        recorder = Recorder(statistic, xp)
        value = recorded_profile(self, statistic, recorder, evaluated)
        return recorder.array(split(value, ()).logarithm)

    def profile_derivative(self, statistic: Array, xp: Namespace, /) -> Array:
        """Optional: the profile's derivative, in place of the one that is derived."""
        raise NotImplementedError

    @property
    def _log_slope(self) -> float:
        return math.inf

    @property
    def _positive(self) -> bool:
        """Whether the log of the profile is known to exist; a kernel may say so by giving it."""
        return self._has_log

    @property
    def _is_steep(self) -> bool:
        return False

    @property
    def _sums(self) -> tuple[Statistic, ...]:
        return ()

    @property
    def _is_symmetric(self) -> bool:
        return True

    @property
    def _binding(self) -> Binding | None:
        return None

    def _validate(self) -> None:
        for name in self._per_feature:
            require_number(self, name, per_feature=True)
        for name in self._above_zero + self._any_sign:
            require_number(self, name, positive=name in self._above_zero)

    def _statistic(self) -> Statistic:
        raise NotImplementedError

    def _swapped(self) -> Self:
        return self

    def _bound(self, setting: Setting) -> Kernel:
        if list(setting.columns[0]) != list(setting.columns[1]):
            raise ValueError(
                f"X has {setting.widths[0]} features and Y has {setting.widths[1]}, but {self!r} "
                "needs the same ones of both; choose them with on([0, 1, …])"
            )
        return self

    def _terms(self) -> tuple[Term, ...]:
        return (self,)

    def _in_order_of(self, columns: Labels) -> Self:
        labels, changes = dict(self._labels), {}
        for name in labels.keys() & self._per_feature:
            if (order := order_of(labels[name], columns, name)) is not None:
                value = vars(self)[name]
                xp = namespace_of(value)
                changes[name] = xp.take(value, xp.asarray(order, device=device_of(value)), axis=0)
                labels[name] = columns
        return self._changed({**changes, "_labels": tuple(labels.items())}) if changes else self


class Radial(Elementary):
    """k(x, y) = profile(r2), with r2 the squared distance in lengthscales.

    Subclasses define `profile(self, r2, xp)`, and annotated fields for any further parameters.
    They may add `log_profile`, `profile_derivative` (in r2) and `decreasing = True`.
    """

    lengthscale: Any = 1.0

    _per_feature: ClassVar[tuple[str, ...]] = ("lengthscale",)

    def _statistic(self) -> Statistic:
        return SquaredDistance(inverse(self.lengthscale))


class DotProduct(Elementary):
    """k(x, y) = profile(x·y).

    Subclasses define `profile(self, dot, xp)`, and annotated fields for any parameters.
    """

    def _statistic(self) -> Statistic:
        return Dot()
