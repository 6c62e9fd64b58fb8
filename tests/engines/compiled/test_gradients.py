"""The compiled backward pass on NumPy arrays, against the slopes of the oracle."""

import functools

import numpy as np
import pytest

import gramian as gm
from gramian._core.options import overridden
from gramian._core.reductions import Average, Dense, LogSumExp, Product
from gramian._core.slots import arrays_of
from gramian._engines import host
from tests import oracle
from tests.allocations import allocated
from tests.oracle import LONG

RANDOM = np.random.default_rng(0)


class Bumpy(gm.Radial):
    rate: float

    def profile(self, r2, xp):
        wave = xp.where(r2 < 1, xp.cos(r2), xp.tanh(r2 / self.rate)) * xp.sin(self.rate) ** 2
        return (2 + wave) / (1 + xp.maximum(r2, 0.3)) ** self.rate + xp.abs(xp.expm1(-r2))


def bumpy(x, y, lengthscale, rate):
    r2 = oracle.sqdist(x, y, lengthscale)
    wave = np.where(r2.real < 1, np.cos(r2), np.tanh(r2 / rate)) * np.sin(rate) ** 2
    return (2 + wave) / (1 + np.where(r2.real < 0.3, 0.3, r2)) ** rate + 1 - np.exp(-r2)


# For each: its parameters in the order of its leaves, the kernel, and its values.
KERNELS = {
    "rbf": ([0.7], lambda a: gm.RBF(gamma=a), lambda x, y, a: oracle.rbf(x, y, (2 * a) ** -0.5)),
    "per feature": (
        [[0.7, 1.1, 2.0], [0.7, 1.1, 2.0], 1.5],
        lambda a, b, c: (
            gm.Matern(nu=1.5, lengthscale=a) + gm.RationalQuadratic(lengthscale=b, alpha=c)
        ),
        lambda x, y, a, b, c: oracle.matern(x, y, 1.5, a) + oracle.rational_quadratic(x, y, c, b),
    ),
    "shared": (
        [2.0, 0.5, 1.3, 0.1],
        lambda a, b, c, e: a * gm.Matern(nu=0.5, lengthscale=b) * gm.RBF(lengthscale=c) ** 2 + e,
        lambda x, y, a, b, c, e: a * oracle.matern(x, y, 0.5, b) * oracle.rbf(x, y, c) ** 2 + e,
    ),
    "embedded": (
        [[0.9, 1.7], [1.2, 0.8], [0.4]],
        lambda p, a, b: (
            gm.Periodic(period=p, lengthscale=a).on([2, 0]) * gm.Laplacian(gamma=b).on([1])
        ),
        lambda x, y, p, a, b: (
            oracle.periodic(x[:, [2, 0]], y[:, [2, 0]], p, a)
            * oracle.laplacian(x[:, 1:2], y[:, 1:2], b)
        ),
    ),
    "signed": (
        [0.6, 0.3, 0.8],
        lambda a, c, g: gm.Polynomial(degree=3, gamma=a, coef0=c) + gm.Cosine() * gm.Chi2(gamma=g),
        lambda x, y, a, c, g: (
            (a * oracle.dot(x, y) + c) ** 3
            + oracle.cosine(x, y) * np.exp(-g * oracle.chi2_statistic(x, y))
        ),
    ),
    "user's": ([0.8, 1.4], lambda a, b: Bumpy(lengthscale=a, rate=b), bumpy),
}


def averaged(k, operand):
    return (k * operand[:, 0]) @ operand[:, 1:] / (k @ operand[:, :1])


# The operand's shape after its rows, and the result from the matrix.
REDUCTIONS = {
    Dense(): (None, lambda k, operand: k),
    Product(): ((2,), lambda k, operand: k @ operand),
    LogSumExp(logarithmic=True): ((), lambda k, operand: np.log(k @ np.exp(operand))),
    Average(weighted=True): ((3,), averaged),
}


def gradients(kernel, x, y, reduction, operand, cotangent, skip=False, **options):
    with kernel.lazy(x, y, **options).job(reduction, skip, operand) as job:
        return host.prepare_backward(job, tuple(arrays_of(job))).run(cotangent)


def assert_gradients(name, reduction, n, m, dtype, features=3, **options):
    """`m` is None for k(X), whose reductions then skip the diagonal."""
    numbers, make, exact = KERNELS[name]
    (shape, reduce), skip = REDUCTIONS[reduction], m is None and reduction != Dense()
    x, y = (size and RANDOM.uniform(0.1, 2, (size, features)).astype(dtype) for size in (n, m))
    operand = None if shape is None else RANDOM.uniform(0.5, 2, (m or n, *shape)).astype(dtype)

    def result(x, y, operand, *numbers):
        return reduce(
            exact(x, x if y is None else y, *numbers) * (1 - skip * np.eye(n, m)), operand
        )

    def moved(place, value):
        return result(*inputs[:place], value, *inputs[place + 1 :])

    inputs = [None if a is None else np.asarray(a, float) for a in (x, y, operand, *numbers)]
    cotangent = RANDOM.standard_normal(result(*inputs).shape).astype(dtype)
    found = gradients(make(*numbers), x, y, reduction, operand, cotangent, skip, **options)
    for place, gradient in enumerate(map(found.get, ["x", "y", "operand", *range(len(numbers))])):
        assert (gradient is None) == (inputs[place] is None)
        if gradient is not None:
            assert gradient.shape == inputs[place].shape
            way = RANDOM.standard_normal(gradient.shape)
            terms = cotangent * oracle.slope(functools.partial(moved, place), inputs[place], way)
            bound = (1e-5 if dtype == np.float32 else 1e-11) * np.abs(terms).sum()
            oracle.assert_within((gradient * way).sum(), terms.sum(), bound)


@pytest.mark.parametrize("reduction", REDUCTIONS, ids=lambda reduction: type(reduction).__name__)
@pytest.mark.parametrize("name", KERNELS)
def test_every_input_of_every_reduction(name, reduction):
    if name == "signed" and isinstance(reduction, LogSumExp):
        name = "rbf"
    assert_gradients(name, reduction, 8, 37, np.float64)
    with overridden(tile=(5, 7)):
        assert_gradients(name, reduction, 23, None, np.float64)


@pytest.mark.parametrize("reduction", [Dense(), Product(), Average(weighted=True)], ids=str)
def test_ragged_edges_on_every_target(reduction, shapes):
    for n, m, features in (1, 1, 1), (7, 67, 9), (13, 600, 2):
        if m > 1 or not isinstance(reduction, Average):
            assert_gradients("rbf", reduction, n, m, np.float32, features)


def pulls(x, y, cotangent, vectors, lengthscale=1):
    """For RBF, each pair's part of the gradient in x."""
    weights = oracle.rbf(x, y, lengthscale) * (cotangent.astype(LONG) @ vectors.T)
    return weights[..., None] * (y.astype(LONG) - x[:, None]) / LONG(lengthscale) ** 2


def assert_product_of_rbf(x, y, lengthscale=1.0, **options):
    cotangent, vectors = (np.ones((len(side), 1), x.dtype) for side in (x, y))
    kernel = gm.RBF(lengthscale=lengthscale)
    found = gradients(kernel, x, y, Product(), vectors, cotangent, **options)
    parts = pulls(x, y, cotangent, vectors, lengthscale)
    stretches = parts * (y.astype(LONG) - x[:, None]) / lengthscale
    oracle.assert_within(found["x"], parts.sum(1), 1e-5 * np.abs(parts).sum(1))
    oracle.assert_within(found["y"], -parts.sum(0), 1e-5 * np.abs(parts).sum(0))
    oracle.assert_within(found[0], stretches.sum(), 1e-5 * stretches.sum())


@pytest.mark.parametrize("formulation", ["cdist", "auto"])
def test_clusters_far_from_the_origin_do_not_cancel(formulation):
    x, y = (RANDOM.random((n, 50)) / 4 + 1e5 * (np.arange(n) % 2)[:, None] for n in (20, 40))
    with overridden(tile=(16, 64)):
        assert_product_of_rbf(np.float32(x), np.float32(y), formulation=formulation)


@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_points_of_any_size(unit):
    assert_product_of_rbf(*np.float32(RANDOM.random((2, 9, 2)) * unit), lengthscale=unit)


def test_long_sums_of_equal_terms():
    one, many = np.float32([[0.1]]), np.full((200_000, 1), 0.7, np.float32)
    assert_product_of_rbf(one, many)
    assert_product_of_rbf(many, one)


def test_a_period_on_large_times():
    t = np.float32(RANDOM.integers(0, 100, (30, 1)) + 1e7)
    ones = np.ones((30, 1), np.float32)
    found = gradients(gm.Periodic(period=7.3), t, t[::-1], Product(), ones, ones)[0]
    terms = oracle.slope(lambda period: oracle.periodic(t, t, period), 7.3)
    oracle.assert_within(found, terms.sum(), 1e-5 * np.abs(terms).sum())


def test_shares_add_up_however_far_the_points_are():
    x, y = np.float32([[12345.6], [-1e6]]), np.float32([[0], [1], [1]])
    found = gradients(gm.RBF(lengthscale=0.3), x, y, LogSumExp(), None, np.ones(2, np.float32))
    np.testing.assert_allclose(found["x"], (np.array([[1], [0]]) - x) / 0.09, rtol=1e-6)


def test_threads_and_symmetry_change_nothing():
    x, v, g = (RANDOM.standard_normal((2100, width)) for width in (2, 1, 1))
    kernel = gm.Matern(nu=2.5, lengthscale=[1.0, 2.0])
    whole = gradients(kernel, x, x.copy(), Product(), v, g)
    with overridden(threads=3):
        half, again = (gradients(kernel, x, None, Product(), v, g) for _ in range(2))
    np.testing.assert_array_equal(half["x"], again["x"])
    np.testing.assert_allclose(half["x"], whole["x"] + whole["y"], atol=1e-11)
    np.testing.assert_allclose(half[0], whole[0], rtol=1e-11)


def test_new_values_of_parameters_compile_nothing(compilations):
    x, ones = RANDOM.random((9, 2)), np.ones((9, 1))
    counts = []
    for value in (0.3, 1.0, 2.0):
        kernel = value * gm.RationalQuadratic(lengthscale=value, alpha=value)
        gradients(kernel, x, None, Product(), ones, ones)
        counts.append(len(compilations))
    assert len(set(counts)) == 1


@pytest.mark.parametrize("reduction", [Product(), Average()], ids=str)
@pytest.mark.parametrize("kernel", [gm.RBF(gamma=1), gm.Periodic(period=3)], ids=repr)
def test_max_memory_holds(kernel, reduction):
    x, y, v = (RANDOM.random((1200, width)) for width in (8, 8, 2))
    peak, _ = allocated(lambda: gradients(kernel, x, y, reduction, v, v, max_memory="1MB"))
    assert peak <= 1e6 + x.nbytes + y.nbytes + v.nbytes
