"""The logarithm, and what is built on it."""

import math
from collections.abc import Callable

from gramian._engines.host.compiled.ir import INDEX, Value
from gramian._engines.host.compiled.maths.exponential import exp
from gramian._engines.host.compiled.maths.floats import (
    bias,
    economised,
    mantissa_bits,
    polynomial,
    power_of_two,
    split_log_two,
)
from gramian._engines.host.compiled.maths.rounding import rint

_HIGHEST_PRODUCT = 16  # powers up to this are multiplied out, which loses less than exp and log


def _atanh_term(k: int) -> float:
    """Of (2 atanh(s) − 2s)/s³, in s²."""
    return 2 / (2 * k + 3)


def _split(x: Value) -> tuple[Value, Value]:
    """n and m, with x = 2ⁿ m and √½ ≤ m < √2, for a positive normal x."""
    shift, like = mantissa_bits(x), lambda number: x.code.like(number, x.type)
    root = like(math.sqrt(0.5)).reinterpreted()
    moved = x.reinterpreted() + (like(1).reinterpreted() - root)
    # The exponent's bits, written into the mantissa of 2^shift, convert it on any target.
    n = (moved >> shift | like(2.0**shift).reinterpreted()).reinterpreted() - (2**shift + bias(x))
    return n, ((moved & (2**shift - 1)) + root).reinterpreted()


def _joined(n: Value, f: Value) -> Value:
    """n log 2 + log(1 + f)."""
    s, (high, low) = f / (f + 2), split_log_two(f)
    square = s * s
    rest = square * polynomial(
        square, economised(_atanh_term, 0, 0.0295, 2 if f.type.bits == 32 else 6)
    )
    return n * high + (f + (n * low - s * (f - rest)))


def _at_the_ends(x: Value, result: Value) -> Value:
    """log x where x is not positive and finite, and `result` elsewhere."""
    return ((x > 0) & (x < math.inf)).select(
        result, (x == 0).select(-math.inf, (x < 0).select(math.nan, x))
    )


def log(x: Value, join: Callable[[Value, Value], Value] = _joined) -> Value:
    code, (n, m) = x.code, _split(x)
    result = code.variable(join(n, m - 1))
    # Whatever is not a positive, normal number has an exponent at or beyond the ends.
    with code.branch((abs(n) >= bias(x) - 1).any(), rarely=True):
        subnormal, shift = x < 2.0 ** (1 - bias(x)), mantissa_bits(x) + 1
        n, m = _split(subnormal.select(x * 2.0**shift, x))
        result.value = _at_the_ends(x, join(subnormal.select(n - shift, n), m - 1))
    return result.value


def log2(x: Value) -> Value:
    return log(x, lambda n, f: _joined(n * 0, f) * math.log2(math.e) + n)


def log10(x: Value) -> Value:
    """In float64, so that it is exact at powers of ten, where a profile may have a step."""
    high, low = 1233 / 4096, 4.605038981195214e-6  # log₁₀ 2

    def join(n: Value, f: Value) -> Value:
        return n * high + (n * low + _joined(n * 0, f) * math.log10(math.e))

    return log(x.to("double"), join).to(x.type.element)


def log1p(x: Value) -> Value:
    total = x + 1
    n, _ = _split(total)
    # 2⁻ⁿ(1 + x) − 1, without the rounding of 1 + x. Doubled, since 2⁻ⁿ may be subnormal.
    twice = power_of_two((1 - n).at_least(1 - bias(x)))
    scaled = (n > bias(x)).select(x * 0.5, x) * twice
    return _at_the_ends(total, _joined(n, (scaled + (twice - 2)) * 0.5))


def logaddexp(a: Value, b: Value) -> Value:
    gap = (a == b).select(0, abs(a - b))  # equal infinities have no difference
    return a.at_least(b) + log1p(exp(-gap))


def power(base: Value, exponent: Value) -> Value:
    """As C's pow. A scalar exponent is tested as the code runs, so that it stays an operand."""
    if exponent.type.lanes:
        return _any_power(base, exponent)
    code, twice = base.code, abs(exponent) * 2
    halves = twice.at_most(2 * _HIGHEST_PRODUCT).at_least(0).intrinsic("maxnum", 0).to("i64")
    simple, result = halves.to(twice.type.element) == twice, code.variable(1, base.type)
    with code.branch(simple):
        factor = code.variable(base)
        with code.branch((halves & 1) == 1):
            factor.value = (base == -math.inf).select(math.inf, base + 0)
            result.value = factor.value.intrinsic("sqrt")
        with code.branch(exponent < 0):  # first, so that no product overflows on the way
            factor.value, result.value = 1 / factor.value, 1 / result.value
        left = code.variable(halves >> 1, INDEX)
        with code.repeat(lambda: left.value > 0):
            with code.branch((left.value & 1) == 1):
                result.value *= factor.value
            factor.value, left.value = factor.value * factor.value, left.value >> 1
    with code.branch(~simple):
        result.value = _any_power(base, exponent.wide(base.type.lanes))
    return result.value


def _any_power(base: Value, exponent: Value) -> Value:
    # In float64, since the exponential multiplies the logarithm's error by its argument.
    x, y = base.to("double"), exponent.to("double")
    magnitude = exp(((abs(x) == 1) | (y == 0)).select(0, y * log(abs(x))))
    whole, is_even = rint(y) == y, rint(y * 0.5) == y * 0.5
    signed = (whole & ~is_even).select(magnitude.intrinsic("copysign", x), magnitude)
    undefined = (x < 0) & ~whole & ((x > -math.inf) | (y != y))
    return undefined.select(math.nan, signed).to(base.type.element)
