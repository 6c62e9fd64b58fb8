"""What every kernel can do, and the sums, products and multiples that kernels form."""

import math
import numbers
import operator
from collections.abc import Iterator
from typing import Any, ClassVar, Unpack

from gramian._arrays.libraries import Array, Namespace, library_of
from gramian._core.formula import Term
from gramian._core.options import DenseOptions, LazyOptions, parse_options
from gramian._kernels.parameters import Parameterised, require_number, show
from gramian._matrix.matrix import KernelMatrix, checked_matrix, dense_call


class Kernel(Parameterised):
    """The base class of all kernels. To define one, subclass `Radial` or `DotProduct`."""

    __array_ufunc__ = None  # makes NumPy hand `number * k` to __rmul__

    def __call__(self, X: Any, Y: Any = None, **options: Unpack[DenseOptions]) -> Array:
        """The (n, m) matrix between the rows of X and Y; without Y, the symmetric one of X.

        Options: `formulation`, `backend`, `device`, `max_memory`, `out` and `progress`.
        """
        out = options.pop("out", None)
        return dense_call(self, X, Y, parse_options(options), out)

    def lazy(self, X: Any, Y: Any = None, **options: Unpack[LazyOptions]) -> KernelMatrix:
        """The same matrix, never stored: for products, sums, blocks and nearest rows."""
        return checked_matrix(self, X, Y, parse_options(options), vectors_are_points=False)[0]

    def diag(self, X: Any, **options: Unpack[LazyOptions]) -> Array:
        """k(x, x) for each row of X."""
        return self.lazy(X, **options).diagonal()

    def features(self, X: Any) -> Array:
        """The exact feature map, which only `Linear` and `Polynomial` have."""
        raise self._no_features()

    def _no_features(self) -> TypeError:
        return TypeError(
            f"only Linear and Polynomial have exact features, not {self!r}; approximate them with "
            "gramian.RandomFourier(k)(X) or gramian.Nystroem(k, X)(X)"
        )

    def __add__(self, other: "Kernel") -> "Kernel":
        if isinstance(other, Kernel):
            return Sum(left=self, right=other)
        if isinstance(other, numbers.Real) and other == 0:  # where sum() starts
            return self
        raise TypeError(f"a kernel adds only to another kernel, got {other!r}")

    __radd__ = __add__

    def __mul__(self, other: Any) -> "Kernel":
        if isinstance(other, Kernel):
            return Product(left=self, right=other)
        return Multiple(factor=other, kernel=self)

    __rmul__ = __mul__

    @property
    def _positive(self) -> bool:
        raise NotImplementedError

    def _terms(self) -> tuple[Term, ...]:
        raise TypeError(f"{type(self).__name__} must subclass gramian.Radial or gramian.DotProduct")

    def _combine(self, values: Iterator[Array], xp: Namespace) -> Array:
        """The kernel's value, given the value of each of its terms in turn."""
        return next(values)

    def _combine_logs(self, logs: Iterator[Array], xp: Namespace) -> Array:
        return next(logs)


class Composite(Kernel):
    def replace(self, **changes: Any) -> Any:
        unknown = changes.keys() - vars(self).keys()
        if unknown:
            raise TypeError(
                f"{self!r} has no parameter {min(unknown)!r} of its own; "
                "call replace on the kernels it is made of and combine them again"
            )
        return super().replace(**changes)


class Pair(Composite):
    left: Kernel
    right: Kernel

    _operator: ClassVar[Any]

    @property
    def _positive(self) -> bool:
        return self.left._positive and self.right._positive

    def _terms(self) -> tuple[Term, ...]:
        return self.left._terms() + self.right._terms()

    def _combine(self, values: Iterator[Array], xp: Namespace) -> Array:
        return self._operator(self.left._combine(values, xp), self.right._combine(values, xp))

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickles name only the operator, so these private classes are free to change.
        return self._operator, (self.left, self.right)


class Sum(Pair):
    _operator = operator.add

    def _combine_logs(self, logs: Iterator[Array], xp: Namespace) -> Array:
        return xp.logaddexp(self.left._combine_logs(logs, xp), self.right._combine_logs(logs, xp))

    def __repr__(self) -> str:
        return f"{self.left!r} + {self.right!r}"


class Product(Pair):
    _operator = operator.mul

    def _combine_logs(self, logs: Iterator[Array], xp: Namespace) -> Array:
        return self.left._combine_logs(logs, xp) + self.right._combine_logs(logs, xp)

    def __repr__(self) -> str:
        return f"{_as_factor(self.left)} * {_as_factor(self.right)}"


class Multiple(Composite):
    factor: Any
    kernel: Kernel

    def _validate(self) -> None:
        require_number(self, "factor")

    @property
    def _positive(self) -> bool:
        return self.kernel._positive

    def _terms(self) -> tuple[Term, ...]:
        return self.kernel._terms()

    def _combine(self, values: Iterator[Array], xp: Namespace) -> Array:
        return self.kernel._combine(values, xp) * self.factor

    def _combine_logs(self, logs: Iterator[Array], xp: Namespace) -> Array:
        log = math.log if library_of(self.factor) == "host" else xp.log
        return self.kernel._combine_logs(logs, xp) + log(self.factor)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.mul, (self.kernel, self.factor)

    def __repr__(self) -> str:
        return f"{show(self.factor)} * {_as_factor(self.kernel)}"


def _as_factor(kernel: Kernel) -> str:
    return f"({kernel!r})" if isinstance(kernel, Sum) else repr(kernel)
