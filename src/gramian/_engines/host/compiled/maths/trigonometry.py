"""Sine, cosine and tangent, computed in float64 from the exact remainder by a quarter turn."""

import functools
import math

from gramian._engines.host.compiled.ir import DOUBLE, Type, Value
from gramian._engines.host.compiled.maths.floats import economised, polynomial, rounder

_LARGE = 2.0**20  # below this, a count of quarter turns times a 33-bit number is exact
_PI_BITS = 1344
_WORDS = 20  # of 2/π: 64 zero bits, then enough for the largest float64
_WIDE = Type("i256")


def _sine_term(k: int) -> float:
    """Of (sin x − x)/x³, in x²."""
    return (-1) ** (k + 1) / math.factorial(2 * k + 3)


def _cosine_term(k: int) -> float:
    """Of (cos x − 1 + x²/2)/x⁴, in x²."""
    return (-1) ** k / math.factorial(2 * k + 4)


@functools.cache
def _scaled_pi() -> int:
    """π × 2^_PI_BITS, by Machin's formula."""

    def arctangent_of_inverse(n: int) -> int:
        odd = range(1, _PI_BITS // 2, 2)
        return sum((-1) ** (k // 2) * ((1 << _PI_BITS) // (k * n**k)) for k in odd)

    return 16 * arctangent_of_inverse(5) - 4 * arctangent_of_inverse(239)


def _quarter_turn() -> list[float]:
    """π/2 as a sum of four floats, the first three of 33 bits each."""
    rest, parts = _scaled_pi() >> 1, []
    for bits in (32, 65, 98):
        head = rest >> (_PI_BITS - bits)
        parts.append(head / 2**bits)
        rest -= head << (_PI_BITS - bits)
    return [*parts, rest / 2**_PI_BITS]


def _reduced_exactly(x: Value) -> tuple[Value, Value]:
    """Payne and Hanek's reduction of a large finite scalar: only a window of 2/π matters."""
    code, bits = x.code, x.reinterpreted()
    inverse = (2 << (_PI_BITS + 64 * (_WORDS - 1))) // _scaled_pi()
    words = [(inverse >> (64 * i)) % 2**64 for i in range(_WORDS)]
    table = code.table("two_over_pi", "i64", words)
    # With x = mantissa × 2^exponent, this window gives x × 2/π modulo 4, in units of 2⁻¹⁹⁰.
    lowest = 64 * (_WORDS - 1) - 190 - ((bits >> 52) - 1075)
    loaded = (table + (lowest >> 6)).load(4).cast("bitcast", _WIDE)
    window = (loaded >> (lowest & 63).cast("zext", _WIDE)).to("i192")
    product = window * ((bits & (2**52 - 1)) | 2**52).to("i192")
    turns = ((product + 2**189) >> 190).to("i64")
    # The fraction is signed: its top word carries the sign, and each part converts exactly.
    fraction = (product >> 138).to("i52").to("i64").to("double") * 2.0**-52
    for shift in (86, 34):
        part = ((product >> shift).to("i64") & (2**52 - 1)).to("double")
        fraction += part * 2.0 ** (shift - 190)
    return turns, fraction * (math.pi / 2)


def _in_quadrant(angle: Value) -> tuple[Value, Value, Value]:
    """The whole quarter turns in |angle|, and the sine and cosine of the rest in float64."""
    code, x = angle.code, abs(angle.to("double"))
    rounded = x * (2 / math.pi) + rounder(x)
    count, rest = rounded - rounder(x), x
    for part in _quarter_turn():
        rest -= count * part
    turns, remainder = code.variable(rounded.reinterpreted()), code.variable(rest)
    with code.branch((x >= _LARGE).any(), rarely=True), code.loop(0, x.type.lanes) as lane:
        one = code.like(x.lane(lane), DOUBLE)
        with code.branch((one >= _LARGE) & (one < math.inf)):
            exact = _reduced_exactly(one)
            for variable, value in zip((turns, remainder), exact, strict=True):
                variable.value = variable.value.with_lane(lane, value)
    r = remainder.value
    square, degree, reach = r * r, 2 if angle.type.bits == 32 else 5, 0.62
    sine = r * square * polynomial(square, economised(_sine_term, 0, reach, degree + 1)) + r
    cosine = polynomial(square, [1, -0.5, *economised(_cosine_term, 0, reach, degree)])
    return turns.value, sine, cosine


def _shifted_sine(quadrant: Value, sine: Value, cosine: Value) -> Value:
    chosen = ((quadrant & 1) == 1).select(cosine, sine)
    return (chosen.reinterpreted() ^ (quadrant >> 1 << 63)).reinterpreted()


def _odd(result: Value, x: Value) -> Value:
    return result.to(x.type.element) * x.code.like(1, x.type).intrinsic("copysign", x)


def sin(x: Value) -> Value:
    return _odd(_shifted_sine(*_in_quadrant(x)), x)


def cos(x: Value) -> Value:
    turns, sine, cosine = _in_quadrant(x)
    return _shifted_sine(turns + 1, sine, cosine).to(x.type.element)


def tan(x: Value) -> Value:
    turns, sine, cosine = _in_quadrant(x)
    is_odd = (turns & 1) == 1
    return _odd(is_odd.select(-cosine, sine) / is_odd.select(sine, cosine), x)
