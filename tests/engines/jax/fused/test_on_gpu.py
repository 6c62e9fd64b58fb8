"""Sizes that only a GPU reaches. Where it is a Hopper, these run the fused kernels."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gramian as gm
from gramian._core.options import overridden
from tests import datasets, oracle
from tests.engines.jax.fused import jobs

pytestmark = pytest.mark.gpu

RBF = gm.RBF(lengthscale=1.0)


def test_the_plan_fuses_unasked_wherever_it_can():
    plan = RBF.lazy(jnp.zeros((4096, 3))).plan
    assert (plan.engine == "fused") == (jobs.FUSION == "always")


@pytest.mark.parametrize(("n", "fusion"), [(46341, "auto"), (46341, "always"), (46344, "auto")])
def test_a_result_past_two_to_the_31_entries(n, fusion):
    with overridden(fusion=fusion):
        matrix = RBF(jnp.zeros((n, 1)).at[-1].set(1))
    np.testing.assert_allclose(matrix[-1, -2], 0.60653066, rtol=1e-6)
    assert matrix[-1, -1] == 1
    assert matrix[-2, -2] == 1


@pytest.mark.parametrize("d", [1, 16])
def test_long_sums_and_their_gradient(d):
    half = 500_000
    x = jnp.zeros((2 * half, d)).at[half:, 0].set(1)
    np.testing.assert_allclose(RBF.lazy(x).sum(axis=1), 1.60653066 * half, rtol=1e-5)
    slope = jax.grad(lambda scale: gm.RBF(lengthscale=scale).lazy(x).sum())(1.0)
    np.testing.assert_allclose(slope, 1.21306132 * half**2, rtol=1e-4)


def test_one_row_against_very_many_columns():
    y = jnp.ones((100_000_001, 1))
    np.testing.assert_allclose(RBF.lazy(y[:1] - 1, y).sum(), 0.60653066 * len(y), rtol=1e-5)


@pytest.mark.parametrize("d", [3, 16, 24, 64, 96, 128])
def test_the_hardware_keeps_the_promise(d):
    v = jobs.normal(520, 24)
    for kind in datasets.KINDS:
        x, y = datasets.points(kind, 300, 520, d, np.float32)
        for nu in (0.5, np.inf):
            kernel, exact = gm.Matern(nu=nu, lengthscale=0.9), oracle.matern(x, y, nu, 0.9)
            matrix = kernel.lazy(jnp.asarray(x), jnp.asarray(y))
            oracle.assert_entries(matrix.to_dense(), exact)
            for vectors in (v, v[:, :1]):
                oracle.assert_product(matrix @ vectors, exact, vectors)
            square = np.asarray(kernel(jnp.asarray(y)))
            np.testing.assert_array_equal(square, square.T)
            np.testing.assert_array_equal(square.diagonal(), 1)
