"""One regression problem, and its answers by dense linear algebra."""

import numpy as np
import scipy.linalg
import scipy.stats

import gramian as gm
from tests import oracle

RANDOM = np.random.default_rng(0)
X, NEW = np.split(RANDOM.standard_normal((680, 2)), [600])
Y = np.sin(2 * X[:, 0]) * X[:, 1] + 0.2 * RANDOM.standard_normal(len(X))
KERNEL, NOISE = 1.5 * gm.Matern(nu=2.5, lengthscale=[0.8, 1.3]), 0.05
ITERATIVE = {"max_memory": "5MB"}  # the matrix and its inverse take 5.8 MB


def dense(x, y):
    return 1.5 * oracle.matern(x, y, 2.5, np.array([0.8, 1.3])).astype(float)


def posterior(x, y, new, noise, mean=0.0, kernel=dense):
    """The log likelihood, and the mean and covariance at the new points."""
    shifted, cross = kernel(x, x) + noise * np.eye(len(x)), kernel(x, new)
    solved = scipy.linalg.solve(shifted, cross, assume_a="pos")
    covariance = scipy.stats.Covariance.from_cholesky(np.linalg.cholesky(shifted))
    likelihood = scipy.stats.multivariate_normal(cov=covariance).logpdf(y - mean)
    return likelihood, mean + solved.T @ (y - mean), kernel(new, new) - cross.T @ solved


def kriging(xp, kernel, x, y, new, noise, trend):
    """The same for columns y and a trend, from the bordered system [[A, F], [Fᵀ, 0]]."""
    width = {None: 0, "constant": 1, "linear": 1 + x.shape[1]}[trend]
    old, fresh = (xp.hstack([xp.ones_like(z[:, :1]), z])[:, :width] for z in (x, new))
    shifted = kernel(x, x) + noise * xp.eye(len(x), dtype=x.dtype)
    corner = xp.zeros((width, width), dtype=x.dtype)
    bordered = xp.vstack([xp.hstack([shifted, old]), xp.hstack([old.T, corner])])
    cross, inverse = xp.hstack([kernel(new, x), fresh]), xp.linalg.inv(bordered)
    weights = inverse[:, : len(x)] @ y
    volume = xp.linalg.slogdet(bordered)[1] + (len(x) - width) * np.log(2 * np.pi)
    likelihood = -((y * weights[: len(x)]).sum() + y.shape[1] * volume) / 2
    return likelihood, cross @ weights, kernel(new, new) - cross @ inverse @ cross.T


def assert_variances(found, exact):
    """At most 1% too large, and never too small."""
    assert np.all(found >= exact * (1 - 1e-7))
    assert np.all(found <= exact * 1.01)
