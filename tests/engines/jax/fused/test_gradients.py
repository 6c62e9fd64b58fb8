import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gramian as gm
from gramian._core.formula import Formula
from gramian._engines.jax import fused
from tests import datasets, oracle
from tests.engines.jax.fused import jobs

pytestmark = jobs.needs_mosaic


def row_gradients(lengthscale, x, y, u, v, fusion=jobs.FUSION):
    """For 2 × RBF, with the derivative in that factor as a further sum."""
    job = jobs.job(2.0 * gm.RBF(lengthscale=lengthscale), x, y, operand=v, fusion=fusion)

    def derivatives(tiles):
        return jax.grad(lambda r2, a: a * jnp.exp(-0.5 * r2), (0, 1))(tiles[0], jnp.float32(2))

    formula = Formula(job.kernel)
    assert fused.gradient_obstacle(job, jobs.DEVICE, formula, derivatives) is None
    return fused.gradient_pass(job, formula, u, derivatives, product=True)


def assert_sums(result, terms):
    """Along axis 1, to 1e-4 of their size; a pull is measured against its longest feature."""
    size = np.abs(terms).sum(1)
    bound = 1e-4 * (size.max(1, keepdims=True) if size.ndim > 1 else size) + 1e-30
    oracle.assert_within(result, terms.sum(1), bound)


@pytest.mark.fused_variant
@pytest.mark.parametrize(
    ("m", "d", "r", "per_feature"),
    [
        (520, 3, 1, False),
        (70, 2, 3, True),
        pytest.param(192, 66, 1, False, marks=jobs.needs_register_operands),
        pytest.param(70, 7, 5, False, marks=jobs.needs_register_operands),
    ],
)
def test_row_sums_match_the_oracle(m, d, r, per_feature):
    lengthscale = np.linspace(0.5, 2, d, dtype=np.float32) if per_feature else np.float32(0.7)
    run = jax.jit(row_gradients)
    for kind, size in (("normal", 1e-9), ("offset", 1e9), ("clusters", 1)):
        x, y = datasets.points(kind, 40, m, d, np.float32)
        u, v = jobs.normal(40, r), jobs.normal(m, r, seed=2) * np.float32(size)
        result = run(lengthscale, x, y, u, v)
        values = oracle.rbf(x, y, lengthscale)
        slopes = -values * oracle.dot(u, v)
        differences = np.longdouble(x)[:, None] - y[None]
        squares = (differences / lengthscale) ** 2
        oracle.assert_product(result.product, 2 * values, v)
        assert_sums(result.pulls[0], slopes[..., None] * differences)
        assert_sums(result.sums[0], -slopes)
        stretches = slopes[..., None] * squares
        assert_sums(result.stretches[0], stretches if per_feature else stretches.sum(-1))
