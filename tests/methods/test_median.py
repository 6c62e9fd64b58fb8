import tracemalloc

import jax
import numpy as np
import pytest
import scipy.stats
from scipy.spatial.distance import cdist, pdist

import gramian as gm

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((32, 3)).astype(np.float32)


@pytest.mark.parametrize("n", [2, 3, 4, 5, 31])
def test_small_inputs_are_exact(n):
    x = np.r_[X[: n - 1], X[n // 3 :][:1]].astype(float) + 1e6
    assert gm.median_distance(x) == pytest.approx(np.median(pdist(x)), rel=1e-12)
    assert gm.median_distance(x, x[:3] + 1) == pytest.approx(np.median(cdist(x, x[:3] + 1)))


def test_large_sorted_input_is_sampled_in_bounded_memory():
    x = np.sort(RANDOM.standard_normal(300_000))[:, None]
    tracemalloc.start()
    median = gm.median_distance(x, seed=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    assert median == pytest.approx(2**0.5 * scipy.stats.norm.ppf(0.75), rel=0.05)
    assert median == gm.median_distance(x, seed=1) != gm.median_distance(x, seed=2)


def test_under_jit():
    median = jax.jit(gm.median_distance)(X)
    assert median.dtype == np.float32
    assert median == pytest.approx(np.median(pdist(X)), rel=1e-6)


def test_rows_spread_over_chunks_or_devices(spread):
    x = RANDOM.standard_normal((2056, 2)).astype(np.float32)
    assert float(gm.median_distance(spread(x))) == pytest.approx(gm.median_distance(x))


def test_no_pairs():
    with pytest.raises(ValueError, match="at least one pair"):
        gm.median_distance(X[:1])
