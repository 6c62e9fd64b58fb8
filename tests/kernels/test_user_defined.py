"""Kernels that users define, and that `check_kernel` finds their faults."""

import jax
import numpy as np
import pytest

import gramian as gm
from gramian.testing import check_kernel
from tests import oracle
from tests.engine_fixtures import host, require_torch

pytestmark = pytest.mark.one_xla_form

X = np.random.default_rng(0).random((20, 2))


class Wendland(gm.Radial):
    power: int = 4
    height: float = 1.0

    def profile(self, r2, xp):
        r = xp.sqrt(r2)
        inside = xp.where(r < 1, 1 - r, xp.zeros_like(r))
        return self.height * inside**self.power * (self.power * r + 1)


class Exponential(gm.DotProduct):
    rate: float

    def profile(self, dot, xp):
        return xp.exp(self.rate * dot)

    def log_profile(self, dot, xp):
        return self.rate * dot


def test_user_kernels_run_on_every_engine(engine):
    r = np.sqrt(oracle.sqdist(X, X, 0.5))
    exact = 2 * np.maximum(1 - r, 0) ** 4 * (4 * r + 1) + np.exp(oracle.dot(X, X) / 2)
    kernel = Wendland(lengthscale=0.5, height=2) + Exponential(rate=0.5)
    oracle.assert_entries(engine.dense(kernel, X), exact, peak=5)


def test_a_user_kernel_conforms_on_every_backend():
    check_kernel(Exponential(rate=0.5))


def test_a_new_profile_inherits_no_hooks():
    class Cauchy(gm.RBF):
        def profile(self, r2, xp):
            return 1 / (1 + r2)

    result = Cauchy(lengthscale=1).lazy(X).logsumexp()
    oracle.assert_logsumexp(result, -np.log1p(oracle.sqdist(X, X)))


def test_a_profile_from_a_mixin_inherits_no_hooks():
    class Heavy:
        def profile(self, r2, xp):
            return 1 / (1 + r2)

    class Cauchy(Heavy, gm.RBF):
        pass

    result = Cauchy(lengthscale=1).lazy(X).logsumexp()
    oracle.assert_logsumexp(result, -np.log1p(oracle.sqdist(X, X)))


@pytest.mark.parametrize("parent", [gm.RationalQuadratic(alpha=2), gm.Chi2()], ids=repr)
def test_a_profile_may_build_on_its_parents(parent):
    class Doubled(type(parent)):
        def profile(self, statistic, xp):
            return 2 * super().profile(statistic, xp)

    oracle.assert_entries(Doubled(**parent.parameters)(X), 2 * parent(X), peak=2)


def test_logsumexp_names_a_row_where_the_profile_is_negative():
    class Wave(gm.Radial):
        def profile(self, r2, xp):
            return xp.cos(r2)

    with pytest.raises(ValueError, match="negative or NaN in row 1"):
        Wave().lazy([[0.5], [1.5]], [[0.0]]).logsumexp()


def gaussian(self, r2, xp):
    return xp.exp(-r2)


def rough(self, r2, xp):
    return xp.exp(-xp.sqrt(r2))


def slope_of_rough(self, r2, xp):
    return -rough(self, r2, xp) / (2 * xp.sqrt(r2))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"profile": lambda self, r2, xp: xp.exp(-r2 * np.sqrt(5))}, "turns float32 into float64"),
        ({"profile": lambda self, r2, xp: xp.sin(r2) / r2}, "nan at 0"),
        ({"profile": lambda self, r2, xp: xp.exp(-r2 * r2 * r2)}, "not positive semidefinite"),
        ({"profile": lambda self, r2, xp: xp.exp(-xp.sum(r2))}, "not elementwise"),
        ({"profile": gaussian, "log_profile": lambda self, r2, xp: r2}, "log_profile"),
        ({"profile": gaussian, "profile_derivative": gaussian}, "profile_derivative"),
        (
            {"profile": gaussian, "log_profile": lambda self, r2, xp: xp.maximum(-r2, -99)},
            "far away",
        ),
        ({"profile": lambda self, r2, xp: xp.exp(-xp.asarray(r2))}, "underflows.*log_profile"),
        ({"profile": lambda self, r2, xp: xp.exp(r2) * xp.exp(-2 * r2)}, "nan at .* in float32"),
        ({"profile": rough, "profile_derivative": slope_of_rough}, "derivative of -inf at 0"),
        ({"profile": lambda self, r2, xp: xp.cos(r2), "decreasing": True}, "it rises"),
        ({"profile": lambda self, r2, xp: xp.exp(-r2 / r2.size)}, "is off by"),
    ],
)
def test_check_kernel_names_the_fault(members, message):
    faulty = type("Faulty", (gm.Radial,), {**members, "__qualname__": "<locals>.Faulty"})
    with pytest.raises(AssertionError, match=message):
        check_kernel(faulty(), backends=("numpy",))


@pytest.mark.parametrize("backend", [None, "jax"])
def test_check_kernel_tries_gradients_where_points_coincide(backend, monkeypatch):
    class Steep(gm.Radial):
        level: float = 0.0

        def profile(self, r2, xp):
            return xp.exp(-xp.sqrt(r2 + self.level))

    monkeypatch.setattr("gramian.testing._check_operations", lambda *unused: None)
    check_kernel(Wendland(), backends=(backend,))
    with pytest.raises(AssertionError, match="gradient that is not finite where points coincide"):
        check_kernel(Steep(), backends=(backend,))


def test_topk_of_a_profile_that_falls_with_the_dot_product(engine):
    class Opposed(gm.DotProduct):
        decreasing = True

        def profile(self, dot, xp):
            return xp.exp(-dot)

    y = np.random.default_rng(1).standard_normal((200, 2))
    columns = host(engine.lazy(Opposed(), X, y).topk(3)[1])
    np.testing.assert_array_equal(columns, np.argsort(oracle.dot(X, y))[:, :3])


class Truncated(gm.Radial):
    def profile(self, r2, xp):
        return xp.maximum(1 - r2, 0.0)

    def log_profile(self, r2, xp):
        return xp.log(self.profile(r2, xp))


def test_topk_skips_the_diagonal_among_zeros(engine):
    matrix = engine.lazy(Truncated(), [[0.0], [5.0], [10.0]])
    values, columns = map(host, matrix.topk(2, skip_diagonal=True))
    assert columns.tolist() == [[1, 2], [0, 2], [0, 1]]
    assert not values.any()


def test_check_kernel_takes_a_profile_that_reaches_zero():
    check_kernel(Truncated(), positive_definite=False, backends=("numpy",))


@pytest.mark.parametrize("backends", [(), "numpy"])
def test_check_kernel_needs_a_list_of_backends(backends):
    with pytest.raises(ValueError, match="backends must"):
        check_kernel(Wendland(), backends=backends)


class InPlace(gm.Radial):
    def profile(self, r2, xp):
        r2 *= -0.5
        return xp.exp(r2)

    def log_profile(self, r2, xp):
        r2 *= -0.5
        return r2


class One(gm.Radial):
    def profile(self, r2, xp):
        return 1.0


class Level(gm.DotProduct):
    height: float = 2.0

    def profile(self, dot, xp):
        return self.height


class Box(gm.Radial):
    def profile(self, r2, xp):
        return r2 < 0.25


HABITS = {
    "in place": (InPlace() + gm.RBF(lengthscale=1), 2 * oracle.rbf(X, X)),
    "a number": (One(), np.ones((20, 20))),
    "a parameter": (Level(), np.full((20, 20), 2.0)),
    "a mask": (Box() + Box(), 2.0 * (oracle.sqdist(X, X) < 0.25)),
}


@pytest.mark.parametrize("habit", HABITS)
def test_habits_of_profiles(engine, habit):
    kernel, exact = HABITS[habit]
    oracle.assert_entries(engine.dense(kernel, X), exact, peak=2)
    logs = host(engine.lazy(kernel, X).logsumexp())
    oracle.assert_within(logs, np.log(exact.sum(1)), 1e-12)


@pytest.mark.parametrize("kernel", [InPlace(), One(), Level(), Box()], ids=repr)
def test_check_kernel_takes_those_habits(kernel):
    check_kernel(kernel, positive_definite=False, backends=(None, "numpy"))


class Bell(gm.Radial):
    def profile(self, r2, xp):
        return xp.exp(-r2 / 2)


@pytest.mark.parametrize("kernel", [Bell(), Bell() + 3 * Bell()], ids=["alone", "sum"])
@pytest.mark.parametrize("library", ["jax", "torch"])
def test_an_entry_that_underflows_does_not_spoil_a_gradient(kernel, library):
    x, y = np.zeros((1, 1), np.float32), np.array([[1], [14], [100]], np.float32)
    if library == "jax":
        slope = jax.grad(lambda x: kernel.lazy(x, y).logsumexp()[0])(x)
    else:
        x = require_torch().tensor(x, requires_grad=True)
        kernel.lazy(x, y).logsumexp()[0].backward()
        slope = x.grad
    assert slope.item() == pytest.approx(1, abs=1e-5)
