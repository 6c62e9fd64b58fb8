"""G(z) = 2 z^(ν/2) K_ν(2√z) = ∫ T^(ν−1) exp(−T − z/T) dT, as arithmetic that every engine has.

In log T the integrand peaks at m = ν/2 + h, with h = √(ν²/4 + z). From some m₀ on, with ρ = m/m₀,

    G = ρ^(ν−½) exp(−2m₀(ρ − 1) − 1) P(1/h).

G is singular at 0, which shows unless ν is large. So up to an edge, with u = z/edge,

    G = A(u) + B(u) S(u),

where S is u^ν, or uⁿ (u^μ − 1)/μ if ν = n + μ is so near a whole number that the two terms would
cancel. A, B and P are smooth, and polynomials are fitted to them once for each ν and precision.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from gramian._arrays.libraries import Array, Namespace

# By a dtype's bits: the smallest term that a fit keeps, the edge, and the ν that needs no edge.
_PRECISIONS = {32: (1e-6, 1.0, 7), 64: (6e-15, 1.5, 16)}
_NEARLY_WHOLE = 0.15
_ODD = np.arange(1, 96, 2)
_NODES = np.cos(_ODD * (math.pi / 192)) ** 2  # Chebyshev's, on [0, 1]
_CHEBYSHEV = np.cos(np.outer(range(48), _ODD) % 192 * (math.pi / 96))  # each polynomial, at those


@functools.lru_cache(maxsize=256)
def bessel(nu: float, rate: float, scale: float, bits: int) -> "_Smooth | _Rough":
    """`scale` × G(`rate` × r2)/Γ(1 + `nu`), for `nu` ≥ 0, in floats of so many bits."""
    error, edge, smooth = _PRECISIONS[32 if bits <= 32 else 64]
    return _Rough(nu, rate, scale, error, edge) if nu < smooth else _Smooth(nu, rate, scale, error)


class _Smooth:
    """With no edge, so m₀ = ν."""

    def __init__(self, nu: float, rate: float, scale: float, error: float) -> None:
        self._nu, self._rate, self._at_zero = nu, rate / nu**2, scale / nu
        self._p = _far_polynomial(nu, nu, self._at_zero / _width(nu, np.array([nu])), error)

    def values(self, r2: Array, xp: Namespace) -> Array:
        exponent, factor = self._parts(r2, xp)
        return xp.where(r2 == 0, self._at_zero, _decayed(exponent, xp) * factor)

    def logs(self, r2: Array, xp: Namespace) -> Array:
        exponent, factor = self._parts(r2, xp)
        return exponent + xp.log(factor)

    def _parts(self, r2: Array, xp: Namespace) -> tuple[Array, Array]:
        u = r2 * self._rate
        root = xp.sqrt(u + 0.25)
        excess = u / (root + 0.5)  # ρ − 1, whose error ν magnifies
        exponent = (self._nu - 0.5) * xp.log1p(excess) - (2 * self._nu * excess + 1)
        return exponent, _horner(self._p, 1 / root - 1)


class _Rough:
    """Both sides of the edge share one logarithm, and one exponential if S is a power."""

    def __init__(self, nu: float, rate: float, scale: float, error: float, edge: float) -> None:
        self._nu, self._rate, self._whole = nu, rate / edge, round(nu)
        self._is_power = abs(nu - self._whole) >= _NEARLY_WHOLE
        self._at_zero, self._start = scale / nu if nu else math.inf, _peak(nu, edge)
        scale /= math.gamma(1 + nu)
        z, part = edge * _NODES, nu - self._whole
        exact = scale * _height(nu, _peak(nu, z)) * _width(nu, _peak(nu, z))
        b = sum(z**k / (math.factorial(k) * math.gamma(1 + nu + k)) for k in range(20))
        b *= scale * edge**nu * (-1) ** (self._whole + 1) / np.sinc(part)
        if self._is_power:
            b, singular = b / part, _NODES**nu
        else:
            singular = self._singular(_NODES, np.log(_NODES), np)
        size = exact.max()
        self._a, self._b = (_fitted(f, error * size, (0, 1)) for f in (exact - b * singular, b))
        if self._is_power:
            self._a[0] = self._at_zero
        error *= min(8, size / exact.min())  # the promise for small values is wider
        self._p = _far_polynomial(nu, self._start, scale * _height(nu, self._start), error)

    def values(self, r2: Array, xp: Namespace) -> Array:
        is_near, near, _, power, factor = self._parts(r2, xp)
        values = xp.where(is_near, near, power * factor)
        # Otherwise S vanishes at 0 by itself.
        if self._nu < 0.5 or not self._is_power:
            return xp.where(r2 == 0, self._at_zero, values)
        return values

    def logs(self, r2: Array, xp: Namespace) -> Array:
        is_near, near, exponent, _, factor = self._parts(r2, xp)
        logs = xp.where(is_near, 0.0, exponent) + xp.log(xp.where(is_near, near, factor))
        return xp.where(r2 == 0, math.log(self._at_zero), logs)

    def _parts(self, r2: Array, xp: Namespace) -> tuple[Array, ...]:
        """Each side is finite also where it is not taken, or a derivative would be NaN."""
        nu, start, half = self._nu, self._start, self._nu / (2 * self._start)
        u = r2 * self._rate + float(xp.finfo(r2.dtype).smallest_normal)
        is_near = u < 1
        inner, outer = xp.where(is_near, u, 1.0), xp.where(is_near, 1.0, u)
        root = xp.sqrt(outer * (1 - 2 * half) + half**2)
        log = xp.log(xp.where(is_near, u, root + half))
        exponent = (nu - 0.5) * log + (root * (-2 * start) + (2 * start - nu - 1))
        if self._is_power:
            singular = power = _decayed(xp.where(is_near, nu * log, exponent), xp)
        else:
            singular, power = self._singular(inner, log, xp), _decayed(exponent, xp)
        near = _horner(self._a, inner) + _horner(self._b, inner) * singular
        return is_near, near, exponent, power, _horner(self._p, (2 - 2 * half) / root - 1)

    def _singular(self, u: Array, log: Array, xp: Namespace) -> Array:
        part = self._nu - self._whole
        result = xp.expm1(part * log) / part if part else log
        return result * u**self._whole if self._whole else result


def _decayed(exponent: Array, xp: Namespace) -> Array:
    """Of a negative exponent. Where engines can see that it is, they take a cheaper exponential."""
    return xp.exp(-xp.abs(exponent))


def _horner(coefficients: Sequence[float], x: Array) -> Array:
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _peak(nu: float, z: Array) -> Array:
    return nu / 2 + (nu * nu / 4 + z) ** 0.5


def _height(nu: float, peak: Array) -> Array:
    return peak**nu * np.exp(nu - 2 * peak)


def _width(nu: float, peaks: np.ndarray) -> np.ndarray:
    """The integral over its peak's height, by the trapezoidal rule in log T."""
    curvature = (2 * peaks - nu)[:, None]
    step = 0.4 / np.sqrt(curvature + 6)
    y = step * np.arange(-120, 121)
    terms = np.exp(-2 * curvature * np.sinh(y / 2) ** 2 - nu * (np.sinh(y) - y))
    return (step * terms).sum(axis=1)


def _far_polynomial(nu: float, start: float, height: Array, error: float) -> list[float]:
    """P, in 2h₀/h − 1, for a first peak at `start` of that height."""
    peaks = nu / 2 + (start - nu / 2) / _NODES
    values = _width(nu, peaks) * np.sqrt(peaks / start) * (math.e * height)
    return _fitted(values, error * np.abs(values).min(), (-1, 1))


def _fitted(values: np.ndarray, error: float, domain: tuple[int, int]) -> list[float]:
    """The coefficients of a polynomial with these values at the nodes, moved to `domain`."""
    series = _CHEBYSHEV @ values * (2 / len(values))
    series[0] /= 2
    negligible = np.abs(series) < max(error, 3e-16 * np.abs(values).max())
    count = max(2, int(np.argmax(negligible[:-1] & negligible[1:])))
    return list(map(float, Chebyshev(series[:count], domain).convert(kind=Polynomial).coef))
