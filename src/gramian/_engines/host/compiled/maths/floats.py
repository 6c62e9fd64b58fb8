"""Polynomials, and the bits of a float."""

import functools
import math
from collections.abc import Callable, Sequence

from gramian._engines.host.compiled.ir import Value

_TAYLOR_TERMS = 24


def mantissa_bits(x: Value) -> int:
    return 23 if x.type.bits == 32 else 52


def bias(x: Value) -> int:
    return 127 if x.type.bits == 32 else 1023


def rounder(x: Value) -> float:
    """Adding this rounds a moderate number to a whole one, which the sum's lowest bits hold."""
    return 1.5 * 2.0 ** mantissa_bits(x)


def power_of_two(n: Value) -> Value:
    """2ⁿ for a whole n in the normal range."""
    return ((n + (rounder(n) + bias(n))).reinterpreted() << mantissa_bits(n)).reinterpreted()


def nearest_whole(x: Value) -> Value:
    """For |x| up to a third of `rounder`."""
    return (x + rounder(x)) - rounder(x)


def is_negative(x: Value) -> Value:
    """By its sign bit, so also for −0."""
    return x.reinterpreted() < 0


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total.in_step() * x + coefficient
    return total


@functools.cache
def economised(term: Callable[[int], float], low: float, high: float, degree: int) -> list[float]:
    """Σ term(k) xᵏ cut down to `degree`, with an error spread evenly over [low, high].

    Each higher power is cancelled by a multiple of the Chebyshev polynomial of that interval.
    """
    slope, offset = 2 / (high - low), (low + high) / (low - high)
    chebyshev = [[1.0], [offset, slope]]
    while len(chebyshev) < _TAYLOR_TERMS:
        terms = zip([*chebyshev[-1], 0], [0, *chebyshev[-1]], [*chebyshev[-2], 0, 0], strict=True)
        chebyshev.append([2 * (offset * a + slope * b) - c for a, b, c in terms])
    series = [term(k) for k in range(_TAYLOR_TERMS)]
    while len(series) > degree + 1:
        cancelling = chebyshev[len(series) - 1]
        share = series.pop() / cancelling[-1]
        series = [a - share * b for a, b in zip(series, cancelling, strict=False)]
    return series


def split_log_two(x: Value) -> tuple[float, float]:
    """log 2 in two parts, the first so short that its product with any exponent is exact."""
    high = 355 / 512 if x.type.bits == 32 else 2977044471 / 2**32
    return high, math.log(2) - high + 2.3190468138462996e-17  # what float64 drops of log 2
