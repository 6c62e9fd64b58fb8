"""The MMDs of many small pairs of samples, from three products over all of them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gramian._arrays.libraries import FLOAT64, Array, known, total
from gramian._arrays.placement import Workspace
from gramian._core.job import leader
from gramian._core.reductions import Product
from gramian._core.stack import by_member
from gramian._kernels.base import Kernel
from gramian._matrix.batches import Group
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.centring import may_grow
from gramian._methods.sample_weights import Weights

NUMBERS_PER_ROW = 16  # besides the point

_MOST_PAIRS = 1 << 22  # a larger member repays its own call, which may take shortcuts
_CANCELLED = 1e-5


def stacked_mmd2(
    kernel: Kernel, unbiased: bool, alone: Callable[..., Array], group: Group, *stacks: Any
) -> Array:
    """The stacks are X, Y and their weights. `alone(options, *arrays)` is one member's MMD²."""
    count, options = group.members, group.options
    if count == 1:
        return alone(options, *stacks)
    lead = leader(kernel, stacks)
    space, wide = Workspace.of(lead, stacks[:2]), Workspace(lead, FLOAT64)
    xp = wide.xp

    def of_member(at: int) -> Array:
        own = (
            s if s is None else s[at * (n := s.shape[0] // count) : (at + 1) * n, ...]
            for s in stacks
        )
        return alone(options, *own)

    if max(side.shape[0] // count for side in stacks[:2]) ** 2 > _MOST_PAIRS:
        return xp.stack([of_member(at) for at in range(count)])
    with wide.scope(), np.errstate(under="ignore", over="ignore", invalid="ignore"):
        *own, across = _means(kernel, unbiased, group, wide, stacks)
        values = (own[0] - across) + (own[1] - across)
        lost = abs(values) < _CANCELLED * (abs(own[0]) + abs(own[1]))
        values = space.rounded(values)
    if not any(map(may_grow, kernel._uses())) or known(xp.any(lost)) is False:
        return values
    # Polynomials far from 0 must be centred, each member about its own mean.
    return xp.stack(
        [values[at] if known(lost[at]) is False else of_member(at) for at in range(count)]
    )


def _means(
    kernel: Kernel, unbiased: bool, group: Group, wide: Workspace, stacks: Sequence[Any]
) -> list[Array]:
    """Of k(X, X), k(Y, Y) and k(X, Y), for each member."""
    count, xp = group.members, wide.xp
    points = [wide.array(side) for side in stacks[:2]]
    rows = [slice(0, side.shape[0] // count) for side in points]
    weights = []
    for given, own in zip(stacks[2:], rows, strict=True):
        given = wide.array(np.ones(count * own.stop) if given is None else given)
        weights.append(Weights(by_member(given, count, xp).T, [own], FLOAT64))

    def mean(x: Array, y: Array | None, left: Array, right: Array, distinct: bool) -> Array:
        matrix = KernelMatrix.between(kernel, x, y, group.options, count)
        products = matrix.run(Product(), xp.reshape(right.T, (-1, 1)), distinct)
        return total(left.T * xp.reshape(products, (count, -1)), 1)

    shares = [each.shares(own) for each, own in zip(weights, rows, strict=True)]
    means = [
        mean(x, None, *each.distinct(own), True) / each.apart
        if unbiased
        else mean(x, None, a, a, False)
        for x, each, own, a in zip(points, weights, rows, shares, strict=True)
    ]
    return [*means, mean(points[0], points[1], shares[0], shares[1], False)]
