"""Each function of a profile against long double, over its whole range."""

import itertools
import math

import numpy as np
import pytest

from gramian._core.expression import record
from gramian._engines.host.compiled import jit
from gramian._engines.host.compiled.frames import INTEGER, MATRIX, Frame, located, numbers
from gramian._engines.host.compiled.ir import Pointer
from gramian._engines.host.compiled.operations import emit, lowered
from gramian._engines.host.compiled.registers import Registers

LONG = np.longdouble
FRAME = Frame(inputs=MATRIX, out=MATRIX, count=INTEGER)
pytestmark = pytest.mark.parametrize("dtype", [np.dtype("f4"), np.dtype("f8")], ids=str)


def write(graph, inputs, constants, registers):
    module = registers.module()
    with module.function("run") as (code, (address,)):
        frame = Pointer(address, "i64")
        given = FRAME.read(frame, registers.element)
        operands = numbers(frame + FRAME.slots, constants, registers.vector(0))
        with code.loop(0, given.count, registers.step) as j:
            values = [(given.inputs.row(i) + j).load(registers.step) for i in range(inputs)]
            (given.out.start + j).store(emit(graph, values, operands))
    return module


def evaluate(function, *arrays, nonnegative=False):
    dtype, count = arrays[0].dtype, len(arrays[0])
    recording = record(lambda inputs: function(*inputs), len(arrays), dtype)
    graph, constants = lowered(recording, [nonnegative] * len(arrays), dtype)
    routine = jit.compiled(
        write, graph, len(arrays), len(constants), Registers.of(jit.host(), dtype)
    )
    inputs = np.pad(np.array(arrays), ((0, 0), (0, 64)))
    out = np.empty((1, count + 64), dtype)
    places = (field for a in (inputs, out) for field in located(a, dtype, a.shape))
    routine.run(FRAME.pack(*places, count) + np.array(constants).tobytes())
    return out[0, :count]


def edges(dtype):
    limits = np.finfo(dtype)
    sizes = [
        0,
        limits.smallest_subnormal,
        limits.tiny,
        limits.eps,
        0.5,
        1,
        2,
        3,
        limits.max,
        np.inf,
    ]
    return np.array([*sizes, *np.negative(sizes), np.nan], dtype)


def whole_range(dtype, count=60_000):
    """Random bits, which cover every exponent; moderate numbers; and the neighbours of limits."""
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    bits = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    logs = [math.log(limit) for limit in (limits.max, limits.tiny, limits.smallest_subnormal)]
    near = [c + w * rng.standard_normal(count // 20) for c in (*logs, 0, 1, -1) for w in (1, 1e-4)]
    turns = np.concatenate([np.arange(2000), rng.integers(1, 10**7, 2000)]) * (np.pi / 2)
    spread = rng.uniform(-1, 1, count) * logs[0]
    parts = edges(dtype), bits[np.isfinite(bits)], spread, turns, *near
    return np.concatenate(parts).astype(dtype)


@np.errstate(all="ignore")
def assert_ulps(result, exact, ulps, floor=0):
    """Infinities and NaN must match, except that a result may round to either side of overflow."""
    limits = np.finfo(result.dtype)
    slack = 1 + (np.finfo(LONG).eps > 1e-17)  # where long double is float64, the oracle rounds too
    assert (np.isnan(result) == np.isnan(exact)).all()
    known = ~np.isnan(exact)
    top = LONG(limits.max) * (1 + LONG(limits.eps) / 2)
    got, wanted = np.clip(result.astype(LONG), -top, top), np.clip(exact, -top, top)
    unit = np.maximum(np.abs(wanted) * limits.eps, limits.smallest_subnormal)
    wrong = known & (got != wanted) & ~(np.abs(got - wanted) <= slack * ulps * unit + floor)
    assert not wrong.any(), (np.flatnonzero(wrong)[:5], result[wrong][:5], exact[wrong][:5])
    assert (result[np.isinf(exact)] == exact[np.isinf(exact)]).all()


SMOOTH = "exp expm1 log log1p log2 log10 sqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh"
EXACT = "sign abs round floor ceil trunc signbit conj real imag"


@pytest.mark.parametrize("name", [*SMOOTH.split(), "atanh"])
@np.errstate(all="ignore")
def test_a_function_of_one_argument(name, dtype):
    function, x = getattr(np, name), whole_range(dtype, 20_000)
    assert_ulps(evaluate(function, x), function(x.astype(LONG)), 3)


def test_logs_are_exact_at_powers_of_their_base(dtype):
    counts = np.arange(11 if dtype == np.float32 else 23, dtype=dtype)
    for function, base in ((np.log2, 2), (np.log10, 10)):
        powers = np.array([float(base ** int(count)) for count in counts], dtype)
        np.testing.assert_array_equal(evaluate(function, powers), counts)


@pytest.mark.parametrize("name", EXACT.split())
def test_an_exact_function_of_one_argument(name, dtype):
    function, x = getattr(np, name), np.r_[whole_range(dtype, 2000), -9:9:0.25].astype(dtype)
    assert_same(evaluate(function, x), function(x).astype(dtype))


def assert_same(result, exact):
    """Down to the sign of 0."""
    np.testing.assert_array_equal(result, exact)
    np.testing.assert_array_equal(np.signbit(result[exact == 0]), np.signbit(exact[exact == 0]))


@pytest.mark.parametrize("rate", [1.0, 1e-20, 0.37, 1e20])
@np.errstate(all="ignore")
def test_the_exponential_of_what_cannot_be_positive(rate, dtype):
    x = np.concatenate([edges(dtype), whole_range(dtype) / dtype.type(rate)])
    x = np.abs(x)
    result, exponent = (
        evaluate(lambda x: np.exp(-rate * x), x, nonnegative=True),
        rate * x.astype(LONG),
    )
    # Rounding the rate moves the exponent by an ulp of its own. Subnormal results may become 0.
    ulps = np.where(np.isfinite(exponent), 4 + exponent, 0)
    assert_ulps(result, np.exp(-exponent), ulps, floor=np.finfo(dtype).tiny)
    assert (result[x == 0] == 1).all()
    assert (result[exponent > 1000] == 0).all()
    assert np.nanmax(result) == 1


def pairs(dtype):
    rng, values = np.random.default_rng(1), whole_range(dtype, 10_000)
    a, b = np.array(list(itertools.product(edges(dtype), repeat=2))).T
    moderate = np.round(10 * rng.standard_normal(len(values)), 1)
    sides = [a, values, values], [b, rng.permutation(values), moderate]
    return [np.concatenate(side).astype(dtype) for side in sides]


@pytest.mark.parametrize(
    "function",
    [
        np.minimum,
        np.maximum,
        lambda a, b: np.clip(a, b, 2.0),
        lambda a, b: np.where((a < b) ^ (a >= 1) | ~np.isfinite(b) & (a != b), a, b),
        lambda a, b: ((a <= b) + (a > 0)) * b,
        lambda a, b: np.where(np.isnan(a) | np.isinf(b) | (a == b), np.zeros_like(a), -a),
    ],
)
@np.errstate(all="ignore")
def test_comparisons_and_choices(function, dtype):
    a, b = pairs(dtype)
    np.testing.assert_array_equal(evaluate(function, a, b), function(a, b))


@pytest.mark.parametrize("function", [np.copysign, np.nextafter, np.remainder])
@np.errstate(all="ignore")
def test_an_exact_function_of_two_arguments(function, dtype):
    a, b = pairs(dtype)
    assert_same(evaluate(function, a, b), function(a, b))


@np.errstate(all="ignore")
def test_floor_divide(dtype):
    a, b = pairs(dtype)
    result, exact = evaluate(np.floor_divide, a, b), a // b
    is_small = ~(np.abs(exact) > 2**20)
    assert_same(result[is_small], exact[is_small])
    assert_ulps(result, exact, 2)


@pytest.mark.parametrize("function", [np.atan2, np.hypot])
@np.errstate(all="ignore")
def test_a_function_of_two_arguments(function, dtype):
    a, b = pairs(dtype)
    assert_ulps(evaluate(function, a, b), function(a.astype(LONG), b.astype(LONG)), 3)


@np.errstate(all="ignore")
def test_logaddexp(dtype):
    a, b = pairs(dtype)
    # The sum may cancel, but never by more than log 2.
    exact = np.logaddexp(a.astype(LONG), b.astype(LONG))
    assert_ulps(evaluate(np.logaddexp, a, b), exact, 2, floor=2 * np.finfo(dtype).eps)


def power_ulps(exact, dtype):
    """In float64 the error of y log x reaches the result."""
    logs = np.abs(np.log(np.abs(exact)))
    return 12 + (dtype == np.float64) * 1.5 * np.where(logs < 1000, logs, 0)


@np.errstate(all="ignore")
def test_a_power_of_two_arrays(dtype):
    a, b = pairs(dtype)
    exact = np.power(a.astype(LONG), b.astype(LONG))
    assert_ulps(evaluate(np.power, a, b), exact, power_ulps(exact, dtype))


@pytest.mark.parametrize(
    "exponent", [0, 1, 2, 3, -1, -2, 0.5, -0.5, 1.5, -2.5, 16, 17, 0.25, -3.125]
)
@np.errstate(all="ignore")
def test_a_constant_power(exponent, dtype):
    x = whole_range(dtype, 10_000)
    exact = np.power(x.astype(LONG), np.full(len(x), exponent, LONG))
    result = evaluate(lambda x: x**exponent, x)
    assert_ulps(result, exact, power_ulps(exact, dtype), floor=np.finfo(dtype).tiny)
