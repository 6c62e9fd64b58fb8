"""JAX arrays on a CPU

Each call is timed beside the same call on NumPy arrays, and a gradient beside that on tensors.
These rows test the way into the engine, so their *error* is against gramian itself: on float64
NumPy arrays, or on the tensors.
"""

import functools

import numpy as np

import gramian as gm
from benchmarks import points
from benchmarks.races import race
from benchmarks.rows import faster, within

USES = {
    "dense": lambda k, x, y, v: k(x, y),
    "`K @ v`": lambda k, x, y, v: k.lazy(x, y) @ v,
    "`logsumexp`": lambda k, x, y, v: k.lazy(x, y).logsumexp(),
    "`average`": lambda k, x, y, v: k.lazy(x, y).average(v),
    "`knn`": lambda k, x, y, v: gm.knn(x, y)[0],
    "`median_distance`": lambda k, x, y, v: gm.median_distance(x, y),
}


def _problems():
    """RBF on few features and Matérn on many."""
    n = points.size(8192)
    for d, name, kernel in (
        (3, "RBF", gm.RBF),
        (32, "Matérn-5/2", functools.partial(gm.Matern, nu=2.5)),
    ):
        both = points.normal(2 * n, d, "float32")
        arrays = both[:n], both[n:], both[:n, 0].copy()
        yield f"{name}, {n:,}², d = {d}", kernel(lengthscale=d**0.5), arrays


def _waited(function, *given):
    import jax

    return lambda: jax.block_until_ready(function(*given))


def _near(expected, limit=1e-4):
    def check(result):
        ours, theirs = (
            np.asarray(each)[..., :64] if np.ndim(each) else each for each in (result, expected)
        )
        return np.abs(ours - theirs).max() / np.abs(theirs).max(), limit

    return check


def values():
    import jax

    for title, kernel, arrays in _problems():
        for name, use in USES.items():
            peers = {"NumPy arrays": functools.partial(use, kernel, *arrays)}
            check = _near(use(kernel, *(a.astype(float) for a in arrays)))
            for how, function in ("eager", use), ("under `jit`", jax.jit(use)):
                ours = _waited(function, kernel, *jax.device_put(arrays))
                yield race(f"{name}, {title}, {how}", ours, peers, within(1.15), check, rival=False)


def gradients():
    import jax
    import torch

    for title, kernel, arrays in _problems():

        def energy(width, x, y, v, kernel=kernel):
            return v @ (kernel.replace(lengthscale=width).lazy(x, y) @ v)

        given = np.array(kernel.lengthscale, "float32"), *arrays
        tensors = [torch.tensor(a, requires_grad=place < 3) for place, a in enumerate(given)]

        def on_tensors(energy=energy, tensors=tensors):
            return torch.autograd.grad(energy(*tensors), tensors[:3])

        gradient, near = jax.value_and_grad(energy, (0, 1, 2)), _near(on_tensors()[1])
        for how, function in ("eager", gradient), ("under `jit`", jax.jit(gradient)):
            yield race(
                f"value and gradient, {title}, {how}",
                _waited(function, *jax.device_put(given)),
                {"tensors": on_tensors},
                within(1.25),
                lambda result, near=near: near(result[1][1]),
                rival=False,
            )


def sinkhorn():
    import jax

    n, blur = points.size(10_000) // 20 * 20, 0.3
    x, y = jax.device_put(points.normal(2 * n, 3, "float32").reshape(2, n, 3))

    def lazily(x, y, potential):
        return gm.RBF(lengthscale=blur).lazy(x, y).logsumexp(log_weights=potential)

    def in_strips(x, y, potential):
        def row(point):
            return jax.nn.logsumexp(potential - ((point - y) ** 2).sum(1) / (2 * blur**2))

        return jax.lax.map(row, x, batch_size=n // 20)

    @functools.partial(jax.jit, static_argnums=0)
    def loop(softmax, x, y):
        def step(_, potential):
            return -softmax(y, x, -softmax(x, y, potential))

        return jax.lax.fori_loop(0, 2, step, 0 * y[:, 0])

    plain = _waited(loop, in_strips, x, y)
    yield race(
        f"two rounds of Sinkhorn under `jit`, {n:,}², d = 3",
        _waited(loop, lazily, x, y),
        {"the formula in strips": plain},
        faster(4),
        _near(plain()),
    )
