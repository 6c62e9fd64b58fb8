import subprocess
import sys

import jax
import numpy as np

import gramian as gm

EARLY = """
import sys
finders = list(sys.meta_path)
import gramian as gm
assert sys.meta_path == finders
k, points = 2 * gm.RBF(gamma=0.5), gm.Points([[0.0], [1.0]])
matrix = k.lazy(points)
"""
USE = """
assert jax.tree.leaves(k) == [2, 0.5]
assert jax.eval_shape(jax.jit(lambda k, points: k(points)), k, points).shape == (2, 2)
assert jax.eval_shape(jax.jit(lambda matrix: matrix.sum(axis=1)), matrix).shape == (2,)
"""


def test_objects_made_before_jax_is_imported_are_pytrees():
    script = EARLY + "import jax" + USE
    subprocess.run([sys.executable, "-W", "error", "-c", script], check=True, timeout=120)


def test_vmap_over_a_stack_of_kernels():
    kernels = [gm.RBF(gamma=gamma) + gm.RBF(lengthscale=1) for gamma in (1, 2)]
    stacked = jax.tree.map(lambda *leaves: np.float32(leaves), *kernels)
    result = jax.vmap(lambda kernel: kernel(np.float32([0]), np.float32([1])))(stacked)
    np.testing.assert_allclose(result, np.exp([-1, -2]) + np.exp(-0.5), rtol=1e-6)
