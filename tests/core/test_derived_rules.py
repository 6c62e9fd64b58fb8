"""A profile's log and its series at 0 come from its graph, however it is spelled."""

import math

import numpy as np
import pytest

import gramian as gm
from gramian._core.expression import INPUT, Node, Symbol, Tape
from gramian._core.formula import Formula
from gramian._core.series import series_of

R2 = np.array([[0.0, 0.3, 2.0, 50.0, 900.0, 4e3, 1e6]])
R, ROOT_3 = np.sqrt(R2), math.sqrt(3)


def radial(profile):
    return type("Own", (gm.Radial,), {"profile": lambda self, r2, xp: profile(r2, xp)})()


with np.errstate(all="ignore"):
    LOGS = {
        "exponential": (lambda t, xp: 3 * xp.exp(-t / 2), math.log(3) - R2 / 2),
        "product": (lambda t, xp: (1 + xp.sqrt(t)) * xp.exp(-t), np.log1p(R) - R2),
        "quotient": (lambda t, xp: 1 / (1 + xp.exp(t)), -np.logaddexp(0, R2)),
        "power": (lambda t, xp: (1 + t) ** -200, -200 * np.log1p(R2)),
        "power of a number": (lambda t, xp: 0.5**t, R2 * math.log(0.5)),
        "root": (lambda t, xp: xp.sqrt(xp.exp(-t)) ** 3, -1.5 * R2),
        "sum": (lambda t, xp: xp.exp(-t) + xp.exp(-2 * t), np.log1p(np.exp(-R2)) - R2),
        "difference": (
            lambda t, xp: 2 * xp.exp(-t) - xp.exp(-2 * t),
            np.log(2 - np.exp(-R2)) - R2,
        ),
        "two signs": (lambda t, xp: (-1 - t) * -xp.exp(-t), np.log1p(R2) - R2),
        "sum with 0": (
            lambda t, xp: xp.maximum(1 - t, 0) + xp.exp(-t),
            np.where(R2 < 1, np.log(1 - R2 + np.exp(-R2)), -R2),
        ),
        "choice": (lambda t, xp: xp.where(t < 1, 1.0, xp.exp(-t)), np.where(R2 < 1, 0, -R2)),
        "clipped": (lambda t, xp: xp.clip(xp.exp(1 - t), 0, 1), np.minimum(1 - R2, 0)),
        "small argument": (
            lambda t, xp: xp.tanh(xp.exp(-t)),
            np.where(R2 < 40, np.log(np.tanh(np.exp(-R2))), -R2),
        ),
        "secant": (lambda t, xp: 1 / xp.cosh(t), math.log(2) - np.logaddexp(R2, -R2)),
        "large argument": (
            lambda t, xp: 1 / xp.expm1(1 + t) + 1 / xp.sinh(2 + 2 * t),
            np.where(R2 < 40, np.log(1 / np.expm1(1 + R2) + 1 / np.sinh(2 + 2 * R2)), -1 - R2),
        ),
        "compact": (lambda t, xp: xp.maximum(1 - t, 0) ** 4, 4 * np.log(np.maximum(1 - R2, 0))),
        "negative": (lambda t, xp: (1 - t) * xp.exp(-t), np.log(1 - R2) - R2),
    }


@pytest.mark.parametrize("name", LOGS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-13)])
@np.errstate(all="ignore")
def test_logs(name, dtype, tolerance):
    profile, expected = LOGS[name]
    for logs in (
        Formula(radial(profile)).logs([R2.astype(dtype)], np),
        radial(profile).log_profile(R2.astype(dtype), np),
    ):
        assert logs.dtype == dtype
        np.testing.assert_allclose(logs, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@np.errstate(all="ignore")
def test_scores_keep_the_order_of_values_of_any_size_and_sign(dtype):
    logs = np.array([1e4, 900, 50, 3, 0, -9, -40, -1e3, -3e4], dtype)
    logs, signs = np.r_[logs, logs[::-1]], np.repeat(dtype([1, -1]), len(logs))
    formula = Formula(radial(lambda t, xp: xp.exp(1e4 - t)) * gm.Linear())
    scores = formula.scores([1e4 - logs, signs], np)
    assert (np.diff(scores) < 0).all()
    np.testing.assert_allclose(formula.values_of_scores(scores, np), signs * np.exp(logs), 1e-5)


def matern(s):
    return (1 + s) * np.exp(-s)


# The value and the slope at r² = 0.
TANGENTS = {
    "root of a multiple": (lambda t: matern(np.sqrt(3 * t)), 1, -1.5),
    "multiple of a root": (lambda t: matern(ROOT_3 * np.sqrt(t)), 1, -1.5),
    "power": (lambda t: matern((t / 3) ** 0.5 * 3), 1, -1.5),
    "clipped": (lambda t: matern(np.sqrt(np.maximum(0, 3 * t))), 1, -1.5),
    "absolute": (lambda t: matern(np.sqrt(abs(-3 * t))), 1, -1.5),
    "root of a function": (lambda t: matern(np.sqrt(1 - np.exp(-3 * t))), 1, -1.5),
    "five halves": (lambda t: (1 + (s := np.sqrt(5 * t)) + s**2 / 3) * np.exp(-s), 1, -5 / 6),
    "cosine": (lambda t: 2 * np.cos(3 * np.sqrt(t)), 2, -9),
    "Wendland": (lambda t: np.maximum(1 - (r := np.sqrt(t)), 0) ** 4 * (4 * r + 1), 1, -10),
    "cubic": (lambda t: 1 - 2 * t + t**1.5, 1, -2),
    "sinc": (lambda t: np.where(t == 0, 1.0, np.sin(r := 3 * np.sqrt(t)) / r), 1, -1.5),
    "guarded root": (lambda t: matern(np.sqrt(np.where(t > 0, 3 * t, 1.0)) * (t > 0)), 1, -1.5),
    "through a log": (lambda t: matern(np.exp(np.log(3 * t) / 2)), 1, -1.5),
    "its own log": (lambda t: np.exp(-np.exp(np.log(t))), 1, -1),
    "nugget": (lambda t: np.where(t == 0, 2.0, np.exp(-t)), 2, -1),
    "exponentials": (lambda t: np.where(t > 0, (1 - np.exp(-t)) / t, 1.0), 1, -0.5),
    "tanh": (lambda t: np.where(t > 0, np.tanh(r := t**0.5) / r, 1.0), 1, -1 / 3),
    "ball": (
        lambda t: np.where(t > 0, 3 * (np.sin(r := np.sqrt(t)) - r * np.cos(r)) / r**3, 1.0),
        1,
        -0.1,
    ),
    "thin plate": (lambda t: np.where(t > 0, t * np.log(t), 0.0), 0, 0),
}


def series(profile):
    tape = Tape(np.dtype(float), folds=True)
    r2 = Symbol(tape, tape.add(Node(INPUT, (0,))))
    return series_of(profile(r2), r2)


@pytest.mark.parametrize("name", TANGENTS)
def test_tangents_at_zero(name):
    profile, *expected = TANGENTS[name]
    found = series(profile)
    assert [found.level, found.slope] == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize("profile", [lambda t: np.exp(-(t**2)), lambda t: 1 / np.sqrt(1 + t)])
def test_a_profile_that_is_smooth_at_zero_is_left_alone(profile):
    assert series(profile) is None
