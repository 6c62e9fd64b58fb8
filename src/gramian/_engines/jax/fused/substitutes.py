"""Elementwise functions that Mosaic GPU lacks, written with those it has."""

import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import lax

from gramian._arrays.libraries import Array

# Inside this radius nine terms of a series reach float32's precision. Outside it the hardware's
# log and exp, whose errors near 1 are absolute, are as good.
_SERIES_RADIUS = 0.25
_ORDERS = range(1, 10)


def _series_or(x: Array, coefficients: Sequence[float], elsewhere: Array) -> Array:
    series = x * coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        series = (series + coefficient) * x
    return jnp.where(jnp.abs(x) < _SERIES_RADIUS, series, elsewhere)


def _log1p(x: Array) -> Array:
    return _series_or(x, [-((-1) ** n) / n for n in _ORDERS], jnp.log(1 + x))


def _expm1(x: Array) -> Array:
    return _series_or(x, [1 / math.factorial(n) for n in _ORDERS], jnp.exp(x) - 1)


def _power(base: Array, exponent: Array) -> Array:
    exponent = exponent.astype(base.dtype)
    size = jnp.exp(exponent * jnp.log(jnp.abs(base)))
    parity = jnp.abs(lax.rem(exponent, jnp.full_like(exponent, 2)))
    one = jnp.ones_like(size)
    sign = jnp.where(parity == 0, one, jnp.where(parity == 1, -one, math.nan))
    return jnp.where(exponent == 0, one, jnp.where(base < 0, sign * size, size))


def _integer_power(x: Array, y: int) -> Array:
    if y < 0:
        return 1 / _integer_power(x, -y)
    if y < 2:
        return x if y else jnp.ones_like(x)
    root = _integer_power(x, y // 2)
    return root * root * x if y % 2 else root * root


def _where_true(flag: Array, new_dtype: jnp.dtype) -> Array:
    return lax.select(flag, jnp.ones((), new_dtype), jnp.zeros((), new_dtype))


def substitute(name: str, params: dict, dtypes: Sequence[jnp.dtype]) -> Callable | None:
    """What to trace in place of the JAX primitive of this name, if anything."""
    if name == "integer_pow":
        return lambda x: _integer_power(x, params["y"])
    if name == "convert_element_type" and dtypes[0] == params["new_dtype"]:
        return lambda x: x
    if name == "convert_element_type" and dtypes[0] == jnp.bool_:
        return lambda flag: _where_true(flag, params["new_dtype"])
    return _BY_NAME.get(name)


_BY_NAME: dict[str, Callable] = {
    "log1p": _log1p,
    "expm1": _expm1,
    "pow": _power,
    "exp": lambda x: lax.exp2(x * math.log2(math.e)),  # so that the factor joins the profile's own
    "neg": lambda x: x * -1,
    "logistic": lambda x: 1 / (1 + jnp.exp(-x)),
    "square": lambda x: x * x,
    "one_minus_square": lambda x: (1 + x) * (1 - x),
    "sign": lambda x: jnp.where(x > 0, 1, jnp.where(x < 0, -1, x)),
    "is_finite": lambda x: jnp.abs(x) < math.inf,
    "not": lambda flag: flag ^ True,
    "add_any": lax.add,
    **dict.fromkeys(("copy", "stop_gradient", "pvary"), lambda x: x),
}
