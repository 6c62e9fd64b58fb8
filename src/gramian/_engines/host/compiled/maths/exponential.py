"""The exponential and its relatives."""

import math

from gramian._engines.host.compiled.ir import Value
from gramian._engines.host.compiled.maths.floats import (
    bias,
    economised,
    mantissa_bits,
    nearest_whole,
    polynomial,
    power_of_two,
    rounder,
    split_log_two,
)


def _exp2_term(k: int) -> float:
    """Of (2ˣ − 1)/x."""
    return math.log(2) ** (k + 1) / math.factorial(k + 1)


def _expm1_term(k: int) -> float:
    """Of (eˣ − 1 − x)/x²."""
    return 1 / math.factorial(k + 2)


def decay(x: Value, rate: Value | float, limit: Value | float) -> Value:
    """2^(rate × x) for x ≥ 0 and rate < 0, in half the instructions of `exp`.

    `limit` is bias/|rate|, from where the result is exactly 0.
    """
    x, offset = x.at_most(limit), rounder(x) + bias(x)
    whole = x * rate + offset
    # A second product, so that each can fuse with its addition.
    fraction = x.intrinsic("fmuladd", rate, offset - whole)
    series = economised(_exp2_term, -0.5, 0.5, 4 if x.type.bits == 32 else 9)
    scale = (whole.reinterpreted() << mantissa_bits(x)).reinterpreted()
    return polynomial(fraction, [1.0, *series]) * scale


def exp_of_minus(x: Value) -> Value:
    """For x ≥ 0."""
    return decay(x, -math.log2(math.e), bias(x) * math.log(2))


def _reduced(x: Value) -> tuple[Value, Value]:
    """n and eʳ − 1, with x = n log 2 + r and |r| at most half of log 2."""
    n, (high, low) = nearest_whole(x * math.log2(math.e)), split_log_two(x)
    r = x - n * high - n * low
    series = economised(_expm1_term, -0.35, 0.35, 4 if x.type.bits == 32 else 10)
    return n, r * r * polynomial(r, series) + r


def exp(x: Value) -> Value:
    reach = (bias(x) + mantissa_bits(x) + 2) * math.log(2)
    n, rest = _reduced(x.at_most(reach).at_least(-reach))
    half = nearest_whole(n * 0.5)  # in two steps, to reach subnormal numbers and infinity
    return (rest + 1) * power_of_two(half) * power_of_two(n - half)


def expm1(x: Value) -> Value:
    highest, lowest = (bias(x) + 1.25) * math.log(2), -(mantissa_bits(x) + 3) * math.log(2)
    n, rest = _reduced(x.at_most(highest).at_least(lowest))
    half = power_of_two(n - 1)  # 2ⁿ itself may overflow
    return (n == 0).select(rest, (half * rest + (half - 0.5)) * 2).intrinsic("copysign", x)
