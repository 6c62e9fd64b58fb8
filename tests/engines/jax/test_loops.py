import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gramian as gm
from gramian._core.options import overridden
from tests import datasets, oracle
from tests.engine_fixtures import FORMS


@pytest.mark.parametrize("columns", [1, 3])
def test_gpu_forms_of_the_product(columns):
    x = np.concatenate(datasets.points("offset", 25, 25, 3, np.float32))
    v = np.random.default_rng(0).standard_normal((50, columns)).astype(np.float32)
    with overridden(**FORMS["xla-gpu"], tile=(24, 24)):
        matrix = gm.RBF(lengthscale=1).lazy(x, backend="jax")
    oracle.assert_product(matrix @ v, oracle.rbf(x, x), v)


def test_long_sums_over_tiles_do_not_stall():
    y, v = np.zeros((300_000, 1), np.float32), np.full(300_000, 0.1, np.float32)
    with overridden(tile=(1, 4)):
        result = gm.RBF(lengthscale=1).lazy(y[:1] + 1, y, backend="jax") @ v
    np.testing.assert_allclose(result, 30_000 * np.exp(-0.5), rtol=1e-5)


def test_a_bad_row_of_x_spoils_only_its_own_sum():
    x, y = datasets.points("normal", 20, 20, 3, np.float32)
    exact, x[-1] = oracle.rbf(x[:-1], y), np.nan
    result = np.asarray(gm.RBF(lengthscale=1).lazy(jnp.asarray(x), y).sum(axis=1))
    oracle.assert_product(result[:-1], exact, np.ones(20))
    assert np.isnan(result[-1])


@pytest.mark.parametrize("features", [3, 784])
def test_gpu_forms_lower_for_cuda_with_no_cube_and_no_tf32(features):
    def everything(x, v):
        with overridden(**FORMS["xla-gpu"]):
            matrix = gm.RBF(gamma=0.1).lazy(x)
        gradient = jax.grad(lambda x: gm.Matern(nu=1.5).lazy(x, formulation="cdist").sum())(x)
        return matrix @ v, matrix[:, :], matrix.logsumexp(), matrix.topk(3), gradient

    shapes = [jax.ShapeDtypeStruct((2048, size), np.float32) for size in (features, 5)]
    text = jax.jit(everything).trace(*shapes).lower(lowering_platforms=("cuda",)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert all("HIGHEST" in line or "xf16>" in line for line in products)
    assert any("xf16>" in line for line in products) == (features == 784)
    assert f"2048x2048x{features}x" not in text


@pytest.mark.parametrize("setting", ["bfloat16", "F16_F16_F16"])  # a precision, an algorithm
def test_the_callers_matmul_precision_changes_no_product(setting):
    def product(x, v):
        return ((gm.RBF(gamma=0.1) * gm.Linear()).lazy(x) @ v).sum()

    def everything(x, v):
        with overridden(**FORMS["xla-gpu"]):
            means = gm.RBF(gamma=0.1).lazy(x).average(v)
            return jax.value_and_grad(product)(x, v), means, gm.knn(x, k=2)

    shapes = [jax.ShapeDtypeStruct((64, size), np.float32) for size in (200, 5)]
    with jax.default_matmul_precision(setting):
        text = jax.jit(everything).trace(*shapes).lower(lowering_platforms=("cuda",)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert any("xf16>" in line for line in products)
    for line in products:
        assert "algorithm" not in line
        assert ("[DEFAULT, DEFAULT]" if "xf16>" in line else "[HIGHEST, HIGHEST]") in line


def test_a_single_tile_is_kept_apart_from_the_callers_sum():
    def sums(x, y):
        with overridden(**FORMS["xla-gpu"]):
            return gm.RBF(gamma=1)(x, y).sum(1)

    points = jax.ShapeDtypeStruct((16383, 3), np.float32)
    lines = jax.jit(sums).lower(points, points).as_text().splitlines()
    assert any("optimization_barrier" in line and "16383x16383" in line for line in lines)
