"""The inverses of the sine, cosine and tangent."""

import math

from gramian._engines.host.compiled.ir import Value
from gramian._engines.host.compiled.maths.floats import economised, is_negative, polynomial

_TAN_EIGHTH = math.tan(math.pi / 8)


def _asin_term(k: int) -> float:
    """Of (asin x − x)/x³, in x²."""
    return math.comb(2 * k + 2, k + 1) / (4 ** (k + 1) * (2 * k + 3))


def _atan_term(k: int) -> float:
    """Of (atan x − x)/x³, in x²."""
    return (-1) ** (k + 1) / (2 * k + 3)


def _half_way(x: Value) -> tuple[Value, Value]:
    """Whether |x| is over ½, and there acos |x| / 2; elsewhere asin |x|."""
    is_large = abs(x) > 0.5
    square = is_large.select(0.5 - abs(x) * 0.5, x * x)
    sine = is_large.select(square.intrinsic("sqrt"), abs(x))
    series = economised(_asin_term, 0, 0.25, 4 if x.type.bits == 32 else 12)
    return is_large, sine * square * polynomial(square, series) + sine


def asin(x: Value) -> Value:
    is_large, angle = _half_way(x)
    return is_large.select(math.pi / 2 - angle * 2, angle).intrinsic("copysign", x)


def acos(x: Value) -> Value:
    is_large, angle = _half_way(x)
    signed = angle.intrinsic("copysign", x)
    outer = (x < 0).select(signed * 2 + math.pi, signed * 2)
    return is_large.select(outer, math.pi / 2 - signed)


def atan2(y: Value, x: Value) -> Value:
    is_steep = abs(y) > abs(x)
    low, high = is_steep.select(abs(x), abs(y)), is_steep.select(abs(y), abs(x))
    ratio = (low == high).select((high > 0).select(x.code.like(1, x.type), 0), low / high)
    is_wide = ratio > _TAN_EIGHTH
    tangent = is_wide.select((ratio - 1) / (ratio + 1), ratio)
    square, degree = tangent * tangent, 4 if x.type.bits == 32 else 10
    series = economised(_atan_term, 0, _TAN_EIGHTH**2, degree)
    angle = tangent * square * polynomial(square, series) + tangent
    angle = is_wide.select(angle + math.pi / 4, angle)
    angle = is_steep.select(math.pi / 2 - angle, angle)
    return is_negative(x).select(math.pi - angle, angle).intrinsic("copysign", y)


def atan(x: Value) -> Value:
    return atan2(x, x.code.like(1, x.type))
