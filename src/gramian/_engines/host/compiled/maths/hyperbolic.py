"""The hyperbolic functions and their inverses, and the hypotenuse."""

import math

from gramian._engines.host.compiled.ir import Value
from gramian._engines.host.compiled.maths.exponential import expm1
from gramian._engines.host.compiled.maths.floats import bias
from gramian._engines.host.compiled.maths.logarithm import log1p

_ONE_SIDED = 40  # from here e⁻ˣ is lost beside eˣ
_HUGE = 1e17  # from here 1 is lost beside x, whose square float32 still holds


def _halved_sum(x: Value, sign: int) -> Value:
    """(e^|x| + sign × e^−|x|)/2. That may be finite where e^|x| is not."""
    is_large = abs(x) > _ONE_SIDED
    less_one = expm1(is_large.select(abs(x) * 0.5, abs(x)))
    power = less_one + 1
    twice = power + 1 / power if sign > 0 else less_one + less_one / power
    return is_large.select(power * 0.5 * power, twice * 0.5)


def sinh(x: Value) -> Value:
    return _halved_sum(x, -1).intrinsic("copysign", x)


def cosh(x: Value) -> Value:
    return _halved_sum(x, 1)


def tanh(x: Value) -> Value:
    falling = expm1(abs(x) * -2)
    return (falling / (falling + 2)).intrinsic("copysign", x)


def _inverse(x: Value, less_one: Value) -> Value:
    """log(1 + `less_one`), which is log 2x for a huge x."""
    log = log1p((x > _HUGE).select(x, less_one))
    return (x > _HUGE).select(log + math.log(2), log)


def asinh(x: Value) -> Value:
    less_one = abs(x) + x * x / ((x * x + 1).intrinsic("sqrt") + 1)
    return _inverse(abs(x), less_one).intrinsic("copysign", x)


def acosh(x: Value) -> Value:
    excess = (x < 1).select(math.nan, x - 1)
    return _inverse(x, excess + (excess * (x + 1)).intrinsic("sqrt"))


def atanh(x: Value) -> Value:
    return (log1p(abs(x) * 2 / (1 - abs(x))) * 0.5).intrinsic("copysign", x)


def hypot(a: Value, b: Value) -> Value:
    """A power of two brings the squares into range, and rounds nothing."""
    size, edge, shift = abs(a) + abs(b), 2.0 ** (2 * bias(a) // 5), 2.0 ** (7 * bias(a) // 10)
    one = a.code.like(1, a.type)
    scale = (size > edge).select(1 / shift, (size < 1 / edge).select(shift, one))
    x, y = a * scale, b * scale
    is_infinite = (abs(a) == math.inf) | (abs(b) == math.inf)  # even beside NaN
    return is_infinite.select(math.inf, (x * x + y * y).intrinsic("sqrt") / scale)
