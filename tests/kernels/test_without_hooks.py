"""A kernel that gives only its profile is right in its tails, and where points coincide."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special

import gramian as gm
from tests.engine_fixtures import host, require_torch

pytestmark = pytest.mark.one_xla_form


class Bell(gm.Radial):
    height: float = 1.0

    def profile(self, r2, xp):
        return self.height * xp.exp(-r2 / 2)


class Rough(gm.Radial):
    """Matérn's kernel of ν = 3/2."""

    rate: float = 3.0

    def profile(self, r2, xp):
        s = xp.sqrt(self.rate * r2)
        return (1 + s) * xp.exp(-s)


class Stable(gm.Radial):
    power: float = 0.2

    def profile(self, r2, xp):
        return xp.exp(-(r2 ** (self.power / 2)))


class Mixture(gm.Radial):
    rates: np.ndarray

    def profile(self, r2, xp):
        return sum(xp.exp(-xp.abs(self.rates[i]) * xp.sqrt(r2)) for i in range(2))


def column(*values, dtype=np.float32):
    return np.array(values, dtype)[:, None]


def test_weights_reach_an_entry_that_underflows(engine):
    y, logs = column(0, 15), engine.array(np.float32([0, 120]))
    matrix = engine.lazy(Bell(), column(0), y)
    total = host(matrix.logsumexp(log_weights=logs))
    mean = host(matrix.average(engine.array(y), log_weights=logs))
    assert total.item() == pytest.approx(np.logaddexp(0, 7.5), rel=1e-5)
    assert mean.item() == pytest.approx(15 / (1 + math.exp(-7.5)), rel=1e-5)


@pytest.mark.parametrize("kernel", [Bell(), gm.RBF(lengthscale=1) * gm.Linear()], ids=repr)
def test_topk_orders_entries_that_underflow(engine, kernel):
    values, columns = map(host, engine.lazy(kernel, column(1), column(30, 20, 2, 25)).topk(3))
    assert columns.tolist() == [[2, 1, 3]]
    np.testing.assert_allclose(values, [[kernel([1.0], [2.0]), 0, 0]], rtol=1e-6)


@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")
def test_the_root_of_a_negative_parameter_is_nan(engine):
    class Shifted(gm.Radial):
        shift: float

        def profile(self, r2, xp):
            return r2 + self.shift**0.5

    assert np.isnan(engine.dense(Shifted(shift=-4), column(0, 1))).all()


def test_comparisons_of_a_plain_parameter_add_up_as_in_python():
    class Stepped(gm.Radial):
        level: float

        def profile(self, r2, xp):
            return r2 * ((self.level > 0) + (self.level > 1))

    np.testing.assert_array_equal(Stepped(level=2)(column(0, 1)), [[0, 2], [2, 0]])


class Differentiator:
    """Of a function of arrays in float64, by one library and one of its routes."""

    def __init__(self, way):
        self.options = {"backend": "jax"} if way == "xla" else {}
        self.options |= {"backend": "numpy"} if way == "torch-autograd" else {}
        self.library = require_torch() if way.startswith("torch") else None

    def gradient(self, function, *arrays):
        places = tuple(range(len(arrays)))
        if self.library:
            tensors = [self.library.tensor(np.float64(a), requires_grad=True) for a in arrays]
            return [g.numpy() for g in self.library.autograd.grad(function(*tensors), tensors)]
        with jax.enable_x64(True):
            return jax.jit(jax.grad(function, places))(*map(np.float64, arrays))

    def second(self, function, at):
        if self.library:
            return self.library.autograd.functional.hessian(function, self.library.tensor(at))
        with jax.enable_x64(True):
            return jax.jit(jax.hessian(function))(at)


@pytest.fixture(params=["xla", "torch", "torch-autograd"])
def way(request):
    return Differentiator(request.param)


def test_gradients_where_points_coincide(way):
    def total(x, rate, power):
        return (Rough(rate=rate) + Stable(power=power)).lazy(x, **way.options).sum()

    by_x, by_rate, by_power = way.gradient(total, column(0, 0.5), 3.0, 0.2)
    decay, stable = math.exp(-math.sqrt(3) / 2), 0.5**0.2 * math.exp(-(0.5**0.2))
    np.testing.assert_allclose(by_x[:, 0], np.array([1, -1]) * (3 * decay + 0.8 * stable), 1e-12)
    assert float(by_rate) == pytest.approx(-decay / 4, rel=1e-12)
    assert float(by_power) == pytest.approx(2 * math.log(2) * stable, rel=1e-12)


def test_gradients_of_a_log_that_meets_both_ends(way):
    def total(x, height, rate):
        matrix = (Bell(height=height) * Rough(rate=rate)).lazy(x, column(0, 60), **way.options)
        return matrix.logsumexp(log_weights=np.array([0.0, 1900.0])).sum()

    s = 60 * math.sqrt(3)
    share = 1 / (1 + math.exp(s - 100) / (1 + s))
    found = [g.item() for g in way.gradient(total, column(0), 2.0, 3.0)]
    assert found == pytest.approx([share * (60 + 180 / (1 + s)), 0.5, -share * 1800 / (1 + s)])


@pytest.mark.parametrize("gap", [0.0, 1.0])
def test_parameters_that_cancel_under_a_root(gap):
    class Induced(gm.Radial):
        size: float

        def profile(self, r2, xp):
            return xp.cos(xp.sqrt(gap + self.size - self.size * xp.exp(-r2)))

    way = Differentiator("torch")
    found = way.gradient(lambda x, a: Induced(size=a)(x, column(0)).sum(), column(0), 2.0)
    assert [gradient.item() for gradient in found] == [0, 0]
    second = way.second(lambda x: Induced(size=x.sum() * 0 + 2)(x, column(0)).sum(), [[0.0]])
    assert second.item() == pytest.approx(-2 * np.sinc(gap / math.pi))


@pytest.mark.parametrize("name", ["xla", "torch-autograd"])
def test_the_second_derivative_where_points_coincide(name):
    way = Differentiator(name)
    second = way.second(lambda x: Rough()(x, column(0), **way.options).sum(), np.zeros((1, 1)))
    assert second.item() == pytest.approx(-3, rel=1e-12)


def test_a_removable_singularity_has_its_curvature(way):
    class Wave(gm.Radial):
        rate: float

        def profile(self, r2, xp):
            phase = -self.rate * xp.sqrt(r2)
            return xp.where(phase < 0, xp.sin(phase) / phase, 1.0)

    def total(at):
        return Wave(rate=at[1] + 3)(at[:1, None], column(0), **way.options).sum()

    np.testing.assert_allclose(way.second(total, np.zeros(2)), [[-3, 0], [0, 0]], 1e-12, 1e-12)


def test_a_guarded_power_of_a_parameter_has_its_curvature(way):
    class Guarded(gm.Radial):
        power: float

        def profile(self, r2, xp):
            s = xp.where(r2 > 0, xp.where(r2 > 0, r2, 1.0) ** (self.power / 2), 0.0)
            return (1 + s) * xp.exp(-s) + xp.exp(-xp.exp(self.power * xp.log(r2)))

    class Wave(Guarded):
        def profile(self, r2, xp):
            return xp.where(r2 > 0, xp.sin(s := r2 ** (self.power / 2)) / s * 3, 3.0)

    def total(at):
        kernel = Guarded(power=at[1] + 1) + Wave(power=at[1] + 1)
        return kernel(at[:1, None], column(0), **way.options).sum()

    np.testing.assert_allclose(way.second(total, np.zeros(2)), [[-4, 0], [0, 0]], 1e-12, 1e-12)


@pytest.mark.parametrize("name", ["xla", "torch-autograd"])
def test_a_parameter_may_be_an_array(name):
    def total(rates):
        return (
            Mixture(rates=rates)
            .lazy(column(0), column(0, 1e3), **way.options)
            .logsumexp(log_weights=np.array([0.0, 1e3]))[0]
        )

    way = Differentiator(name)
    np.testing.assert_allclose(way.gradient(total, [1.0, 2.0])[0], [-1e3 / 3, 0], atol=1e-9)


@pytest.mark.parametrize("name", ["xla", "torch"])
def test_a_root_that_cannot_be_recorded_names_the_hook(name):
    way = Differentiator(name)
    library = way.library or jnp

    class Smooth(gm.Radial):
        def profile(self, r2, xp):
            return library.exp(-r2)

    class Rooted(gm.Radial):
        def profile(self, r2, xp):
            return library.exp(-library.sqrt(r2))

    class Hooked(Rooted):
        def profile_derivative(self, r2, xp):
            root = xp.sqrt(xp.where(r2 == 0, 1.0, r2))
            return xp.where(r2 == 0, 0.0, -xp.exp(-root) / (2 * root))

    def slope(kernel):
        return way.gradient(lambda x: kernel(x, **way.options).sum(), column(0, 1))[0][0].item()

    class Guarded(gm.Radial):
        def profile(self, r2, xp):
            return library.exp(-library.sqrt(library.where(r2 == 0, 1.0, r2)) * (r2 != 0))

    assert slope(Smooth() + Hooked() + Guarded()) == pytest.approx(8 / math.e)
    (apart,) = way.gradient(lambda x: Rooted()(x, column(1), **way.options).sum(), column(0))
    assert apart.item() == pytest.approx(1 / math.e)
    with pytest.raises(TypeError, match=r"Rooted takes a root.*profile_derivative"):
        way.second(lambda x: Rooted()(x, column(0), **way.options).sum(), np.zeros((1, 1)))


class Opaque(gm.Radial):
    def profile(self, r2, xp):
        return xp.exp(-xp.asarray(r2) / 2)


class Special(gm.Radial):
    def profile(self, r2, xp):
        return scipy.special.erfc(r2)


@pytest.mark.parametrize("kernel", [Opaque(), Special()], ids=repr)
def test_a_log_that_cannot_be_derived_names_the_hook_if_it_matters(kernel):
    y, logs = column(0, 15), np.float32([0, 120])
    near, far = kernel.lazy(column(0), y), kernel.lazy(column(0), column(30, 20))
    assert near.logsumexp() == near.average(y) == near.topk(1)[1] == 0
    for call in (
        far.logsumexp,
        lambda: far.topk(1),
        lambda: near.logsumexp(log_weights=logs),
        lambda: near.average(y, weights=np.float32([1e-30, 1e30])),
    ):
        with pytest.raises(ValueError, match=r"may underflow.*define log_profile"):
            call()


def test_that_is_seen_under_jit_too():
    class Direct(gm.Radial):
        def profile(self, r2, xp):
            return jnp.exp(-r2)

    total = jax.jit(lambda x: Direct().lazy(x, column(0)).logsumexp())
    assert total(column(2)).item() == pytest.approx(-4)
    with pytest.raises(Exception, match="define log_profile"):
        total(column(20)).block_until_ready()
