"""Memory and fork, on both engines for host arrays."""

import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse

import gramian as gm
from tests import datasets, oracle
from tests.allocations import allocated

KERNEL = gm.RBF(lengthscale=1)
X, Y = datasets.points("normal", 1500, 1300, 5, np.float64)

pytestmark = pytest.mark.usefixtures("host_backend")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_compute(host_backend):
    program = (
        "import os, sys, numpy as np, gramian as gm\n"
        "x, k = np.random.rand(2000, 3), gm.RBF(gamma=1)\n"
        "first = k(x, backend=sys.argv[1])\n"
        "if (child := os.fork()) == 0:\n"
        "    os._exit(int(not (k(x, backend=sys.argv[1]) == first).all()))\n"
        "raise SystemExit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))"
    )
    subprocess.run(
        [sys.executable, "-W", "ignore", "-c", program, host_backend], check=True, timeout=120
    )


@pytest.mark.parametrize(
    "operation",
    [
        lambda matrix: matrix.sum(axis=1),
        lambda matrix: matrix.logsumexp(),
        lambda matrix: matrix.topk(3)[0],
        lambda matrix: matrix.average(matrix.y[:, :12], weights=matrix.y[:, 0]),
        lambda matrix: matrix.T.sum(axis=1),
    ],
)
def test_a_memmap_passes_through_within_max_memory(tmp_path, operation):
    stored = np.lib.format.open_memmap(tmp_path / "y.npy", "w+", np.uint8, (30_000, 50))
    stored[:] = np.random.default_rng(0).integers(0, 4, stored.shape)
    kernel, x = gm.RBF(lengthscale=5), np.array(stored[:40])
    peak, result = allocated(lambda: operation(kernel.lazy(x, stored, max_memory="2MB")))
    assert peak - result.nbytes < 2e6  # as float64, Y alone would take 12 MB
    np.testing.assert_allclose(result, operation(kernel.lazy(x, np.array(stored))), rtol=1e-11)


@pytest.mark.parametrize("symmetric", [False, True])
def test_a_result_goes_to_a_memmap_within_max_memory(tmp_path, symmetric):
    y = X if symmetric else Y
    out = np.lib.format.open_memmap(tmp_path / "k.npy", "w+", np.float64, (len(X), len(y)))
    peak, result = allocated(lambda: KERNEL(X, None if symmetric else y, out=out, max_memory="1MB"))
    assert result is out
    assert peak < 1e6
    oracle.assert_entries(np.load(tmp_path / "k.npy")[-1::-50], oracle.rbf(X[-1::-50], y))


@pytest.mark.parametrize(
    ("kernel", "features", "form"),
    [
        (gm.RBF(lengthscale=5), 3, np.asarray),
        (gm.RBF(lengthscale=5), 200, np.asfortranarray),
        (gm.Periodic(period=3) * gm.RBF(lengthscale=9), 20, np.asarray),
        (gm.RBF(lengthscale=5), 900, lambda x: scipy.sparse.csr_array(x * (x > 0.99))),
    ],
)
@pytest.mark.parametrize(
    ("size", "operation"),
    [
        (1500, lambda matrix, vectors: matrix @ vectors[:, :2]),
        (1500, lambda matrix, vectors: matrix @ vectors),
        (600, lambda matrix, vectors: matrix.topk(100)),
    ],
)
def test_the_symmetric_matrix_keeps_to_max_memory(
    kernel, features, form, size, operation, host_backend
):
    rng = np.random.default_rng(0)
    size = size if host_backend == "compiled" else 400  # tracing slows NumPy's many calls
    matrix = kernel.lazy(form(rng.random((size, features))), max_memory="2.5MB")
    vectors = rng.random((size, 40))
    peak, result = allocated(lambda: operation(matrix, vectors))
    assert peak - sum(part.nbytes for part in result) < 2.5e6


def test_a_product_with_many_rows_and_few_columns_keeps_to_max_memory():
    x, y = datasets.points("normal", 20_000, 20, 2, np.float32)
    vectors = np.ones((20, 16), np.float32)
    peak, result = allocated(lambda: KERNEL.lazy(x, y, max_memory="2.4MB") @ vectors)
    assert peak - result.nbytes < 2.4e6  # the result alone would take more in float64
