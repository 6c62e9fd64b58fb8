"""The main job, in an environment that has only the required dependencies."""

import importlib.util

import numpy as np
from scipy.spatial.distance import cdist

import gramian as gm
from gramian.pairwise import rbf_kernel
from gramian.testing import check_kernel

assert importlib.util.find_spec("jax") is None
assert importlib.util.find_spec("sklearn") is None

x = np.random.default_rng(0).standard_normal((900, 5))
kernel, exact = gm.RBF(gamma=0.2), np.exp(-0.2 * cdist(x, x, "sqeuclidean"))
np.testing.assert_allclose(rbf_kernel(x), exact, rtol=0, atol=1e-13)
np.testing.assert_allclose(kernel.lazy(x) @ x, exact @ x, rtol=0, atol=1e-10)
assert kernel.lazy(x).plan.engine == "compiled"
check_kernel(kernel)
np.testing.assert_raises_regex(ValueError, "pip install", kernel, x, device="gpu")
print("smoke test passed")
