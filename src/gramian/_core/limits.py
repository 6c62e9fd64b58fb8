"""A profile's slope as r² tends to 0, where it chooses by `where` or meets 0 / 0 or log 0 there.

The graph is run on expansions in r, of as many terms as such steps cancel.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from gramian._core.expression import CONSTANT, INPUT, Fold, Symbol, steps_of
from gramian._core.functions import FUNCTIONS, ONE

ZERO = np.float64(0)
_ORDERS = 5, 7, 9
_LOG = -1e-6  # the power of r that stands for log r: just more singular than a constant


def is_zero(value: Any) -> bool:
    return not isinstance(value, Symbol) and value == 0


def may_vanish(level: Any) -> bool:
    """Parameters may cancel, as in the root of a − a exp(−r²)."""
    if not isinstance(level, Symbol):
        return level == 0
    return any(node.operation is np.subtract for _, node in steps_of(level, ()))


def pick(condition: Any, chosen: Any, other: Any = ZERO) -> Any:
    if not isinstance(condition, Symbol):
        return chosen if condition else other
    return ZERO if is_zero(chosen) and is_zero(other) else np.where(condition, chosen, other)


class _Expansion(NDArrayOperatorsMixin):
    """Σ coefficient × r ** power, up to an error of r ** `order`. By default nothing is known."""

    def __init__(self, terms: Iterable[tuple[float, Any]] = (), order: float = -math.inf) -> None:
        sums: dict[float, Any] = {}
        for power, coefficient in terms:
            if (power := round(power, 9)) < order:
                sums[power] = sums[power] + coefficient if power in sums else coefficient
        self.terms, self.order = {p: c for p, c in sums.items() if not is_zero(c)}, order
        self.start, self.level = min(self.terms, default=order), self.terms.get(0, ZERO)

    def each(self, change: Callable[[float, Any], Any]) -> "_Expansion":
        return _Expansion(((p, change(p, c)) for p, c in self.terms.items()), self.order)

    def __array_ufunc__(self, operation: Any, method: str, *items: Any) -> "_Expansion":
        return _applied(operation, [i if isinstance(i, _Expansion) else _exact(i) for i in items])


def _exact(coefficient: Any, power: float = 0) -> _Expansion:
    return _Expansion([(power, ONE * coefficient)], math.inf)


def beside_zero(
    profile: Symbol,
    variable: Symbol,
    power: int = 2,
    sign: int = 1,
    flips: Sequence[tuple[int, bool]] = (),
) -> list[Any] | None:
    """The coefficients of 1, r and r², if `variable` is `sign` × r ** `power`; None if unknown.

    `flips` has the places of masks that change at 0 without reading it, each with its value there.
    """
    masks = {place: _exact(at_zero != bool(sign)) for place, at_zero in flips}

    def expanded(assumed: int | None) -> tuple[list[Any] | None, Any]:
        """If each power of r that is a parameter is the `assumed` one; and the mask of that."""
        for order in _ORDERS:
            start = _Expansion([(power, ONE * sign)], order if sign else math.inf)
            found, holds = {variable.index: start, **masks}, np.True_
            for index, (operation, places, is_mask) in steps_of(profile, found):
                if _is_given(operation):
                    number = profile.tape.value_of(index)
                    found[index] = _exact(Symbol(profile.tape, index) if number is None else number)
                    continue
                parts = [found[place] for place in places]
                base, exponent = parts[0].start, parts[-1].level
                if assumed and operation is np.power and base and isinstance(exponent, Symbol):
                    holds, parts[1] = holds & (exponent * base == assumed), _exact(assumed / base)
                found[index] = _applied(operation, parts, is_mask)
            if (result := found[profile.index]).order > 2:
                terms = [result.terms.get(each, ZERO) for each in range(3)]
                is_finite = isinstance(terms[2], Symbol) or np.isfinite(terms[2])
                return terms if is_finite and result.start >= 0 else None, holds
        return None, holds

    terms = expanded(None)[0]
    for assumed in () if terms else (3, 1, 2):  # case by case, as it may divide by such a power
        if (case := expanded(assumed))[0]:
            terms = [pick(case[1], a, b) for a, b in zip(case[0], terms or case[0], strict=True)]
    return terms


def _is_given(operation: Any) -> bool:
    return operation in (INPUT, CONSTANT) or isinstance(operation, Fold)


def _applied(operation: Any, parts: list[_Expansion], is_mask: bool = False) -> _Expansion:
    a, b, order = parts[0], parts[-1], min(part.order for part in parts)
    if operation is np.where and a.order > 0 and not isinstance(a.level, Symbol):
        return parts[1] if a.level else b
    if order <= 0:
        return _Expansion()
    if order == math.inf and all(part.terms.keys() <= {0} for part in parts):
        return _exact(operation(*(part.level for part in parts)))
    if operation is np.where:
        powers, first = {*parts[1].terms, *b.terms}, parts[1].terms
        pairs = ((p, pick(a.level, first.get(p, ZERO), b.terms.get(p, ZERO))) for p in powers)
        return _Expansion(pairs, order)
    if is_mask:
        return _exact(operation(_leading(a - b), 0.0)) if len(parts) == 2 else _Expansion()
    if operation in (np.minimum, np.maximum):
        return _applied(np.where, [_applied(FUNCTIONS[operation].chooses, parts, True), a, b])
    if operation in (np.add, np.subtract):
        return _Expansion(
            [*a.terms.items(), *(b if operation is np.add else -b).terms.items()], order
        )
    if operation is np.multiply:
        both = itertools.product(a.terms.items(), b.terms.items())
        order = min(a.order + b.start, b.order + a.start)
        return _Expansion(((p + q, c * d) for (p, c), (q, d) in both), order)
    if operation is np.negative:
        return a.each(lambda _, c: -c)
    if operation is np.absolute:
        return a * _exact(np.sign(a.terms.get(a.start, ZERO)))
    if operation is np.divide:
        return a * _raised(b, -1)
    if operation is np.power:
        is_plain = b.order == math.inf and not isinstance(b.level, Symbol)
        return _raised(a, b.level) if is_plain else np.exp(b * np.log(a))
    if operation in (np.sqrt, np.square, np.reciprocal):
        return _raised(a, FUNCTIONS[operation].powers[0])
    if operation is np.log and a.start and not may_vanish(a.terms.get(a.start, 0)):
        return np.log(a * _exact(1, -a.start)) + _exact(a.start, _LOG)
    if operation is np.exp and a.start == _LOG:
        power, rest = a.terms[_LOG], np.exp(a.each(lambda p, c: ZERO if p == _LOG else c))
        if not isinstance(power, Symbol):
            return rest * _exact(1, power)
        # Any other power is a cusp, or adds nothing up to r².
        return rest * _Expansion([(p, pick(power == p, ONE)) for p in (1, 2)], math.inf)
    if operation not in FUNCTIONS or min(part.start for part in parts) < 0:
        return _Expansion()
    return _integrated(operation, parts, order)


def _leading(a: _Expansion) -> Any:
    """It has the sign of the whole. Parameters that multiply a distance count as 1."""
    first, values = a.terms.get(a.start, ZERO), dict[int, Any]()
    if not a.start or may_vanish(first) or not isinstance(first, Symbol):
        return first
    for index, (operation, places, _) in steps_of(first, ()):
        if _is_given(operation):
            values[index] = ONE if (number := first.tape.value_of(index)) is None else number
        else:
            values[index] = operation(*(values[place] for place in places))
    return values[first.index]


def _raised(a: _Expansion, exponent: float) -> _Expansion:
    first = a.terms.get(a.start, 0)
    is_chosen = isinstance(first, Symbol) and any(node.is_mask for _, node in steps_of(first, ()))
    if is_chosen or may_vanish(first):
        return _Expansion()
    others = ((p - a.start, c / first) for p, c in a.terms.items() if p != a.start)
    rest, total, count = _Expansion(others, a.order - a.start), _exact(1), 1
    if rest.terms and rest.start < 0.1:
        return _Expansion()
    term = rest * exponent
    while term.start < rest.order:  # the binomial series
        total = total + term
        term = term * rest * ((exponent - count) / (count + 1))
        count = count + 1
    return _Expansion(total.terms.items(), rest.order) * _exact(first**exponent, a.start * exponent)


def _integrated(operation: Any, parts: list[_Expansion], order: float) -> _Expansion:
    """From the function's derivative, which needs it only to a lower order."""
    rates = [part.each(lambda p, c: ZERO if p == 0 else c * p) for part in parts]  # r d/dr
    level = operation(*(part.level for part in parts))
    if not (isinstance(level, Symbol) or np.isfinite(level)):
        return _Expansion()
    total, step = _Expansion((), order), min(rate.start for rate in rates)
    if step < min(order, 1) or (step < order and operation in (np.hypot, np.arctan2)):
        return _Expansion()
    if step < order:
        shorter = [_Expansion(part.terms.items(), order - step) for part in parts]
        result = _applied(operation, shorter)
        for partial, rate in zip(FUNCTIONS[operation].partials, rates, strict=False):
            total = total + rate * partial(result, *shorter)
    return total.each(lambda p, c: c / p) + _exact(level)
