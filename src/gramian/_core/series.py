"""A profile at r² = 0, where the chain rule through a root gives 0 × ∞.

The graph is run on series in r, in which the root of r² is no harder than any other step. What is
a plain 0 stays one, so that no derivative in a parameter ever meets the root either.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gramian._core.derivative import Dual, pushed
from gramian._core.expression import CONSTANT, INPUT, Symbol, Unrecordable, steps_of
from gramian._core.functions import FUNCTIONS, ONE
from gramian._core.limits import ZERO, beside_zero, is_zero, may_vanish, pick

_SINGULAR = {np.sqrt, np.power, np.log, np.divide, np.reciprocal}


class Series(NamedTuple):
    """level + linear × r + slope × r². A profile with a linear part has a cusp."""

    level: Any
    linear: Any = ZERO
    slope: Any = ZERO

    @property
    def moves(self) -> bool:
        return not (is_zero(self.linear) and is_zero(self.slope))


@np.errstate(all="ignore")
def series_of(profile: Symbol, r2: Symbol, with_slope: bool = True) -> Series | None:
    """None if `with_slope` and the chain rule is right at 0 as it is.

    Raises `Unrecordable` for a function that has no known derivative.
    """
    steps = list(steps_of(profile, [r2.index]))
    if with_slope and not any(node.operation in _SINGULAR or node.is_mask for _, node in steps):
        return None
    tape, is_singular, needs_limit = profile.tape, not with_slope, False
    found = {r2.index: Series(ZERO, ZERO, np.float64(with_slope))}
    for index, (operation, places, is_mask) in steps:
        if operation in (INPUT, CONSTANT):
            number = tape.value_of(index)
            found[index] = Series(Symbol(tape, index) if number is None else np.float64(number))
            continue
        arguments = [found[place] for place in places]
        level = _level(operation, [argument.level for argument in arguments])
        moves = any(argument.moves for argument in arguments)
        if is_mask or not moves:
            needs_limit |= moves and all(is_zero(argument.level) for argument in arguments)
            found[index] = Series(level)
        elif operation in (np.sqrt, np.power) and may_vanish(arguments[0].level):
            exponent = arguments[1].level if operation is np.power else 0.5
            is_singular |= isinstance(exponent, Symbol) or exponent % 1 != 0
            found[index] = _power(operation, arguments, exponent, tape.dtype)
        else:
            series = _composed(operation, level, arguments, tape.dtype)
            needs_limit |= series is None
            found[index] = series or Series(level)
    if needs_limit and with_slope and (terms := beside_zero(profile, r2)):
        return found[profile.index]._replace(slope=terms[2])
    return found[profile.index] if is_singular or needs_limit else None


def _product(a: Any, b: Any) -> Any:
    return ZERO if is_zero(a) or is_zero(b) else a * b


def _sum(terms: Any) -> Any:
    first, *others = [term for term in terms if not is_zero(term)] or [ZERO]
    return sum(others, first)


def _level(operation: Any, values: list[Any]) -> Any:
    if operation is np.where:
        return pick(*values)
    plain = [value for value in values if not isinstance(value, Symbol)]
    if operation is np.multiply and len(plain) == 1 and abs(plain[0]) == math.inf:
        return np.where(values[values[0] is plain[0]] > 0, plain[0], -plain[0])
    vanishes = is_zero(values[0]) or (operation is np.multiply and is_zero(values[1]))
    if vanishes and len(plain) == 1 < len(values):
        if operation is np.power:
            return pick(values[1] == 0, np.float64(1), pick(values[1] < 0, np.float64(math.inf)))
        if operation in (np.multiply, np.divide):
            return ZERO
    return operation(*values)


def _power(operation: Any, arguments: list[Series], exponent: Any, dtype: Any) -> Series:
    """Where the base is 0, any other power than these is a cusp, or adds nothing up to r²."""
    (base, *others), is_small = arguments, arguments[0].level == 0
    level = _level(np.power, [ZERO, exponent])
    if is_zero(base.linear):
        linear = pick(exponent == 0.5, np.sqrt(pick(is_small, base.slope, ONE)))
        small = Series(level, linear, pick(exponent == 1, base.slope))
    else:
        slope = pick(exponent == 1, base.slope, pick(exponent == 2, base.linear * base.linear))
        small = Series(level, pick(exponent == 1, base.linear), slope)
    if not isinstance(is_small, Symbol):
        return small
    safe = [base._replace(level=pick(is_small, ONE, base.level)), *others]
    usual = _composed(operation, operation(*(part.level for part in safe)), safe, dtype)
    return Series(*(pick(is_small, a, b) for a, b in zip(small, usual or small, strict=True)))


def _composed(operation: Any, level: Any, arguments: list[Series], dtype: Any) -> Series | None:
    """By the chain rule; None if the function has no finite derivative there."""
    if operation not in FUNCTIONS:
        raise Unrecordable(f"uses {operation.__name__}")
    if chooses := FUNCTIONS[operation].chooses:
        is_first, (a, b) = chooses(*map(_just_beside, arguments)), arguments[-2:]
        return Series(level, pick(is_first, a.linear, b.linear), pick(is_first, a.slope, b.slope))
    partials = zip(FUNCTIONS[operation].partials, arguments, strict=False)
    moving = [(partial, argument) for partial, argument in partials if argument.moves]
    levels = map(_just_beside, arguments) if operation is np.absolute else None
    values = [level, *(levels or (argument.level for argument in arguments))]
    rates = [partial(*values) for partial, _ in moving]
    if not all(isinstance(value, Symbol) or np.isfinite(value) for value in (level, *rates)):
        return None
    linear = _sum(_product(rate, a.linear) for rate, (_, a) in zip(rates, moving, strict=True))
    slopes = [_product(rate, a.slope) for rate, (_, a) in zip(rates, moving, strict=True)]
    linears = [linear, *(argument.linear for argument in arguments)]
    duals = [Dual(v, {} if is_zero(d) else {"r": d}) for v, d in zip(values, linears, strict=True)]
    for partial, argument in moving:
        if not is_zero(argument.linear):
            bend = pushed(partial, duals, dtype).slopes.get("r", ZERO)
            slopes.append(_product(bend, argument.linear * 0.5))
    return Series(level, linear, _sum(slopes))


def _just_beside(series: Series) -> Any:
    """A level of 0, moved the way that the series goes, which settles a tie."""
    if not (is_zero(series.level) and series.moves):
        return series.level
    first = series.slope if is_zero(series.linear) else series.linear
    return np.float64(1e-300 if isinstance(first, Symbol) or first > 0 else -1e-300)
