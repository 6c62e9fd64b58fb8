"""Kernel values in long double, from the textbook formulas and with no code from gramian."""

import math

import numpy as np
import scipy.special

LONG = np.longdouble
TOLERANCE = {np.dtype(np.float32): 1e-5, np.dtype(np.float64): 1e-13}
PI = 4 * np.arctan(LONG(1))


def _pairs(x, y):
    return np.asarray(x).astype(LONG)[:, None, :], np.asarray(y).astype(LONG)[None, :, :]


def sqdist(x, y, lengthscale=1):
    x, y = _pairs(x, y)
    return (((x - y) / np.asarray(lengthscale, LONG)) ** 2).sum(-1)


def dot(x, y):
    x, y = _pairs(x, y)
    return (x * y).sum(-1)


def rbf(x, y, lengthscale=1):
    return np.exp(-sqdist(x, y, lengthscale) / 2)


def matern(x, y, nu, lengthscale=1):
    if nu == np.inf:
        return rbf(x, y, lengthscale)
    s = np.sqrt(2 * nu * sqdist(x, y, lengthscale))
    if nu in (0.5, 1.5, 2.5):
        return {0.5: 1, 1.5: 1 + s, 2.5: 1 + s + s**2 / 3}[nu] * np.exp(-s)
    inside = np.clip(s, 1e-300 ** (1 / max(nu, 1)), 1e5)  # where SciPy's function is finite
    scaled = 2 * (inside / 2) ** nu * scipy.special.kve(nu, np.float64(inside)) / math.gamma(nu)
    return np.where(s == 0, 1, scaled * np.exp(-s))


def rational_quadratic(x, y, alpha, lengthscale=1):
    return np.exp(-alpha * np.log1p(sqdist(x, y, lengthscale) / (2 * LONG(alpha))))


def periodic(x, y, period, lengthscale=1):
    x, y = _pairs(x, y)
    sines = np.sin(PI * (x - y) / np.asarray(period, LONG)) / np.asarray(lengthscale, LONG)
    return np.exp(-2 * (sines**2).sum(-1))


def laplacian(x, y, gamma):
    x, y = _pairs(x, y)
    return np.exp(-(np.abs(x - y) * np.asarray(gamma, LONG)).sum(-1))


def chi2_statistic(x, y):
    x, y = _pairs(x, y)
    return ((x - y) ** 2 / np.where(x + y == 0, 1, x + y)).sum(-1)


def norms(x):
    return np.sqrt((np.asarray(x).astype(LONG) ** 2).sum(1))


def cosine(x, y):
    lengths = np.outer(norms(x), norms(y))
    return dot(x, y) / np.where(lengths == 0, 1, lengths)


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
