import pickle
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gramian as gm
from tests import oracle

X = np.random.default_rng(0).standard_normal((30, 3))
SCALES = np.array([1.0, 2.0, 4.0])
KERNELS = [
    (gm.RBF(gamma=0.125), oracle.rbf(X, X, 2)),
    (3.0 * gm.RBF(lengthscale=SCALES), 3 * oracle.rbf(X, X, SCALES)),
    *[
        (gm.Matern(nu=nu, lengthscale=2), oracle.matern(X, X, nu, 2))
        for nu in (1e-3, 0.5, 0.8, 1.5, 2.5)
    ],
    (gm.Laplacian(gamma=0.5 / SCALES), oracle.laplacian(X, X, 0.5 / SCALES)),
]


def gram(k, n_features, seed):
    features = gm.RandomFourier(k, n_features=n_features, seed=seed)(X)
    assert features.shape == (len(X), n_features)
    return features @ features.T


@pytest.mark.parametrize(("k", "exact"), KERNELS, ids=[repr(k) for k, _ in KERNELS])
@pytest.mark.parametrize("n_features", [64, 2048])
def test_error_is_what_theory_gives(k, exact, n_features):
    # Each of D/2 cosines has variance (1 + k(2Δ))/2 − k(Δ)², for a kernel of unit height.
    peak = exact[0, 0]
    variance = peak * (peak + k(2 * X)) / 2 - exact**2
    squares = [(gram(k, n_features, seed) - exact) ** 2 for seed in range(16)]
    assert np.mean(squares) == pytest.approx(variance.mean() / (n_features / 2), rel=0.35)


def test_an_odd_column_adds_no_bias():
    mean = np.mean([gram(gm.RBF(lengthscale=2), 1, seed) for seed in range(1000)], axis=0)
    np.testing.assert_allclose(mean, oracle.rbf(X, X, 2).astype(float), atol=0.13)


def test_the_seed_fixes_the_map_and_survives_pickling():
    phi = gm.RandomFourier(gm.Matern(nu=1.5), n_features=16, seed=3)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(phi))(X[:5]), phi(X)[:5], atol=1e-14)
    assert not np.allclose(gm.RandomFourier(phi.kernel, 16, seed=4)(X), phi(X))


def test_float32_far_from_the_origin():
    phi, far = gm.RandomFourier(gm.RBF(gamma=1), 64), (X + 1e6).astype(np.float32)
    assert phi(far).dtype == np.float32
    np.testing.assert_allclose(phi(far), phi(far.astype(float)), atol=1e-6)


def test_jax_gives_the_same_map_and_its_gradient():
    def total(lengthscale, x):
        return gm.RandomFourier(gm.RBF(lengthscale=lengthscale), 32)(x).sum()

    value, slope = jax.jit(jax.value_and_grad(total))(2.0, jnp.asarray(X, jnp.float32))
    assert value == pytest.approx(total(2.0, X), rel=1e-5)
    assert slope == pytest.approx((total(2.001, X) - total(1.999, X)) / 0.002, rel=1e-4)


def test_bad_arguments():
    with pytest.raises(TypeError, match="Nystroem"):
        gm.RandomFourier(gm.Linear())
    with pytest.raises(ValueError, match="n_features"):
        gm.RandomFourier(gm.RBF(gamma=1), 0)
    with pytest.raises(ValueError, match="one per feature"):
        gm.RandomFourier(gm.RBF(lengthscale=[1, 2]))(X)
    with pytest.raises(MemoryError, match="n_features"):
        gm.RandomFourier(gm.RBF(gamma=1), 10**13)(X)


def test_a_result_too_large_is_refused_before_any_frequency_is_drawn():
    x = np.zeros((1_000_000, 1))
    tracemalloc.start()
    with pytest.raises(MemoryError, match="n_features"):
        gm.RandomFourier(gm.RBF(gamma=1), 20_000_000)(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_a_released_seed_keeps_its_features():
    phi = gm.RandomFourier(2 * gm.Matern(nu=1.5, lengthscale=2), 3, seed=7)
    np.testing.assert_allclose(
        phi([[1.0, 2.0]])[0], [0.775392272707, -0.85562851563, -0.225319043061], atol=1e-11
    )


def test_multiples_and_sums():
    x = np.random.default_rng(0).random((12, 3))
    rough = gm.Laplacian(gamma=[1, 2]).on([2, 0]) + gm.Matern(nu=1.5)
    phi = gm.RandomFourier(2 * gm.RBF(lengthscale=0.5) + rough / 2, 60_001)(x)
    exact = oracle.laplacian(x[:, [2, 0]], x[:, [2, 0]], [1, 2]) + oracle.matern(x, x, 1.5)
    assert phi.shape == (12, 60_001)
    oracle.assert_within(phi @ phi.T, 2 * oracle.rbf(x, x, 0.5) + exact / 2, 0.05)
    with pytest.raises(ValueError, match=r"n_features.*at least 2"):
        gm.RandomFourier(rough, 1)
    with pytest.raises(TypeError, match="multiples and sums"):
        gm.RandomFourier(rough * rough)
