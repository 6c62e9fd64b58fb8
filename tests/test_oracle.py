"""The oracle where long double is float64, as on Windows and Apple's Arm, against mpmath."""

import numpy as np
import pytest

from tests import oracle
from tests.engine_fixtures import optional

mp = optional("mpmath")


def squared(x, y):
    return mp.fsum((a - b) ** 2 for a, b in zip(x, y, strict=True))


def matern(x, y, nu):
    s = mp.sqrt(2 * mp.mpf(nu) * squared(x, y))
    return 2 * (s / 2) ** nu * mp.besselk(nu, s) / mp.gamma(nu)


def periodic(x, y, period):
    return mp.exp(-2 * mp.fsum(mp.sinpi((a - b) / period) ** 2 for a, b in zip(x, y, strict=True)))


def rational_quadratic(x, y, alpha):
    return mp.exp(-alpha * mp.log1p(squared(x, y) / 2 / alpha))


def cosine(x, y):
    return mp.fdot(x, y) / mp.norm(x) / mp.norm(y)


@pytest.mark.parametrize(
    ("kernel", "size", "features", "parameters"),
    [
        (matern, 0.03, 784, [2.5]),
        (matern, 1e200, 2, [2.5]),
        (matern, 1, 2, [0.8]),
        (periodic, 1e12, 2, [0.73]),
        (rational_quadratic, 1, 2, [1e308]),
        (cosine, 1e200, 3, []),
        (cosine, 1e-200, 3, []),
    ],
)
def test_entries_keep_their_digits(kernel, size, features, parameters, monkeypatch):
    monkeypatch.setattr(oracle, "LONG", np.float64)
    x, y = size * np.random.default_rng(0).standard_normal((2, 2, features))
    with mp.workdps(40):
        rows, columns = ([list(map(mp.mpf, point)) for point in side] for side in (x, y))
        exact = np.array([[kernel(a, b, *parameters) for b in columns] for a in rows], float)
    oracle.assert_within(getattr(oracle, kernel.__name__)(x, y, *parameters), exact, 1e-14)
