"""Products of Chebyshev polynomials on [−1, 1]ᵈ, listed by rising degree.

In that order, a shorter list is a coarser approximation, and a symmetry of the cube only permutes
the list and changes signs.
"""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np
from numpy.polynomial.chebyshev import cheb2poly, chebpts1, chebvander


def term_count(order: int, features: int) -> int:
    return len(degrees(order, features))


@functools.cache
def degrees(order: int, features: int) -> np.ndarray:
    """(terms, features), with a 1.5-norm below `order` − ½: it needs fewer terms than 1 or 2."""
    every = np.indices((order,) * features).reshape(features, -1).T
    sizes = np.sum(np.sort(every, axis=1) ** 1.5, axis=1)
    ranks = np.argsort(sizes, kind="stable")
    return every[ranks[sizes[ranks] < (order - 0.5) ** 1.5]]


@functools.cache
def from_nodes(count: int) -> np.ndarray:
    """Takes values at `chebpts1(count)` to coefficients."""
    matrix = chebvander(chebpts1(count), count - 1).T * (2 / count)
    matrix[0] /= 2
    return matrix


def along_each_axis(matrix: np.ndarray, tensor: np.ndarray) -> np.ndarray:
    for _ in range(tensor.ndim):
        tensor = np.tensordot(tensor, matrix, (0, 1))
    return tensor


def terms_at(points: np.ndarray, order: int) -> np.ndarray:
    """(points, terms)."""
    features = points.shape[1]
    return chebvander(points, order - 1)[:, range(features), degrees(order, features)].prod(axis=2)


@functools.cache
def powers_table(width: int) -> np.ndarray:
    """Column j is polynomial j, by rising powers."""
    columns = [np.pad(cheb2poly(row), (0, width - 1 - j)) for j, row in enumerate(np.eye(width))]
    return np.array(columns).T.copy()


@functools.lru_cache(maxsize=2)
def halvings(order: int, features: int) -> list[np.ndarray]:
    """For each child of a box, [i, j] is the share of the child's term j in the box's term i."""
    nodes, listed = chebpts1(order), degrees(order, features)
    halves = [
        np.tril((from_nodes(order) @ chebvander((nodes + s) / 2, order - 1)).T) for s in (-1, 1)
    ]
    return [
        math.prod(halves[side][np.ix_(own, own)] for side, own in zip(child, listed.T, strict=True))  # type: ignore[misc]
        for child in itertools.product(range(2), repeat=features)
    ]


@functools.cache
def _of_difference(count: int, order: int) -> np.ndarray:
    """[k, i, j] is the share of Tᵢ(x) Tⱼ(y) in Tₖ((x − y)/2)."""
    nodes, transform = chebpts1(count), from_nodes(count)[:order]
    values = chebvander((nodes[:, None] - nodes) / 2, count - 1)
    return transform @ values.transpose(2, 0, 1) @ transform.T


def separated(coefficients: np.ndarray, order: int) -> np.ndarray:
    """A series in (x − y)/2, as a matrix between terms in x and terms in y."""
    features, shares = coefficients.ndim, _of_difference(len(coefficients), order)
    table = coefficients[..., None, None]
    for done in range(1, features + 1):  # from the last axis, keeping only the listed terms
        listed = degrees(order, done)
        own, rest = listed[:, 0], _places(order, listed[:, 1:])
        whole = np.tensordot(table, shares, (-3, 0))
        table = whole[..., rest[:, None], rest, own[:, None], own]
    return table


def _places(order: int, terms: np.ndarray) -> np.ndarray:
    """Where those terms stand in their list."""
    features = terms.shape[1]
    if not features:
        return np.zeros(len(terms), np.intp)
    listed, places = degrees(order, features), np.zeros((order,) * features, np.intp)
    places[tuple(listed.T)] = np.arange(len(listed))
    return places[tuple(terms.T)]


@functools.cache
def swapped(order: int, axes: Sequence[int]) -> np.ndarray:
    """For each term, the place of the one that has its degrees on `axes`, in that order."""
    return _places(order, degrees(order, len(axes))[:, axes])
