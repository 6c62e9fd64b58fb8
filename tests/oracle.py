"""Kernel values from the textbook formulas, with no code from gramian.

They are in long double. That is float64 on Windows and Apple's Arm, so no formula here may rest on
further digits or range. Each also takes complex numbers, which is how `slope` differentiates it.
"""

import functools
import hashlib
import math

import numpy as np
import scipy.special

LONG = np.longdouble
TOLERANCE = {np.dtype(np.float32): 1e-5, np.dtype(np.float64): 1e-13}


def _wide(values):
    return np.asarray(values).astype(complex if np.iscomplexobj(values) else LONG)


def _pairs(x, y):
    return _wide(x)[:, None, :], _wide(y)[None, :, :]


def _remembered(function):
    """Long doubles are slow, and a test asks the same of them for each engine and each target."""
    known = {}

    @functools.wraps(function)
    def remembering(*arguments, **named):
        arrays = map(np.asarray, (*arguments, *named.values()))
        key = (*named, *((a.shape, a.dtype, hashlib.sha256(a.tobytes()).digest()) for a in arrays))
        if (result := known.get(key)) is None:
            result = function(*arguments, **named)
            if result.size <= 30_000:
                known[key] = result
        return result.copy()

    return remembering


def slope(function, at, way=1):
    """The derivative along `way`, by an imaginary step, in which nothing cancels."""
    return function(np.asarray(at, float) + 1e-30j * np.asarray(way, float)).imag * 1e30


@_remembered
@np.errstate(over="ignore")
def sqdist(x, y, lengthscale=1):
    x, y = _pairs(x, y)
    return (((x - y) / _wide(lengthscale)) ** 2).sum(-1)


@_remembered
def dot(x, y):
    x, y = _pairs(x, y)
    return (x * y).sum(-1)


def rbf(x, y, lengthscale=1):
    return np.exp(-sqdist(x, y, lengthscale) / 2)


def matern(x, y, nu, lengthscale=1):
    if nu == np.inf:
        return rbf(x, y, lengthscale)
    s = np.sqrt(2 * nu * np.minimum(sqdist(x, y, lengthscale), 1e300))
    if nu in (0.5, 1.5, 2.5):
        return {0.5: 1, 1.5: 1 + s, 2.5: 1 + s + s**2 / 3}[nu] * np.exp(-s)
    inside = np.clip(s, 1e-300 ** (1 / max(nu, 1)), 1e5)  # where SciPy's function is finite
    scaled = 2 * (inside / 2) ** nu * scipy.special.kve(nu, np.float64(inside)) / math.gamma(nu)
    return np.where(s == 0, 1, scaled * np.exp(-s))


def rational_quadratic(x, y, alpha, lengthscale=1):
    return np.exp(-alpha * np.log1p(sqdist(x, y, lengthscale) / 2 / _wide(alpha)))


def periodic(x, y, period, lengthscale=1):
    (x, y), period = _pairs(x, y), _wide(period)
    if not any(map(np.iscomplexobj, (x, y, period))):
        x, y = np.fmod(x, period), np.fmod(y, period)  # which rounds nothing
    sines = np.sin(4 * np.arctan(LONG(1)) * (x - y) / period) / _wide(lengthscale)
    return np.exp(-2 * (sines**2).sum(-1))


@_remembered
def laplacian(x, y, gamma):
    x, y = _pairs(x, y)
    return np.exp(-((x - y) * np.sign((x - y).real) * _wide(gamma)).sum(-1))


def chi2_statistic(x, y):
    x, y = _pairs(x, y)
    return ((x - y) ** 2 / np.where(x + y == 0, 1, x + y)).sum(-1)


def norms(x):
    peaks = np.abs(_wide(x)).max(1, initial=np.finfo(LONG).tiny)
    return peaks * np.sqrt(((_wide(x) / peaks[:, None]) ** 2).sum(1))


def cosine(x, y):
    return dot(*(_wide(z) / np.where(norms(z) == 0, 1, norms(z))[:, None] for z in (x, y)))


def assert_within(result, exact, bound):
    error = np.abs(np.asarray(result).astype(LONG) - exact)
    assert np.shape(result) == np.shape(exact)
    excess = ~(error <= bound)
    assert not excess.any(), f"off by {error[excess].max():.3g} in {excess.sum()} places"


def assert_entries(result, exact, peak=1):
    """The promise for entries of a stationary kernel with k(x, x) = peak."""
    assert_within(result, exact, TOLERANCE[np.asarray(result).dtype] * peak)


def assert_product(result, exact_matrix, vectors):
    """The promise for K @ V, above the underflow floor."""
    dtype, vectors = np.asarray(result).dtype, np.asarray(vectors).astype(LONG)
    logs = np.abs(np.log(np.maximum(exact_matrix, np.finfo(LONG).tiny)))
    bound = 10 * TOLERANCE[dtype] * ((exact_matrix * (1 + logs)) @ np.abs(vectors))
    floor = 1e3 * float(np.finfo(dtype).tiny) * np.abs(vectors).sum(0)
    assert_within(result, exact_matrix @ vectors, bound + floor)


def assert_logsumexp(result, exact_logs, weights=1):
    with np.errstate(divide="ignore"):
        terms = exact_logs + np.log(np.asarray(weights, LONG))
    peak = terms.max(1)
    exact = peak + np.log(np.exp(terms - peak[:, None]).sum(1))
    assert_within(result, exact, 10 * TOLERANCE[np.asarray(result).dtype] * (1 + np.abs(exact)))
