"""What every kernel can do, and the larger kernels that its operators form."""

import dataclasses
import inspect
import numbers
import operator
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, Unpack

import numpy as np

from gramian._arrays.labels import Labels
from gramian._arrays.libraries import Array, Namespace, fold_pairwise
from gramian._arrays.tensors import uncompiled
from gramian._core.embeddings import Columns
from gramian._core.formula import Term, Use, reads_columns
from gramian._core.options import DenseOptions, LazyOptions, parse_options
from gramian._core.pairs.binding import Binding, Setting
from gramian._kernels.parameters import (
    Parameterised,
    Path,
    check_number,
    continuous,
    require_number,
    show,
    whole_number,
)
from gramian._matrix.calls import checked_matrix, dense_call
from gramian._matrix.matrix import KernelMatrix

_DEEPEST_CHAIN, _DEEPEST_NESTING = 32, 128


class _Parameters:
    """The continuous parameters by their flat names, which `replace` takes."""

    # Not a property, which would win over a field of the same name.
    def __get__(self, kernel: "Kernel | None", owner: type) -> dict[str, Any]:
        return self if kernel is None else kernel._settings(static=False)  # type: ignore[return-value]


class Kernel(Parameterised):
    """The base class of all kernels. To define one, subclass `Radial`, `DotProduct` or `Pairwise`.

    Kernels are immutable. They add and multiply with each other and with positive numbers, and take
    whole powers.

    >>> k = 2 * gm.RBF(lengthscale=3) + gm.Linear()
    >>> k.parameters
    {'0__factor': 2.0, '0__lengthscale': 3.0}
    >>> k.replace(**{"0__factor": 5})([[1.0, 2.0]])
    array([[10.]])
    """

    __array_ufunc__ = None  # makes NumPy hand `number * k` to __rmul__

    parameters = _Parameters()

    _shares_distances: ClassVar[bool] = True
    _is_transposed: ClassVar[bool] = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        for name in inspect.get_annotations(cls).keys() & {"on", "parameters"}:
            if getattr(cls, name) is getattr(Kernel, name):
                setattr(cls, name, dataclasses.field())  # or it would be the field's default
        super().__init_subclass__(**kwargs)

    @classmethod
    def __torch_function__(cls, *unused: Any, **named: Any) -> Any:
        """Or `torch.compile` would take the kernel in `tensor * k` for a node of its graph."""
        return NotImplemented

    @uncompiled
    def __call__(self, X: Any, Y: Any = None, **options: Unpack[DenseOptions]) -> Array:
        """The (n, m) matrix between the rows of X and Y; without Y, the symmetric one of X.

        Axes before the last two are batches. A vector is one point, and its axis is dropped.
        Options: `formulation`, `backend`, `device`, `max_memory`, `out` and `progress`.

        >>> gm.RBF(gamma=1)([[0.0], [1.0]], [[0.0], [1.0], [2.0]]).round(3)
        array([[1.   , 0.368, 0.018],
               [0.368, 1.   , 0.368]])
        """
        out = options.pop("out", None)
        return dense_call(self, X, Y, parse_options(options), out)

    @uncompiled
    def lazy(self, X: Any, Y: Any = None, **options: Unpack[LazyOptions]) -> KernelMatrix:
        """The same matrix, never stored: for products, sums, blocks and nearest rows.

        With `tolerance`, such as 1e-6, sums over up to three features take linear time.
        """
        matrix, _, _ = checked_matrix(self, X, Y, parse_options(options), vectors_are_points=False)
        return matrix._kept()

    def diag(self, X: Any, **options: Unpack[LazyOptions]) -> Array:
        """k(x, x) for each row of X."""
        return self.lazy(X, **options).diagonal()

    def features(self, X: Any) -> Array:
        """The exact feature map, which only `Linear` and `Polynomial` have."""
        raise self._no_features()

    def on(self, features: Sequence[int] | slice) -> "Kernel":
        """This kernel on some of the features: a list of their positions, or a slice.

        A parameter with one value per feature then counts the chosen features.

        >>> float(gm.Linear().on([0, 2])([1, 10, 100], [1, 1, 1]))
        101.0
        """
        return Restricted(kernel=self, _columns=_columns_of(features))

    def _no_features(self) -> TypeError:
        return TypeError(
            f"only Linear and Polynomial have exact features, not {self!r}; approximate them with "
            "gramian.RandomFourier(k)(X) or gramian.Nystroem(k, X)(X)"
        )

    def __add__(self, other: Any) -> "Kernel":
        return self if _is_zero(other) else Sum.of(self, _as_kernel(other))

    def __radd__(self, other: Any) -> "Kernel":
        return self if _is_zero(other) else Sum.of(_as_kernel(other), self)

    def __mul__(self, other: Any) -> "Kernel":
        if isinstance(other, Kernel):
            return Product.of(self, other)
        return _shallow(Multiple(factor=other, kernel=self))

    __rmul__ = __mul__

    @uncompiled
    def __truediv__(self, divisor: Any) -> "Kernel":
        divisor = continuous(divisor, "a kernel's divisor")
        check_number(divisor, "a kernel's divisor")
        if isinstance(divisor, float):
            return self * (1 / divisor)
        return _shallow(Quotient(divisor=divisor, kernel=self))

    def __pow__(self, exponent: int) -> "Kernel":
        exponent = whole_number(exponent, "a kernel's power", least=1)
        return self if exponent == 1 else Raised(kernel=self, _exponent=exponent)

    @property
    def _positive(self) -> bool:
        raise NotImplementedError

    @property
    def _height(self) -> int:
        """How deep a walk over it goes."""
        height = 0
        for name in self._structure:
            height = max(height, vars(self)[name]._height)
        return 1 + height

    def _weighted(self, weight: float) -> Iterator["Kernel"]:
        """Kernels that add up to `weight` times this one, with plain factors multiplied out."""
        yield self if weight == 1 else Multiple(factor=weight, kernel=self)

    def _terms(self) -> tuple[Term, ...]:
        families = "gramian.Radial or gramian.DotProduct, or gramian.Pairwise for any formula"
        raise TypeError(f"{type(self).__name__} must subclass {families}")

    def _uses(self) -> tuple[Use, ...]:
        return tuple(map(Use, self._terms()))

    def _apart(self) -> "Kernel":
        return Apart(kernel=self)

    def _bound(self, setting: Setting) -> "Kernel":
        """With each pair formula as its program for such points, as engines need it."""
        return self._changed({name: vars(self)[name]._bound(setting) for name in self._structure})

    def _transposed(self) -> "Kernel":
        return Transposed(kernel=self) if reads_columns(self) else self

    @staticmethod
    def _written(parameters: Any, binding: Binding) -> "Kernel":
        from gramian._kernels.pairwise import Written  # which is itself a Kernel

        return Written.of(parameters, binding)

    def _in_order_of(self, columns: Labels) -> Self:
        """With each parameter that came as a Series arranged as these columns are."""
        parts = {name: vars(self)[name]._in_order_of(columns) for name in self._structure}
        return self._changed(parts)

    def _in_units(self, unit: Any) -> Self:
        """The same kernel, with each length squared in that unit."""
        return self._changed({name: vars(self)[name]._in_units(unit) for name in self._structure})

    def _summands(self, terms: int) -> list["Kernel"]:
        """Kernels that add up to this one, each with at most so many terms if it can be."""
        return [self]

    def _combine(self, values: Iterator[Array], xp: Namespace) -> Array:
        """The kernel's value, given the value of each of its terms in turn."""
        return next(values)


class Pair(Kernel):
    left: Kernel
    right: Kernel

    __slots__ = ("_known_depth", "_known_height")  # which keeps them out of the parameters

    _operator: ClassVar[Any]
    _structure = ("left", "right")

    @classmethod
    def of(cls, left: Kernel, right: Kernel) -> Kernel:
        """A long chain is bracketed in halves, since every walk over a kernel is recursive."""
        chain = cls(left=left, right=right)
        return _shallow(chain if chain._depth <= _DEEPEST_CHAIN else cls.halved(chain._links()))

    @classmethod
    def halved(cls, links: Iterator[Kernel]) -> Kernel:
        return fold_pairwise(lambda a, b: cls._unflatten({"left": a, "right": b}, ()), links)

    def _links(self) -> Iterator[Kernel]:
        """Its short chains from left to right, which are left as they are."""
        for side in (self.left, self.right):
            if isinstance(side, type(self)) and side._depth > _DEEPEST_CHAIN // 4:
                yield from side._links()
            else:
                yield side

    @property
    def _depth(self) -> int:
        if (depth := getattr(self, "_known_depth", None)) is None:
            sides = self.left, self.right
            depth = 1 + max(side._depth if isinstance(side, type(self)) else 0 for side in sides)
            object.__setattr__(self, "_known_depth", depth)
        return depth

    @property
    def _height(self) -> int:
        if (height := getattr(self, "_known_height", None)) is None:
            object.__setattr__(self, "_known_height", height := super()._height)
        return height

    def _operands(self) -> Iterator[tuple[Path, Kernel]]:
        """A chain of one operator from left to right, however it is bracketed."""
        for side in self._structure:
            if type(part := vars(self)[side]) is type(self):
                yield from (((side, *way), operand) for way, operand in part._operands())
            else:
                yield (side,), part

    def _paths(self) -> dict[str, Path]:
        paths: dict[str, Path] = {side: (side,) for side in self._structure}
        for number, (way, operand) in enumerate(self._operands()):
            paths |= {f"{number}__{name}": way + path for name, path in operand._paths().items()}
        return paths

    @property
    def _positive(self) -> bool:
        return self.left._positive and self.right._positive

    def _terms(self) -> tuple[Term, ...]:
        return self.left._terms() + self.right._terms()

    def _uses(self) -> tuple[Use, ...]:
        return self.left._uses() + self.right._uses()

    def _combine(self, values: Iterator[Array], xp: Namespace) -> Array:
        return self._operator(self.left._combine(values, xp), self.right._combine(values, xp))

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickles name only the operator, so these private classes are free to change.
        return self._operator, (self.left, self.right)


class Sum(Pair):
    _operator = operator.add

    def _weighted(self, weight: float) -> Iterator[Kernel]:
        yield from self.left._weighted(weight)
        yield from self.right._weighted(weight)

    def _summands(self, terms: int) -> list[Kernel]:
        groups: list[Kernel] = []
        for part in (part for _, own in self._operands() for part in own._summands(terms)):
            fits = groups and len(groups[-1]._terms()) + len(part._terms()) <= terms
            groups.append(groups.pop() + part if fits else part)
        return groups

    def __repr__(self) -> str:
        return f"{self.left!r} + {self.right!r}"


class Product(Pair):
    _operator = operator.mul

    def _summands(self, terms: int) -> list[Kernel]:
        shorter, longer = sorted(self._structure, key=lambda side: len(vars(self)[side]._terms()))
        if len(vars(self)[shorter]._terms()) > terms:
            return [self]
        return [self._changed({longer: part}) for part in vars(self)[longer]._summands(terms)]

    def __repr__(self) -> str:
        return f"{_as_factor(self.left)} * {_as_factor(self.right)}"


class Wrapper(Kernel):
    """One kernel, changed in some way. Its parameters keep their names."""

    if TYPE_CHECKING:  # each subclass declares it, since the order of fields is that of leaves
        kernel: Kernel

    _structure = ("kernel",)

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, Kernel):
            raise TypeError(f"kernel must be a gramian kernel, got {self.kernel!r}")
        super().__post_init__()

    def _paths(self) -> dict[str, Path]:
        own = [name for name in vars(self) if not name.startswith("_")]
        paths: dict[str, Path] = {name: (name,) for name in own}
        for name, path in self.kernel._paths().items():
            while name in paths:
                name = f"kernel__{name}"
            paths[name] = ("kernel", *path)
        return paths

    @property
    def _positive(self) -> bool:
        return self.kernel._positive

    def _terms(self) -> tuple[Term, ...]:
        return self.kernel._terms()

    def _uses(self) -> tuple[Use, ...]:
        return self.kernel._uses()

    def _summands(self, terms: int) -> list[Kernel]:
        return [self._changed({"kernel": part}) for part in self.kernel._summands(terms)]

    def _combine(self, values: Iterator[Array], xp: Namespace) -> Array:
        return self.kernel._combine(values, xp)


class Multiple(Wrapper):
    factor: Any
    kernel: Kernel

    def _validate(self) -> None:
        require_number(self, "factor")

    def _weighted(self, weight: float) -> Iterator[Kernel]:
        if type(self.factor) is float and 1e-300 < weight * self.factor < 1e300:
            return self.kernel._weighted(weight * self.factor)
        return super()._weighted(weight)

    def _combine(self, values: Iterator[Array], xp: Namespace) -> Array:
        return self.kernel._combine(values, xp) * self.factor

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.mul, (self.kernel, self.factor)

    def __repr__(self) -> str:
        return f"{show(self.factor)} * {_as_factor(self.kernel)}"


class Quotient(Wrapper):
    """By an array. Its reciprocal is taken at each use, once it has the dtype of the work."""

    divisor: Any
    kernel: Kernel

    def _validate(self) -> None:
        check_number(self.divisor, "a kernel's divisor")

    def _combine(self, values: Iterator[Array], xp: Namespace) -> Array:
        return self.kernel._combine(values, xp) * (1 / self.divisor)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.truediv, (self.kernel, self.divisor)

    def __repr__(self) -> str:
        return f"{_as_factor(self.kernel)} / {show(self.divisor)}"


class Raised(Wrapper):
    kernel: Kernel
    _exponent: int

    def _uses(self) -> tuple[Use, ...]:
        uses = self.kernel._uses()
        return tuple(use._replace(exponent=use.exponent * self._exponent) for use in uses)

    def _summands(self, terms: int) -> list[Kernel]:
        return [self]

    def _combine(self, values: Iterator[Array], xp: Namespace) -> Array:
        return whole_power(self.kernel._combine(values, xp), self._exponent)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.pow, (self.kernel, self._exponent)

    def __repr__(self) -> str:
        return f"{_as_atom(self.kernel)} ** {self._exponent}"


class Restricted(Wrapper):
    kernel: Kernel
    _columns: Columns

    _static = frozenset({"_columns"})

    def _uses(self) -> tuple[Use, ...]:
        uses = self.kernel._uses()
        return tuple(use._replace(selections=(self._columns, *use.selections)) for use in uses)

    def _bound(self, setting: Setting) -> Kernel:
        x, y = (self._columns.chosen_from(columns) for columns in setting.columns)
        return super()._bound(setting._replace(columns=(x, y)))

    def _in_order_of(self, columns: Labels) -> Self:
        return super()._in_order_of(
            tuple(columns[k] for k in self._columns.copied_features(len(columns)))
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.methodcaller("on", self._columns.written), (self.kernel,)

    def __repr__(self) -> str:
        return f"{_as_atom(self.kernel)}.on({self._columns.written})"


class Apart(Wrapper):
    """The same kernel, with a pass over the distances for each term."""

    kernel: Kernel

    _shares_distances = False


class Transposed(Wrapper):
    """k(y, x). Only a pair formula can tell it from k(x, y)."""

    kernel: Kernel

    _is_transposed = True

    def _terms(self) -> tuple[Term, ...]:
        return tuple(term._swapped() for term in self.kernel._terms())

    def _uses(self) -> tuple[Use, ...]:
        return tuple(use._replace(term=use.term._swapped()) for use in self.kernel._uses())

    def _bound(self, setting: Setting) -> Kernel:
        return super()._bound(setting.transposed())

    def _transposed(self) -> Kernel:
        return self.kernel

    def __repr__(self) -> str:
        return f"the transpose of {self.kernel!r}"


def _shallow(kernel: Kernel) -> Kernel:
    """Every walk over a kernel is recursive, so `k = 0.5 * k + new` is multiplied out in time."""
    if kernel._height > _DEEPEST_NESTING:
        kernel = min(kernel, Sum.halved(kernel._weighted(1.0)), key=lambda each: each._height)
    if kernel._height > max(_DEEPEST_NESTING, sys.getrecursionlimit() // 4):
        raise ValueError(
            f"this kernel is nested {kernel._height} deep, beyond a quarter of Python's recursion "
            "limit; multiply it out, as in sum(w * k for w, k in zip(weights, kernels))"
        )
    return kernel


def require_kernel(kernel: Any, use: str = "this method") -> None:
    """A symmetric one, as every method and feature map needs."""
    if not isinstance(kernel, Kernel):
        raise TypeError(
            f"the kernel must be a gramian kernel, such as gramian.RBF(gamma=0.1), "
            f"got {kernel!r:.60}"
        )
    for term in kernel._terms():
        if not term._is_symmetric:
            raise ValueError(
                f"{use} needs k(x, y) = k(y, x); if that holds, "
                f"say symmetric = True in the class {type(term).__name__}"
            )


def whole_power(base: Array, exponent: int) -> Array:
    """By repeated squaring: faster than a general power, which fused GPU kernels also lack."""
    power = base
    for bit in f"{exponent:b}"[1:]:
        power = power * power * base if bit == "1" else power * power
    return power


def _is_zero(value: Any) -> bool:
    return isinstance(value, numbers.Real) and value == 0  # where sum() starts


def _as_kernel(value: Any) -> Kernel:
    from gramian._kernels.constant import Constant  # which is itself a Kernel

    if isinstance(value, Kernel):
        return value
    if shape := tuple(np.shape(value)):
        raise TypeError(
            f"a kernel adds to a kernel or to one number, got shape {shape}; "
            "add an array to k(X, Y) instead"
        )
    return Constant(value=value)


def _columns_of(features: Any) -> Columns:
    try:
        if isinstance(features, slice):
            bounds = features.start, features.stop, features.step
            columns = Columns(bounds=tuple(b if b is None else _position(b) for b in bounds))
            features.indices(0)  # refuses a step of 0
            return columns
        # An array's own list shows a mask for what it is. A set has no order.
        listed = features.tolist() if hasattr(features, "tolist") else features
        positions = tuple(map(_position, listed[:]))
    except (TypeError, KeyError):
        raise TypeError(
            f"on() takes a list of positions or a slice, as in on([0, 2]), got {features!r}; "
            "numpy.flatnonzero turns a mask into positions"
        ) from None
    if not positions or len(set(positions)) < len(positions):
        raise ValueError(f"on() needs at least one position, and each once, got {features!r}")
    return Columns(positions)


def _position(value: Any) -> int:
    if isinstance(value, bool):
        raise TypeError
    return operator.index(value)


def _as_factor(kernel: Kernel) -> str:
    return f"({kernel!r})" if isinstance(kernel, Sum) else repr(kernel)


def _as_atom(kernel: Kernel) -> str:
    return (
        f"({kernel!r})" if isinstance(kernel, Pair | Multiple | Quotient | Raised) else repr(kernel)
    )
