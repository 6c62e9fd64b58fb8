"""Derivatives, against closed forms and long-double differences of the oracle."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gramian as gm
from gramian._arrays.libraries import matmul
from gramian._core.options import overridden
from gramian._engines.jax.fused.support import software_obstacle
from tests import datasets, oracle
from tests.engine_fixtures import FORMS

PAIR = np.array([[0], [1]], np.float32)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def differences(function, arguments, step=1e-6):
    """The gradient of a scalar function in each argument."""
    arguments = [np.array(argument, oracle.LONG) for argument in arguments]
    gradients = [np.zeros_like(argument) for argument in arguments]
    for argument, gradient in zip(arguments, gradients, strict=True):
        for index in np.ndindex(argument.shape):
            for sign in (1, -1):
                argument[index] += sign * oracle.LONG(step)
                gradient[index] += sign * function(*arguments) / (2 * step)
                argument[index] -= sign * oracle.LONG(step)
    return gradients


def assert_gradients(function, exact, arguments, tolerance=2e-5):
    gradients = jax.jit(jax.grad(function, range(len(arguments))))(*arguments)
    for result, expected in zip(gradients, differences(exact, arguments), strict=True):
        oracle.assert_within(result, expected, tolerance * np.abs(expected).max())


def test_known_first_derivatives():
    by_x = jax.grad(lambda x: gm.Matern(nu=1.5).lazy(x, PAIR).sum())(PAIR[:1])
    by_kernel = jax.grad(lambda k: k(PAIR).sum())(gm.Matern(nu=1.5, lengthscale=1))
    np.testing.assert_allclose([by_x[0, 0], by_kernel.lengthscale], [0.53076362, 1.06152724], 1e-6)


@pytest.mark.parametrize(
    ("kernel", "curvature", "use"),
    [
        (gm.RBF(lengthscale=1), -1, lambda matrix: matrix.sum()),
        (gm.Matern(nu=1.5), -3, lambda matrix: matrix.logsumexp()[0]),
        (gm.Matern(nu=2.5), -5 / 3, lambda matrix: matrix[0, 0]),
        (gm.Matern(nu=0.5), 0, lambda matrix: matrix.diagonal()[0]),
    ],
)
def test_curvature_at_coincident_points(kernel, curvature, use):
    slope = jax.grad(lambda x: use(kernel.lazy(jnp.reshape(x, (1, 1)), PAIR[:1])))
    at = jax.jit(jax.value_and_grad(slope))
    np.testing.assert_allclose(at(0.0), [0, curvature], rtol=1e-6)
    if curvature:
        np.testing.assert_allclose(at(1e-7), [1e-7 * curvature, curvature], rtol=1e-5)


def test_curvature_through_the_expansion():
    y = 40 * normal(6, 9)
    for_one = jax.grad(lambda x: gm.Matern(nu=2.5).lazy(x[None], y).sum())
    curved = jax.jit(lambda x, move: jax.jvp(for_one, (x,), (move,))[1])(y[2], y[0])
    np.testing.assert_allclose(curved, -5 / 3 * y[0], rtol=1e-5)


@pytest.mark.parametrize("engine", ["xla", "fused-interpret"])
def test_product_in_points_vectors_and_parameters(engine):
    if engine != "xla" and software_obstacle():
        pytest.skip(software_obstacle())
    x, y = datasets.points("offset", 7, 9, 2, np.float32)
    u, y[0] = normal(7), x[0]

    def function(x, y, v, scale, alpha):
        kernel = alpha * gm.Matern(nu=2.5, lengthscale=scale) + gm.RationalQuadratic(alpha=alpha)
        with overridden(**FORMS[engine], tile=(4, 4)):
            return u @ (kernel.lazy(x, y) @ v)

    def exact(x, y, v, scale, alpha):
        matrix = alpha * oracle.matern(x, y, 2.5, scale) + oracle.rational_quadratic(x, y, alpha)
        return u @ matrix @ v

    arguments = x, y, normal(9, seed=1), np.float32(1.25), np.float32(0.75)
    assert_gradients(function, exact, arguments)


def test_expanded_gradients_on_hard_data_with_a_cusp():
    u, v = normal(40), normal(40, seed=1)

    @jax.jit
    def gradient(x, scale):
        def function(x, scale):
            with overridden(tile=(16, 24)):
                return u @ (gm.Matern(nu=0.5, lengthscale=scale).lazy(x) @ v)

        return jax.grad(function, (0, 1))(x, scale)

    for kind in datasets.KINDS:
        x = np.concatenate(datasets.points(kind, 20, 20, 10, np.float32))
        x[1] = x[30] * np.float32(1 + 2e-7)
        steps, r = x[:, None].astype(oracle.LONG) - x, np.sqrt(oracle.sqdist(x, x))
        weights = (np.outer(u, v) + np.outer(v, u)) * np.exp(-r)
        pulls = -(weights / np.where(r == 0, 1, r))[..., None] * steps
        by_x, by_scale = gradient(x, 1.0)
        oracle.assert_within(by_x, pulls.sum(1), 1e-5 * np.abs(weights).sum(1)[:, None] + 1e-30)
        oracle.assert_within(by_scale, (weights * r).sum() / 2, 1e-5 * np.abs(weights * r).sum())


def test_logsumexp_far_in_the_tails_with_zero_weights():
    x, weights = 100 * normal(7, 2), np.abs(normal(7, seed=1))
    x[1], weights[3] = x[0], 0

    def function(x, weights, scales):
        with overridden(tile=(4, 4)):
            matrix = gm.Matern(nu=1.5, lengthscale=scales).lazy(x)
        return matrix.logsumexp(weights=weights.at[3].set(0), skip_diagonal=True).sum()

    def exact(x, weights, scales):
        kept = np.where(np.arange(7) == 3, 0, weights)
        return np.log((oracle.matern(x, x, 1.5, scales) * (1 - np.eye(7))) @ kept).sum()

    assert_gradients(function, exact, (x, weights, np.float32([0.5, 2])), 1e-4)


def test_other_statistics_and_topk():
    def function(x, period):
        kernel = gm.Periodic(period=period) * gm.Laplacian(gamma=0.5) + gm.Cosine()
        return kernel.lazy(x, normal(5, 2, seed=1)).topk(2)[0].sum()

    def exact(x, period):
        y = normal(5, 2, seed=1)
        matrix = oracle.periodic(x, y, period) * oracle.laplacian(x, y, 0.5) + oracle.cosine(x, y)
        return np.sort(matrix)[:, -2:].sum()

    assert_gradients(function, exact, (normal(4, 2), np.float32(3)))


def test_the_period_on_large_times():
    times = 1e6 + 3 * normal(6, 1)
    assert_gradients(
        lambda period: gm.Periodic(period=period).lazy(times).sum(),
        lambda period: oracle.periodic(times, times, period).sum(),
        [np.float32(2.5)],
    )


def test_a_profile_that_is_singular_where_entries_are_skipped():
    class Coulomb(gm.Radial):
        def profile(self, r2, xp):
            return 1 / xp.sqrt(r2)

    gradient = jax.grad(lambda x: Coulomb().lazy(x).sum(skip_diagonal=True))(PAIR)
    np.testing.assert_allclose(gradient, [[2], [-2]], rtol=1e-6)


def test_float64_host_data_with_a_traced_parameter_and_x64_off():
    x = PAIR.astype(np.float64) + 1.7e9
    gradient = jax.grad(lambda scale: gm.RBF(lengthscale=scale).lazy(x).sum())(1.0)
    np.testing.assert_allclose(gradient, 1.21306132, rtol=1e-6)


@pytest.mark.parametrize("features", [1, 12])
def test_float64_survives_a_vmap_of_the_callers_jit(features):
    x = np.pad(PAIR, ((0, 0), (0, features - 1))).astype(np.float64) + 1.7e9
    totals = jax.vmap(jax.jit(lambda scale: total(scale, x)))(jnp.ones(2))
    np.testing.assert_allclose(totals, 2 + 2 * np.exp(-0.5), rtol=1e-13)


@pytest.mark.skipif(jax.__version_info__ < (0, 12), reason="JAX narrows the transpose of a gather")
def test_float64_survives_a_gradient_of_the_callers_jit_in_topk():
    x = PAIR.astype(np.float64) + 1.7e9

    def nearest(scale):
        values, _ = gm.Matern(nu=1.5, lengthscale=scale).lazy(x).topk(1, skip_diagonal=True)
        return values.astype(np.float32).sum()

    np.testing.assert_allclose(jax.grad(jax.jit(nearest))(1.0), 1.06152724, rtol=1e-6)


@pytest.mark.parametrize(
    ("left", "right"), [((3,), (3,)), ((2, 3), (3,)), ((3,), (3, 4)), ((5, 2, 3), (5, 3, 4))]
)
def test_matmul_keeps_float64_under_a_vmap_of_the_callers_jit(left, right):
    a, b = (np.random.default_rng(0).random(shape) for shape in (left, right))

    def product(factor):
        with jax.enable_x64(True):
            return matmul(factor * jnp.asarray(a), jnp.asarray(b), jnp)

    np.testing.assert_allclose(jax.vmap(jax.jit(product))(jnp.ones(2)), [a @ b] * 2, rtol=1e-14)


def total(scale, x):
    return gm.RBF(lengthscale=scale).lazy(x).sum()


def test_zeros_and_ones_in_forward_mode():
    x = np.repeat(PAIR, 1500, axis=0)
    result = jax.jvp(lambda scale: total(scale, x), (1.0,), (1.0,))
    np.testing.assert_allclose(result, np.array([2 * 1.60653066, 1.21306132]) * 1500**2, rtol=1e-5)


@pytest.mark.parametrize(
    ("features", "function"),
    [
        (10, jax.grad(total, (0, 1))),
        (2, jax.grad(lambda s, x: jnp.sum(jax.grad(total, 1)(s, x) ** 2), (0, 1))),
        (2, jax.grad(lambda s, x: gm.Matern(nu=1.5, lengthscale=s).lazy(x).logsumexp().sum(), 1)),
    ],
    ids=["reverse", "reverse twice", "logsumexp"],
)
def test_compiled_memory_is_linear(features, function):
    count = 2**20
    with overridden(tile=(256, 256)):
        lowered = jax.jit(function).lower(1.0, jax.ShapeDtypeStruct((count, features), np.float32))
    # A single strip of 256 rows would already take 1024 bytes a point.
    assert lowered.compile().memory_analysis().temp_size_in_bytes < count * (100 + 40 * features)
