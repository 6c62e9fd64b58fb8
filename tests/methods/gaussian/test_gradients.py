"""Derivatives of a process, against each library's own through dense linear algebra."""

import math
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import gramian as gm
from tests.engine_fixtures import require_torch
from tests.methods.gaussian.cases import NEW, NOISE, X, Y, kriging

# A factor, lengthscales, the noise, X, y and the mean, where no slope is near 0.
POINT = tuple(map(np.asarray, (0.3, [0.8, 1.3], NOISE, X[:120], Y[:120], 0.3)))
ALL = tuple(range(len(POINT)))


def ours(**options):
    def likelihood(factor, lengthscale, noise, x, y, mean):
        kernel = factor * gm.RBF(lengthscale=lengthscale)
        return gm.GaussianProcess(kernel, x, y, noise, mean, **options).log_likelihood()

    return likelihood


def by_hand(xp):
    def likelihood(factor, lengthscale, noise, x, y, mean):
        squares = (((x[:, None] - x[None]) / lengthscale[None, None]) ** 2).sum(-1)
        shifted = factor * xp.exp(-0.5 * squares) + noise * xp.eye(len(x), dtype=x.dtype)
        misfit = (y - mean) @ xp.linalg.solve(shifted, y - mean)
        return -0.5 * (misfit + xp.linalg.slogdet(shifted)[1] + len(x) * math.log(2 * math.pi))

    return likelihood


SMALL = np.array(0.8), X[:12], np.c_[Y[:12], Y[12:24]], NEW[:3]


def mixture(likelihood, means, spread):
    return likelihood + (means**2).sum() + (spread**2).sum()


def kriged(lengthscale, x, y, new, **options):
    gp = gm.GaussianProcess(gm.RBF(lengthscale=lengthscale), x, y, NOISE, trend="linear", **options)
    return mixture(gp.log_likelihood(), *gp.predict(new, covariance=True))


def kriged_by_hand(lengthscale, x, y, new, xp=np):
    def kernel(a, b):
        return xp.exp(-(((a[:, None] - b[None]) / lengthscale) ** 2).sum(-1) / 2)

    return mixture(*kriging(xp, kernel, x, y, new, NOISE, "linear"))


def one_point(x, rank):
    """Half of exp(−x²/2), and 1 − exp(−x²)/2."""
    gp = gm.GaussianProcess(gm.RBF(lengthscale=1), [[0.0]], [1.0], noise=1, rank=rank)
    return gp.predict(x[None, None])


ONE_POINT_SLOPES = [[-math.exp(-0.5) / 2], [math.exp(-1)]]


def assert_near(found, wanted, share):
    for a, b in zip(found, wanted, strict=True):
        assert np.linalg.norm(np.asarray(a) - np.asarray(b)) <= share * np.linalg.norm(b)


@pytest.fixture(scope="module")
def exact():
    with jax.enable_x64(True):
        return jax.tree.map(np.asarray, jax.jit(jax.grad(by_hand(jnp), ALL))(*POINT))


class TestJax:
    @pytest.mark.parametrize(("options", "share"), [({"rank": 64}, 0.1), ({}, 1e-9)])
    def test_gradients(self, exact, options, share):
        with jax.enable_x64(True):
            value, found = jax.jit(jax.value_and_grad(ours(**options), ALL))(*POINT)
            # An estimate is the same with and without a trace.
            wanted = ours(**options)(*jax.device_put(POINT)) if options else by_hand(np)(*POINT)
        assert_allclose(value, wanted, rtol=1e-9)
        assert_near(found, exact, share)

    def test_float32_with_x64_off_under_vmap(self, exact):
        first, *rest = (jnp.asarray(array, jnp.float32) for array in POINT)
        slopes = jax.vmap(jax.grad(jax.jit(ours()), ALL), (0, *[None] * 5))
        found = slopes(jnp.stack([2 * first, first]), *rest)
        assert {part.dtype for part in found} == {np.dtype(np.float32)}
        assert_near([part[1] for part in found], exact, 1e-4)

    def test_second_derivatives_with_x64_off(self):
        def curvature(likelihood):
            def of_three(v):
                return likelihood(v[0], jnp.stack([v[1], v[1]]), v[2], X[:20], Y[:20], 0.0)

            return jax.jit(jax.hessian(of_three))(np.array([1.5, 0.75, 0.0625]))

        with jax.enable_x64(True):
            wanted = np.asarray(curvature(by_hand(jnp)))
        assert_allclose(curvature(ours()), wanted, rtol=1e-6)

    def test_a_trend_several_targets_and_a_prediction_with_x64_off(self):
        found = jax.jit(jax.grad(kriged, range(4)))(*SMALL)
        with jax.enable_x64(True):
            wanted = jax.jit(jax.grad(lambda *a: kriged_by_hand(*a, jnp), range(4)))(*SMALL)
        assert_near(found, wanted, 1e-5)

    @pytest.mark.parametrize("rank", [None, 0])
    def test_slopes_of_a_prediction(self, rank):
        slopes = jax.jit(jax.vmap(jax.jacrev(lambda x: one_point(x, rank))))(jnp.ones(1))
        assert_allclose(np.array(slopes)[:, 0], ONE_POINT_SLOPES, rtol=1e-6)

    def test_a_process_outlives_the_trace_that_first_uses_it(self):
        x, y, new = (jnp.asarray(array, jnp.float32) for array in (X[:12], Y[:12], NEW[:3]))
        gp = pickle.loads(pickle.dumps(gm.GaussianProcess(gm.RBF(lengthscale=1), x, y)))
        assert_allclose(jax.jit(lambda: gp.predict(new))(), gp.predict(new), rtol=1e-6)

    def test_a_failure_is_nan_where_it_cannot_be_raised(self):
        def logdet(kernel):
            return gm.logdet(kernel.lazy(jnp.zeros((3, 1))))[0]

        value, slope = jax.jit(jax.value_and_grad(logdet))(gm.RBF(lengthscale=1))
        assert np.isnan([value, slope.lengthscale]).all()
        with pytest.raises(np.linalg.LinAlgError, match="duplicate"):
            jax.grad(logdet)(gm.RBF(lengthscale=1))


class TestTorch:
    @pytest.fixture
    def torch(self):
        return require_torch()

    @pytest.fixture
    def point(self, torch):
        return [torch.tensor(array, requires_grad=True) for array in POINT]

    @pytest.mark.parametrize(
        ("options", "share"),
        [({}, 1e-9), ({"max_memory": "2MB"}, 1e-9), ({"rank": 64, "max_memory": "2MB"}, 0.1)],
    )
    def test_gradients(self, torch, point, exact, options, share):
        assert_near(torch.autograd.grad(ours(**options)(*point), point), exact, share)

    def test_the_gradient_agrees_with_scikit_learn(self, torch):
        theirs = 1.5 * kernels.Matern([0.8, 1.3], nu=1.5) + kernels.WhiteKernel(NOISE)
        fitted = GaussianProcessRegressor(theirs, alpha=0, optimizer=None).fit(X, Y)
        logs = torch.tensor(theirs.theta, requires_grad=True)
        kernel = logs[0].exp() * gm.Matern(nu=1.5, lengthscale=logs[1:3].exp())
        gm.GaussianProcess(kernel, X, Y, noise=logs[3].exp()).log_likelihood().backward()
        wanted = fitted.log_marginal_likelihood(theirs.theta, eval_gradient=True)[1]
        assert_allclose(logs.grad, wanted, rtol=1e-9)

    def test_estimates_of_both_orders_have_no_bias(self, torch, point):
        def slope(likelihood):
            first = torch.autograd.grad(likelihood(*point), point[:3], create_graph=True)
            second = torch.autograd.grad(first[2], point[:3])
            return np.hstack([part.detach() for part in (*first, *second)])

        point[2] = torch.tensor(20.0, dtype=torch.float64, requires_grad=True)
        errors = [slope(ours(rank=16, seed=seed)) for seed in range(16)] - slope(by_hand(torch))
        assert np.all(np.abs(errors.mean(axis=0)) < 3.5 * errors.std(axis=0) / 4)

    @pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")  # from PyTorch's jvp
    def test_transformations(self, torch):
        x, y = torch.tensor(X[:40]), torch.tensor(Y[:40])
        at = torch.tensor([[1.5, 0.8, NOISE], [1, 2, 0.3]], dtype=torch.float64)

        def derivatives(likelihood):
            def of_three(v):
                return likelihood(v[0], torch.stack([v[1], v[1]]), v[2], x, y, 0.0)

            slopes = torch.func.vmap(torch.func.grad(of_three))(at)
            along = torch.func.jvp(of_three, (at[0],), (at[1],))[1]
            return slopes, along, torch.autograd.functional.hessian(of_three, at[0])

        assert_near(derivatives(ours()), derivatives(by_hand(torch)), 1e-7)

    def test_a_trend_several_targets_and_a_prediction(self, torch):
        point = [torch.tensor(array, requires_grad=True) for array in SMALL]

        def both_orders(value):
            first = torch.autograd.grad(value, point, create_graph=True)
            return [part.detach() for part in (*first, *torch.autograd.grad(first[0], point))]

        wanted = both_orders(kriged_by_hand(*point, torch))
        assert_near(both_orders(kriged(*point)), wanted, 1e-8)
        assert_near(torch.autograd.grad(kriged(*point, rank=4), point[2:]), wanted[2:4], 1e-3)

    @pytest.mark.parametrize("rank", [None, 0])
    def test_slopes_of_a_prediction(self, torch, rank):
        at = torch.tensor(1.0, dtype=torch.float64)
        assert_allclose(torch.func.jacrev(one_point)(at, rank), ONE_POINT_SLOPES, rtol=1e-12)
        curvature = torch.autograd.functional.hessian(lambda x: one_point(x, rank)[1].sum(), at)
        assert curvature.item() == pytest.approx(-math.exp(-1))

    def test_a_step_of_an_optimiser_leaves_the_process_as_it_was(self, torch, point):
        gp = gm.GaussianProcess(gm.RBF(lengthscale=point[1]), *point[3:5], noise=point[2])
        with pytest.raises(TypeError, match="no_grad"):
            gp.sample(X[:3])
        with torch.no_grad():
            before = gp.predict(X[:3])
            for tensor in point:
                tensor *= 2
            assert all(map(torch.equal, gp.predict(X[:3]), before))
