"""The elementary functions of a graph, each with all that is known of it.

A function that is missing here still runs wherever NumPy or the array's library has it.
"""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

ONE = np.float64(1)  # as a slope, it is never multiplied by


class Function(NamedTuple):
    """Its rules are written with NumPy, and must work on symbolic arrays."""

    name: str  # in the Array API
    call: Any  # NumPy's function, which stands for it in a graph
    # For each argument, the derivative as a function of the result and all the arguments.
    # A step has none.
    partials: tuple[Callable[..., Any], ...] = ()
    # In place of partials: where the result is the first of the last two arguments.
    chooses: Callable[..., Any] | None = None
    # When the result is not negative: always, or if no argument is.
    nonnegative: Literal["always", "kept"] | None = None
    # At most one of these three says how its log is found where the result leaves the range.
    powers: tuple[float, ...] = ()  # its size is the product of its arguments' sizes to these
    log: Callable[..., Any] | None = None  # of a positive result, from the arguments
    starts_as_argument: bool = False  # f(x) / x tends to 1 at 0
    far_log: Callable[..., Any] | None = None  # and where x is large, the log of f(x)'s size
    jumps: bool = False  # so that the last digit of an argument may decide the result


def _log_cosh(a: Any) -> Any:
    return np.logaddexp(a, -a) - math.log(2)


def _log_expm1(a: Any) -> Any:
    return np.maximum(a, 0.0)


def _like_identity(name: str, call: Any, slope: Callable[..., Any], rises: bool = True) -> Function:
    """One that leaves 0 with a slope of 1. If it `rises` throughout, it keeps the sign."""
    return Function(name, call, (slope,), None, "kept" if rises else None, starts_as_argument=True)


def _asin_slope(r: Any, a: Any) -> Any:
    return 1 / np.sqrt((1 - a) * (1 + a))


def _over_squares(top: Any, a: Any, b: Any) -> Any:
    return top / np.hypot(a, b) / np.hypot(a, b)


def _share(part: Any, length: Any) -> Any:
    """0 at the cusp."""
    return part / np.where(length == 0, 1.0, length)


_TABLE = (
    Function("add", np.add, (lambda r, a, b: ONE, lambda r, a, b: ONE), nonnegative="kept"),
    Function("subtract", np.subtract, (lambda r, a, b: ONE, lambda r, a, b: -ONE)),
    Function(
        "multiply",
        np.multiply,
        (lambda r, a, b: b, lambda r, a, b: a),
        nonnegative="kept",
        powers=(1, 1),
    ),
    Function(
        "divide",
        np.divide,
        (lambda r, a, b: 1 / b, lambda r, a, b: -r / b),
        nonnegative="kept",
        powers=(1, -1),
    ),
    Function(
        "pow",
        np.power,
        (lambda r, a, b: b * a ** (b - 1), lambda r, a, b: np.where(a == 0, 0.0, r * np.log(a))),
        nonnegative="kept",
    ),
    Function(
        "logaddexp",
        np.logaddexp,
        (lambda r, a, b: 1 / (1 + np.exp(b - a)), lambda r, a, b: 1 / (1 + np.exp(a - b))),
    ),
    Function("positive", np.positive, (lambda r, a: ONE,), nonnegative="kept", powers=(1,)),
    Function("square", np.square, (lambda r, a: 2 * a,), nonnegative="always", powers=(2,)),
    Function("reciprocal", np.reciprocal, (lambda r, a: -r * r,), nonnegative="kept", powers=(-1,)),
    Function("abs", np.absolute, (lambda r, a: np.sign(a),), nonnegative="always", powers=(1,)),
    Function("sqrt", np.sqrt, (lambda r, a: 0.5 / r,), nonnegative="always", powers=(0.5,)),
    Function(
        "hypot",
        np.hypot,
        (lambda r, a, b: _share(a, r), lambda r, a, b: _share(b, r)),
        nonnegative="always",
    ),
    Function("exp", np.exp, (lambda r, a: r,), nonnegative="always", log=lambda a: a),
    _like_identity("expm1", np.expm1, lambda r, a: np.exp(a))._replace(far_log=_log_expm1),
    Function("log", np.log, (lambda r, a: 1 / a,)),
    Function("log2", np.log2, (lambda r, a: math.log2(math.e) / a,)),
    Function("log10", np.log10, (lambda r, a: math.log10(math.e) / a,)),
    _like_identity("log1p", np.log1p, lambda r, a: 1 / (1 + a)),
    _like_identity("sin", np.sin, lambda r, a: np.cos(a), rises=False),
    Function("cos", np.cos, (lambda r, a: -np.sin(a),)),
    _like_identity("tan", np.tan, lambda r, a: 1 + r * r, rises=False),
    _like_identity("asin", np.arcsin, _asin_slope),
    Function("acos", np.arccos, (lambda r, a: -_asin_slope(r, a),), nonnegative="always"),
    _like_identity("atan", np.arctan, lambda r, a: 1 / (1 + a * a)),
    Function(
        "atan2",
        np.arctan2,
        (lambda r, a, b: _over_squares(b, a, b), lambda r, a, b: -_over_squares(a, a, b)),
    ),
    _like_identity("sinh", np.sinh, lambda r, a: np.cosh(a))._replace(far_log=_log_cosh),
    Function("cosh", np.cosh, (lambda r, a: np.sinh(a),), nonnegative="always", log=_log_cosh),
    _like_identity("tanh", np.tanh, lambda r, a: (1 - r) * (1 + r)),
    _like_identity("asinh", np.arcsinh, lambda r, a: 1 / np.hypot(a, 1.0)),
    Function(
        "acosh",
        np.arccosh,
        (lambda r, a: 1 / (np.sqrt(a - 1) * np.sqrt(a + 1)),),
        nonnegative="always",
    ),
    _like_identity("atanh", np.arctanh, lambda r, a: 1 / ((1 - a) * (1 + a))),
    Function("sign", np.sign, nonnegative="kept", jumps=True),
    Function("round", np.rint, nonnegative="kept", jumps=True),
    Function("floor", np.floor, nonnegative="kept", jumps=True),
    Function("ceil", np.ceil, nonnegative="kept", jumps=True),
    Function("trunc", np.trunc, nonnegative="kept", jumps=True),
    Function("floor_divide", np.floor_divide, nonnegative="kept", jumps=True),
    Function(
        "remainder",
        np.remainder,
        (lambda r, a, b: ONE, lambda r, a, b: -np.floor_divide(a, b)),
        nonnegative="kept",
        jumps=True,
    ),
    Function("copysign", np.copysign, (lambda r, a, b: np.sign(a) * np.sign(r),), jumps=True),
    Function("nextafter", np.nextafter, (lambda r, a, b: ONE,)),
    Function("conj", np.conjugate, (lambda r, a: ONE,), nonnegative="kept", powers=(1,)),
    Function("where", np.where, chooses=lambda condition, a, b: condition, nonnegative="kept"),
    Function("minimum", np.minimum, chooses=np.less_equal, nonnegative="kept"),
    Function("maximum", np.maximum, chooses=np.greater_equal, nonnegative="kept"),
)
FUNCTIONS: dict[Any, Function] = {function.call: function for function in _TABLE}
JUMPING = {function.call for function in _TABLE if function.jumps}


def is_nonnegative(operation: Any, arguments: list[bool]) -> bool:
    """Whether the result is never negative, given that of each argument. Masks count as such."""
    rule = FUNCTIONS[operation].nonnegative if operation in FUNCTIONS else None
    return rule == "always" or (rule == "kept" and all(arguments))
