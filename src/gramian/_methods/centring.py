"""A kernel less the parts that an MMD cancels, which dwarf the rest for polynomials far from 0.

With x = c + u and y = c + v, a power's base γ x·y + c₀ is s + a + b + t, where s = γ c·c + c₀,
a = γ c·u, b = γ c·v and t = γ u·v. Multiplied out, the monomials that depend on only one of the
points drop out of an MMD. The others are products with powers of t, between powers of a and of b.
"""

import collections
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from gramian._arrays.libraries import (
    FLOAT64,
    Array,
    frozen,
    host_block,
    is_sparse,
    join,
    known,
    library_of,
    namespace_of,
    total,
)
from gramian._arrays.placement import Workspace, replicated
from gramian._core.formula import Use
from gramian._core.monomials import Power
from gramian._kernels.base import Kernel, whole_power
from gramian._kernels.families import DotProduct
from gramian._kernels.polynomial import Polynomial
from gramian._kernels.sigmoid import Sigmoid
from gramian._matrix.matrix import KernelMatrix

# Each factor is given by the number of the kernel's term that it comes from.
Factors: TypeAlias = tuple[int, ...]
# The coefficient of each monomial, by its factors t, a and b.
Monomials: TypeAlias = dict[tuple[Factors, Factors, Factors], Any]
# A matrix times vectors.
Multiply: TypeAlias = Callable[[KernelMatrix, Array], Array]

_HARMLESS = 1e-3  # a polynomial that varies by this share of itself loses only three digits
_UNRESOLVED = 1e-12
_NUMBERS_PER_POWER = 6


@dataclass(frozen=True)
class _Split:
    """Passed through a kernel's sums and products, it sets apart what is made only of powers."""

    monomials: Monomials
    powers: Kernel | None  # the same, as a kernel
    rest: Kernel | None

    def __add__(self, other: "_Split") -> "_Split":
        return _Split(
            _collected([*self.monomials.items(), *other.monomials.items()]),
            _sum([self.powers, other.powers]),
            _sum([self.rest, other.rest]),
        )

    def __mul__(self, other: Any) -> "_Split":
        if not isinstance(other, _Split):
            scaled = {key: value * other for key, value in self.monomials.items()}
            return _Split(scaled, _product(self.powers, other), _product(self.rest, other))
        pairs = itertools.product(self.monomials.items(), other.monomials.items())
        whole = _sum([other.powers, other.rest])
        return _Split(
            _collected(
                (tuple(tuple(sorted(p + q)) for p, q in zip(key, by, strict=True)), value * factor)
                for (key, value), (by, factor) in pairs
            ),
            _product(self.powers, other.powers),
            _sum([_product(self.rest, whole), _product(self.powers, other.rest)]),
        )


class Centred:
    """k(x, y) − p(x, c) − p(c, y) + p(c, c), with p the polynomial part of k and c the `centre`."""

    def __init__(self, kernel: Kernel, centre: Array, space: Workspace) -> None:
        self._centre, self._space, self._uses = centre, space, kernel._uses()
        self._directions: dict[int, Array] = {}
        split = kernel._map(space.parameter)._combine(map(self._split, range(len(self._uses))), np)
        self._rest, self.one_sided = split.rest, {}
        self._kept: dict[Factors, dict[Factors, dict[Factors, Any]]] = {}
        for (across, left, right), value in split.monomials.items():
            if across or (left and right):
                self._kept.setdefault(across, {}).setdefault(left, {})[right] = value
            elif left:
                self.one_sided[left] = value

    def _split(self, index: int) -> _Split:
        use = self._uses[index]
        term, power = _restricted(use.term, use), power_of(use)
        if power is None:
            return _Split({}, None, term)
        gamma, base = map(self._space.parameter, (power.gamma, power.coef0))
        if use.term._is_constant:
            return _Split({((), (), ()): base}, term, None)
        self._directions[index] = self._centre * _mask(use, self._centre, self._space) * gamma
        base = base + total(self._directions[index] * self._centre)
        bases = [1.0, *itertools.accumulate([base] * power.degree, operator.mul)]
        monomials: Monomials = {}
        for t, a, b in itertools.product(range(power.degree + 1), repeat=3):
            if (left := power.degree - t - a - b) >= 0:
                ways = math.prod(map(math.comb, (power.degree, t + a + b, a + b), (left, t, a)))
                monomials[(index,) * t, (index,) * a, (index,) * b] = bases[left] * float(ways)
        return _Split(monomials, term, None)

    def held(self, features: int, vectors: int) -> int:
        """The numbers that `times` holds for each row."""
        widest = max(map(len, self._kept.values()), default=1)
        return 3 * features + _NUMBERS_PER_POWER * (widest * vectors + len(self._directions))

    def times(self, matrix: KernelMatrix, vectors: Array, by: Multiply, distinct: bool) -> Array:
        """In place of `by(matrix, vectors)`, which leaves the diagonal out if `distinct`."""
        result = 0.0 if self._rest is None else by(matrix.with_kernel(self._rest), vectors)
        if not self._kept:
            return result
        u, a = self._about_centre(matrix.x)
        v, b = (None, a) if matrix.one_sided else self._about_centre(matrix.y)
        moved, width = matrix.on_points(u, v), vectors.shape[1]
        for across, lefts in self._kept.items():
            parts = [vectors * _value(rights, b) for rights in lefts.values()]
            stacked = join(parts, 1, namespace_of(parts[0]))
            if across:
                stacked = by(moved.with_kernel(self._kernel_of(across)), stacked)
            else:
                sums = total(stacked, 0)[None, :]
                stacked = sums - stacked if distinct else sums
            for at, left in enumerate(lefts):
                result = result + stacked[:, at * width : (at + 1) * width] * _value({left: 1.0}, a)
        return result

    def dropped(self, points: Array) -> Array:
        """g(x), where `times` leaves g(x) + g(y) + a constant out of the kernel."""
        return _value(self.one_sided, self._about_centre(points)[1])[:, 0]

    def _about_centre(self, points: Array) -> tuple[Array, dict[int, Array]]:
        """u, and a column of a for each power."""
        if is_sparse(points):
            from scipy.sparse import csr_array

            u = points - csr_array(np.ones((points.shape[0], 1))) @ csr_array([self._centre])
        else:
            u = self._space.offsets(points, self._centre[None, :])
        return u, {i: _dots(u, along) for i, along in self._directions.items()}

    def _kernel_of(self, factors: Factors) -> Kernel:
        def power(index: int, degree: int) -> Kernel:
            use = self._uses[index]
            gamma = use.term._power().gamma  # type: ignore[attr-defined]
            return _restricted(Polynomial(degree=degree, gamma=gamma, coef0=0.0), use)

        counts = collections.Counter(factors).items()
        return functools.reduce(operator.mul, itertools.starmap(power, counts))


def centred(
    kernel: Kernel, runs: Iterable[tuple[Array, Array]], space: Workspace
) -> Centred | None:
    """For these runs of points and their shares, which sum to 1; None if it does as it is."""
    uses = kernel._uses()
    if not any(map(may_grow, uses)):
        return None
    mean = square = 0.0
    for points, shares in runs:
        points, shares = frozen(_dense(points, space)), frozen(shares)
        mean, square = mean + _mean(points, shares), square + _mean(points * points, shares)
    xp = namespace_of(mean)
    # Only features that lie far from 0 move, so that sparse points stay sparse.
    centre = replicated(xp.where(mean * mean > 0.8 * square, mean, xp.zeros_like(mean)))
    _require_resolvable(uses, centre, square, space)

    def size(squares: Array, use: Use) -> Any:
        """Of the term, if it is a power, at a point with these squares."""
        if (power := power_of(use)) is None:
            return 0.0
        gamma, coef0 = map(space.parameter, (power.gamma, power.coef0))
        norm = total(squares * _mask(use, centre, space))
        return whole_power(norm * gamma + abs(coef0), power.degree)

    whole, far = (kernel._combine((size(s, u) for u in uses), np) for s in (square, centre**2))
    is_harmless = known(whole < (1 + _HARMLESS) * far) is False
    return None if is_harmless else Centred(kernel, centre, space)


def may_grow(use: Use) -> bool:
    return power_of(use) is not None or _is_unknown_product(use)


def _is_unknown_product(use: Use) -> bool:
    term = use.term
    return isinstance(term, DotProduct) and power_of(use) is None and type(term) is not Sigmoid


def _require_resolvable(
    uses: Iterable[Use], centre: Array, square: Array, space: Workspace
) -> None:
    """A user's profile of the dot product cannot be multiplied out."""
    for use in filter(_is_unknown_product, uses):
        far, whole = (total(v * _mask(use, centre, space)) for v in (centre * centre, square))
        if space.dtype == FLOAT64 and known(whole < (1 + _UNRESOLVED) * far):
            raise ValueError(
                f"an MMD with {use.term!r} would be lost to rounding: the points lie "
                f"{float(far) ** 0.5:.3g} from the origin, and differ by under a millionth of "
                "that; centre them, or write the kernel with gramian.Polynomial"
            )


def power_of(use: Use) -> Power | None:
    return use.term._power() if hasattr(use.term, "_power") else None


def _restricted(kernel: Any, use: Use) -> Kernel:
    for columns in reversed(use.selections):
        kernel = kernel.on(columns.written)
    return kernel


def _mask(use: Use, centre: Array, space: Workspace) -> Any:
    if not use.selections:
        return 1.0
    features = centre.shape[0]
    return space.array(np.isin(np.arange(features), use.features(features)))


def _dense(points: Array, space: Workspace) -> Array:
    """In the workspace's dtype. Only sparse points on the host stay sparse."""
    if library_of(points) == "dask":
        block = functools.partial(host_block, span=slice(None), dtype=space.dtype)
        return points.map_blocks(block, meta=np.empty((0, 0), space.dtype))
    return space.cast(points) if space.on_host else space.array(points)


def _mean(points: Array, shares: Array) -> Array:
    on_host = library_of(points) == library_of(shares) == "host"
    return points.T @ shares if on_host else total(points * shares[:, None], 0)


def _dots(points: Array, vector: Array) -> Array:
    """As a column."""
    on_host = library_of(points) == "host"
    return (points @ vector if on_host else total(points * vector[None, :], 1))[:, None]


def _value(polynomial: dict[Factors, Any], along: dict[int, Array]) -> Array:
    return sum(math.prod((along[i] for i in key), start=c) for key, c in polynomial.items())


def _collected(monomials: Iterable[tuple[Any, Any]]) -> Monomials:
    sums: Monomials = {}
    for key, value in monomials:
        sums[key] = sums[key] + value if key in sums else value
    return sums


def _sum(kernels: list[Kernel | None]) -> Kernel | None:
    present = [kernel for kernel in kernels if kernel is not None]
    return functools.reduce(operator.add, present) if present else None


def _product(kernel: Kernel | None, other: Any) -> Kernel | None:
    return None if kernel is None or other is None else kernel * other
