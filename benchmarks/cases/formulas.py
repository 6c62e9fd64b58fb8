"""Any formula

Each is a `Pairwise`, on CPU tensors, beside the same formula in PyKeOps. "With gradients" is the
value of `sum(u * result)` and its derivatives in every column of X and Y. An error is relative to
the largest entry, against the formula itself in float64 on a few rows.
"""

import functools

import numpy as np

import gramian as gm
from benchmarks import points
from benchmarks.processes import in_fresh_process
from benchmarks.races import race
from benchmarks.rows import faster, figure, within
from gramian._bench.measure.timing import timed
from gramian._bench.units import format_time

N, CHECKED_ROWS, LIMIT = 8192, 2, 1e-4


class Gibbs(gm.Pairwise):
    """A place in the plane, and a lengthscale."""

    title, widths = "a Gibbs kernel", (3, 3)

    def pair(self, x, y, xp):
        squares = x[2] ** 2 + y[2] ** 2
        return 2 * x[2] * y[2] / squares * xp.exp(-xp.sum((x[:2] - y[:2]) ** 2) / squares)

    def in_keops(self, x, y):
        squares = x[2] ** 2 + y[2] ** 2
        return (2 * x[2] * y[2] / squares * (-x[0:2].sqdist(y[0:2]) / squares).exp()).sum(1)


class Mixture(gm.Pairwise):
    """y holds a mean in space, the root of a precision, and a log weight."""

    title, widths = "a mixture with full covariances (`logsumexp`)", (3, 13)

    def pair(self, x, y, xp):
        return xp.exp(y[12] - 0.5 * xp.sum((xp.reshape(y[3:12], (3, 3)) @ (x - y[:3])) ** 2))

    def in_keops(self, x, y):
        return (y[12] - 0.5 * y[3:12].matvecmult(x - y[0:3]).sqnorm2()).logsumexp(1)


class Varifold(gm.Pairwise):
    """A triangle's centre and its normal; y has its area too."""

    title, widths = "a varifold kernel", (6, 7)

    def pair(self, x, y, xp):
        return xp.exp(-xp.sum((x[:3] - y[:3]) ** 2)) * (x[3:6] @ y[3:6]) ** 2 * y[6]

    def in_keops(self, x, y):
        return ((-x[0:3].sqdist(y[0:3])).exp() * (x[3:6] | y[3:6]) ** 2 * y[6]).sum(1)


class Gravity(gm.Pairwise):
    title, widths = "gravity", (3, 4)

    def pair(self, x, y, xp):
        gap = y[:3] - x
        return y[3] * gap / (xp.sum(gap**2) + 0.01) ** 1.5

    def in_keops(self, x, y):
        gap = y[0:3] - x
        return (y[3] * (gap.sqnorm2() + 0.01).rsqrt() ** 3 * gap).sum(1)


class Gaussian(gm.Pairwise):
    lengthscale: float

    def pair(self, x, y, xp):
        return xp.exp(-xp.sum((x - y) ** 2) / (2 * self.lengthscale**2))


def _sides(widths):
    sides = (points.normal(points.size(N), d, "float32", seed) for seed, d in enumerate(widths))
    return [0.5 + np.abs(side) for side in sides]


def _reduced(kernel, x, y):
    K = kernel.lazy(x, y)
    return K.logsumexp() if isinstance(kernel, Mixture) else K.sum(axis=1)


def _exact(kernel, point, y):
    """The point may be complex, which gives a derivative with no rounding."""
    total = np.sum([kernel.pair(point, other, np) for other in y.astype(float)], axis=0)
    return np.log(total) if isinstance(kernel, Mixture) else total


def _error(ours, exact):
    return np.abs(np.asarray(ours[: len(exact)]) - exact).max() / np.abs(exact).max(), LIMIT


def _check_values(kernel, x, y):
    return lambda ours: _error(ours, [_exact(kernel, p, y) for p in x[:CHECKED_ROWS].astype(float)])


def _races(kernel):
    import torch
    from pykeops.torch import LazyTensor

    x, y = _sides(kernel.widths)
    given = [torch.tensor(side) for side in (x, y)]
    calls = [
        lambda x, y: _reduced(kernel, x, y),
        lambda x, y: kernel.in_keops(LazyTensor(x[:, None]), LazyTensor(y[None])),
    ]
    title = f"Row sums of {kernel.title}, {len(x)}×{len(y)}, float32"
    ours, keops = (functools.partial(call, *given) for call in calls)
    yield race(
        title,
        ours,
        {"PyKeOps": keops},
        faster(10),
        _check_values(kernel, x, y),
        headline=isinstance(kernel, Gibbs),
    )

    def gradients(call, rows=None):
        moving = [side[:rows].clone().requires_grad_() for side in given]
        return torch.autograd.grad(call(*moving).sum(), moving)

    for call in calls:  # both compile off the clock, and are then timed once: PyKeOps takes seconds
        gradients(call, 512)
    ours, keops = (functools.partial(gradients, call) for call in calls)
    steps = x[0] + 1e-20j * np.eye(x.shape[1])
    slopes = [[np.sum(_exact(kernel, step, y)).imag * 1e20 for step in steps]]
    yield race(
        f"{title}, with gradients",
        ours,
        {"PyKeOps": keops},
        faster(10),
        lambda found: _error(found[0], slopes),
        once=True,
    )


def gibbs():
    yield from _races(Gibbs())


def mixture():
    yield from _races(Mixture())


def varifold():
    yield from _races(Varifold())


def gravity():
    yield from _races(Gravity())


def beside_a_built_in_kernel():
    for d in (3, 64):
        yield _beside_rbf(d)


def _beside_rbf(d):
    (x, y), scale = _sides((d, d)), d**0.5 / 2
    kernel = Gaussian(lengthscale=scale)
    return race(
        f"Row sums of an RBF written as a `Pairwise`, {points.shape(x)}",
        lambda: kernel.lazy(x, y).sum(axis=1),
        {"`RBF`": lambda: gm.RBF(lengthscale=scale).lazy(x, y).sum(axis=1)},
        within(1.25),
        _check_values(kernel, x, y),
        rival=False,
    )


def second_derivatives():
    import torch

    n, kernel = points.size(N), gm.RBF(lengthscale=1)
    q, p = (torch.tensor(points.normal(n, 3, "float32", s), requires_grad=True) for s in (0, 1))

    def by_autograd():
        return torch.autograd.grad((p * (kernel.lazy(q) @ p)).sum() / 2, q, create_graph=True)[0]

    def by_hand():
        sums = kernel.lazy(q) @ torch.cat([p, (p[:, :, None] * q[:, None]).flatten(1)], dim=1)
        pulled = (p[:, :, None] * sums[:, 3:].reshape(n, 3, 3)).sum(dim=1)
        return pulled - q * (p * sums[:, :3]).sum(dim=1, keepdim=True)

    ours, peer = (
        lambda first=first: torch.autograd.grad(first().square().sum(), (q, p))
        for first in (by_autograd, by_hand)
    )
    yield race(
        f"A gradient of a gradient of RBF `K @ v`, {points.shape(q.detach().numpy())}, on tensors",
        ours,
        {"a gradient of the gradient written by hand": peer},
        within(2),
        lambda gradients: _error(gradients[0], peer()[0].numpy()),
        rival=False,
    )


def first_call():
    title = "A process's first row sums of the mixture, 500×500, float32"
    yield figure(title, in_fresh_process(_first_sums), format_time, most=1)


def _first_sums():
    x, y = (side[:500] for side in _sides(Mixture.widths))
    return timed(lambda: _reduced(Mixture(), x, y))[0]
