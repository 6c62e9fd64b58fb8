"""Sizes that only a GPU reaches. Where it is a Hopper, these run the fused kernels."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gramian as gm
from gramian._core.options import overridden
from gramian._engines.jax import tensor_cores, trial
from tests import datasets, oracle
from tests.engines.jax.fused import jobs

pytestmark = pytest.mark.gpu

RBF = gm.RBF(lengthscale=1.0)


def test_the_plan_fuses_unasked_wherever_it_can():
    plan = RBF.lazy(jnp.zeros((4096, 3))).plan
    assert (plan.engine == "fused") == (jobs.FUSION == "always")


@pytest.mark.xdist_group("gigabytes")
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


@pytest.mark.xdist_group("gigabytes")
def test_one_row_against_very_many_columns():
    y = jnp.ones((100_000_001, 1))
    np.testing.assert_allclose(RBF.lazy(y[:1] - 1, y).sum(), 0.60653066 * len(y), rtol=1e-5)


@pytest.mark.parametrize("d", [3, 16, 24, 64, 96, 128])
def test_the_hardware_keeps_the_promise(d):
    v = jobs.normal(520, 24)
    for kind in datasets.KINDS:
        x, y = datasets.points(kind, 300, 520, d, np.float32)
        for nu in (0.5, 0.8, np.inf):
            kernel, exact = gm.Matern(nu=nu, lengthscale=0.9), oracle.matern(x, y, nu, 0.9)
            matrix = kernel.lazy(jnp.asarray(x), jnp.asarray(y))
            oracle.assert_entries(matrix.to_dense(), exact)
            for vectors in (v, v[:, :1]):
                oracle.assert_product(matrix @ vectors, exact, vectors)
            square = np.asarray(kernel(jnp.asarray(y)))
            np.testing.assert_array_equal(square, square.T)
            np.testing.assert_array_equal(square.diagonal(), 1)


@pytest.mark.fused_variant
def test_the_device_passes_its_self_checks():
    assert trial.halves_obstacle(jobs.DEVICE) is None or not tensor_cores.runs_for(jobs.DEVICE)
    assert trial.fused_obstacle(jobs.DEVICE) is None or jobs.FUSION != "always"


@pytest.mark.parametrize("setting", ["bfloat16", "BF16_BF16_F32"])
def test_the_callers_matmul_precision_costs_no_digits(setting):
    x, y = datasets.points("normal", 300, 520, 200, np.float32)
    with jax.default_matmul_precision(setting):
        oracle.assert_entries(RBF(jnp.asarray(x), jnp.asarray(y)), oracle.rbf(x, y))


def test_nested_batches_of_more_members_than_a_grid_takes():
    x = jnp.zeros((300, 300, 2, 1)).at[..., 1, 0].set(jnp.linspace(0, 2, 90_000).reshape(300, 300))
    sums = jax.vmap(jax.vmap(lambda x: RBF.lazy(x).sum()))(x)
    np.testing.assert_allclose(sums, 2 + 2 * np.exp(-0.5 * np.float64(x[..., 1, 0]) ** 2), 1e-5)


@pytest.mark.xdist_group("gigabytes")
def test_a_large_batch_shares_its_tiles():
    batch = (jax.ShapeDtypeStruct((64, 32768, *rest), np.float32) for rest in ([200], []))
    compiled = jax.jit(jax.vmap(lambda x, v: RBF.lazy(x) @ v)).lower(*batch).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 8e9
