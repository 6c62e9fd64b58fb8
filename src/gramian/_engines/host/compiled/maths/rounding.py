"""Whole numbers, remainders and neighbouring floats. SSE2 has no instruction that rounds."""

import math

from gramian._engines.host.compiled.ir import Value
from gramian._engines.host.compiled.maths.floats import is_negative, mantissa_bits


def rint(x: Value) -> Value:
    size, large = abs(x), 2.0 ** mantissa_bits(x)
    return (size < large).select((size + large) - large, size).intrinsic("copysign", x)


def floor(x: Value) -> Value:
    whole = rint(x)
    return (whole > x).select(whole - 1, whole)


def ceil(x: Value) -> Value:
    return -floor(-x)


def trunc(x: Value) -> Value:
    return floor(abs(x)).intrinsic("copysign", x)


def _divided(a: Value, b: Value) -> tuple[Value, Value]:
    """C's exact remainder, by long division, and whether Python's is one divisor on from that."""
    code, divisor, is_defined = a.code, abs(b), (abs(a) < math.inf) & (abs(b) > 0)
    rest, step = code.variable(is_defined.select(abs(a), math.nan)), code.variable(divisor)
    with code.repeat(lambda: (step.value * 2 <= rest.value).any()):
        step.value = (step.value * 2 <= rest.value).select(step.value * 2, step.value)
    with code.repeat(lambda: (rest.value >= divisor).any()):
        rest.value = (rest.value >= step.value).select(rest.value - step.value, rest.value)
        step.value = (step.value * 0.5).at_least(divisor)
    return rest.value.intrinsic("copysign", a), (rest.value > 0) & ((a < 0) ^ (b < 0))


def remainder(a: Value, b: Value) -> Value:
    rest, wraps = _divided(a, b)
    return wraps.select(rest + b, rest).intrinsic("copysign", b)


def floor_divide(a: Value, b: Value) -> Value:
    rest, wraps = _divided(a, b)
    whole = rint((a - rest) / b)
    return (b == 0).select(a / b, wraps.select(whole - 1, whole).intrinsic("copysign", a / b))


def nextafter(a: Value, b: Value) -> Value:
    start = (a == 0).select(a.intrinsic("copysign", b), a)
    bits, shrinks = start.reinterpreted(), (b > a) ^ ~is_negative(start)
    moved = shrinks.select(bits - 1, bits + 1).reinterpreted()
    return ((a < b) | (a > b)).select(moved, (a != a).select(a, b))
