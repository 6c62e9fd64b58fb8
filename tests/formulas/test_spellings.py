"""Spellings whose meaning in NumPy is easy to miss: each is followed, or refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gramian as gm

X, Y = np.random.default_rng(0).normal(size=(2, 3, 16))


def matrix(formula):
    class Spelled(gm.Pairwise):
        def pair(self, x, y, xp):
            return formula(x, y, xp)

    return Spelled()(X, Y, backend="numpy")


def changes_what_no_view_reads_again(x, y, xp):
    gap = x - y
    first, copied, head = gap[0], gap[[1, 2]], xp.sum(gap[:2])
    gap /= 2
    return first + xp.sum(copied) + head + xp.sum(gap)


def changes_a_view(x, y, xp):
    gap = x - y
    head = gap[:2]
    head *= 2
    return gap @ gap


def changes_what_is_viewed(x, y, xp):
    gap = x - y
    head = gap[:2]
    gap += 1
    return head @ head


def norm(order):
    return lambda x, y, xp: xp.linalg.vector_norm(x - y, ord=order)


@pytest.mark.parametrize(
    "formula",
    [
        changes_what_no_view_reads_again,
        lambda x, y, xp: xp.trace((x * y).reshape(2, 2, 4)) @ x[:4],
        *map(norm, [0, 1, 2, 3, -1, np.inf, -np.inf]),
    ],
)
def test_a_spelling_means_what_it_does_in_numpy(formula):
    assert_allclose(matrix(formula), [[formula(x, y, np) for y in Y] for x in X], 1e-12)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (changes_a_view, "in place"),
        (changes_what_is_viewed, "in place"),
        (lambda x, y, xp: xp.sum(xp.dot(x.reshape(4, 2, 2), y.reshape(4, 2, 2))), "use @"),
    ],
)
def test_a_spelling_that_would_mean_something_else_is_refused(formula, message):
    with pytest.raises(TypeError, match=message):
        matrix(formula)
