"""Pair formulas at sizes that only a GPU reaches."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.formulas.zoo import NUMBERS, VECTORS, entries

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", ["gibbs", "mixture", "long", "gravity", "shift"])
def test_row_sums_and_their_gradient(name):
    import jax

    case = (NUMBERS | VECTORS)[name]
    x, y = case.points(65_536, 16_384)
    given = jax.numpy.asarray(x, "float32"), jax.numpy.asarray(y, "float32")
    assert case.kernel.lazy(*given).plan.engine == "xla"
    sums, pull_back = jax.vjp(lambda x: case.kernel.lazy(x, given[1]).sum(axis=1), given[0])
    exact = entries(case.kernel, x[-1:], y)
    assert_allclose(sums[-1], exact.sum(axis=1)[0], atol=1e-4 * np.abs(exact).sum(axis=1).max())
    (slopes,), step = pull_back(jax.numpy.ones_like(sums)), 1e-6 * np.eye(x.shape[1])[:1]
    rises = entries(case.kernel, x[-1:] + step, y) - entries(case.kernel, x[-1:] - step, y)
    assert_allclose(slopes[-1, 0], rises.sum() / 2e-6, atol=1e-3 * np.abs(rises).sum() / 2e-6)
