"""The MMD of polynomials far from the origin, against rational arithmetic."""

from fractions import Fraction

import jax
import numpy as np
import pytest
import scipy.sparse

import gramian as gm
from tests import oracle
from tests.engine_fixtures import host
from tests.methods.test_invariance import K, draw

pytestmark = pytest.mark.one_xla_form

POLYNOMIAL = gm.Polynomial(degree=3, gamma=0.5)

rational = np.vectorize(lambda value: Fraction(float(value)), otypes=[object])


def exact_mmd2(kernel, x, y, a, unbiased=True):
    x, y, a, b = rational(x), rational(y), rational(a), rational(np.ones(len(y)))
    a, b = a / a.sum(), b / b.sum()

    def within(z, w):
        values = kernel(z, z)
        left_out = w * w * unbiased
        return (w @ values @ w - left_out @ values.diagonal()) / (1 - left_out.sum())

    return float(within(x, a) + within(y, b) - 2 * (a @ kernel(x, y) @ b))


def rbf(x, y):
    return rational(oracle.rbf(x.astype(float), y.astype(float), 1.5))


def cubic(x, y):
    return (x @ y.T / 2 + 1) ** 3


POLYNOMIALS = {
    "linear": (gm.Linear(), lambda x, y: x @ y.T),
    "cubic": (POLYNOMIAL, cubic),
    "negative": (gm.Polynomial(degree=6, coef0=-2), lambda x, y: (x @ y.T - 2) ** 6),
    "wide": (gm.Polynomial(degree=2, gamma=2.0**-140), lambda x, y: (x @ y.T / 2**140 + 1) ** 2),
    "constant": (K + 2.0**70, lambda x, y: rbf(x, y) + 2**70),
    "power": ((gm.Linear() + K) ** 2, lambda x, y: (x @ y.T + rbf(x, y)) ** 2),
    "product": (
        3 * gm.Linear().on([0]) * POLYNOMIAL.on([1]),
        lambda x, y: 3 * x[:, :1] @ y[:, :1].T * cubic(x[:, 1:], y[:, 1:]),
    ),
}


@pytest.mark.parametrize("name", POLYNOMIALS)
def test_polynomials_far_from_the_origin(name):
    kernel, exact = POLYNOMIALS[name]
    x, y, _, w = draw(3)
    for shift in ([1.7e9, -3e8], [1e7, 0]):
        far, other = x + shift, y + shift
        for weights, unbiased in ((None, True), (np.full(12, 7), True), (w, True), (w, False)):
            wanted = exact_mmd2(
                exact, far, other, w * 0 + 1 if weights is None else weights, unbiased
            )
            found = gm.mmd2(kernel, far, other, unbiased=unbiased, weights=(weights, None))
            assert found == pytest.approx(wanted, rel=1e-11, abs=0)
        wanted = pytest.approx(exact_mmd2(exact, far, other, np.ones(12)), rel=1e-11, abs=0)
        assert gm.mmd2(kernel, *map(scipy.sparse.csr_array, (far, other))) == wanted
        assert gm.mmd_test(kernel, far, other, permutations=9).statistic == wanted


def test_times_far_from_the_origin_on_every_engine(engine):
    x = 1.7e9 + np.arange(10.0)[:, None]
    sides = engine.array(x), engine.array(x + 20)
    with engine.forcing():
        linear = host(gm.mmd2(gm.Linear(), *sides, **engine.options))
        test = gm.mmd_test(POLYNOMIAL, *sides, permutations=99, **engine.options)
    assert linear == pytest.approx(400 - 11 / 6, rel=1e-13)
    assert test == pytest.approx((exact_mmd2(cubic, x, x + 20, np.ones(10)), 0.01), rel=1e-12)


def test_polynomials_spread_over_chunks_or_devices(spread):
    x, y = (np.float32(side[:8] + 1e5) for side in draw(3)[:2])
    found = gm.mmd2(gm.Polynomial(degree=2), spread(x), spread(y), weights=(np.arange(8), None))
    wanted = exact_mmd2(lambda x, y: (x @ y.T + 1) ** 2, x, y, np.arange(8))
    assert float(found) == pytest.approx(wanted, rel=1e-6)


def test_gradients_of_polynomials_far_from_the_origin():
    x, y = (np.float32(side + 1e5) for side in draw(3)[:2])

    def exact(gamma, step):
        def kernel(x, y):
            return (x @ y.T * Fraction(gamma) + 1) ** 2

        return exact_mmd2(kernel, x + np.float64(step), y, np.ones(12))

    def loss(gamma, step):
        return gm.mmd2(gm.Polynomial(degree=2, gamma=gamma), x + step, y)

    wanted = exact(1.5, 0) - exact(0.5, 0), exact(1, 0.5) - exact(1, -0.5)
    np.testing.assert_allclose(jax.jit(jax.grad(loss, (0, 1)))(1.0, 0.0), wanted, rtol=1e-4)


@pytest.mark.parametrize("size", [12, 1100])
def test_an_outlier_does_not_swamp_its_own_pairs(size):
    x = np.r_[np.ones(size - 1), 1e18][:, None]
    own, across = ((size - 2) + 2e18) / size, 0.0
    assert gm.mmd2(gm.Linear(), x, np.zeros((2, 1))) == pytest.approx(own - across, rel=1e-12)


class Square(gm.DotProduct):
    def profile(self, dot, xp):
        return dot * dot


def test_a_users_product_is_refused_only_where_rounding_would_decide():
    x, y = draw(3)[:2]
    wanted = exact_mmd2(lambda x, y: (x @ y.T) ** 2, x + 100, y + 100, np.ones(12))
    assert gm.mmd2(Square(), x + 100, y + 100) == pytest.approx(wanted, rel=1e-9)
    for method in (gm.mmd2, gm.mmd_test):
        with pytest.raises(ValueError, match=r"lost to rounding.*centre them"):
            method(Square(), x + 1.7e9, y + 1.7e9)


def test_a_test_that_rounding_decides_warns():
    x = np.arange(10.0)[:, None]
    assert gm.mmd_test(gm.RBF(lengthscale=1e6), x, x + 20, permutations=99).pvalue == 0.01
    assert gm.mmd_test(K, 0 * x, 0 * x, permutations=99).pvalue == 1
    with pytest.warns(RuntimeWarning, match="use a narrower kernel"):
        gm.mmd_test(gm.RBF(lengthscale=1e9), x, x + 20, permutations=99)
