import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import gramian as gm
from gramian._engines.jax import local
from tests import datasets, oracle

X, Y = datasets.points("offset", 300, 230, 8, np.float32)
KERNEL = gm.RBF(lengthscale=1)
TIGHT = {"backend": "jax", "max_memory": "100kB"}


def test_reductions_merge_across_blocks():
    x = np.concatenate([X, X[:21]])  # ties, and a last block of one column
    matrix, logs = KERNEL.lazy(x, **TIGHT), -oracle.sqdist(x, x) / 2
    assert "streamed" in matrix.plan.notes[-1]
    oracle.assert_product(matrix @ x[:, :2], np.exp(logs), x[:, :2])
    np.fill_diagonal(logs, -np.inf)
    oracle.assert_logsumexp(matrix.logsumexp(skip_diagonal=True), logs)
    values, columns = matrix.topk(3, skip_diagonal=True)
    np.testing.assert_array_equal(columns, np.argsort(-logs, kind="stable")[:, :3])
    oracle.assert_entries(values, np.exp(np.take_along_axis(logs, columns, axis=1)))
    np.testing.assert_array_equal(matrix.diagonal(), np.ones(321))


def test_the_symmetric_matrix_goes_to_a_memmap(tmp_path, capsys):
    out = np.memmap(tmp_path / "out", np.float32, "w+", shape=(300, 300))
    assert KERNEL(X, out=out, progress=True, **TIGHT) is out
    oracle.assert_entries(out, oracle.rbf(X, X))
    np.testing.assert_array_equal(out, out.T)
    assert "100%" in capsys.readouterr().err


def test_sparse_and_jax_input():
    oracle.assert_entries(KERNEL(scipy.sparse.csr_array(X), Y, **TIGHT), oracle.rbf(X, Y))
    result = KERNEL(jnp.asarray(X), Y, **TIGHT)
    assert isinstance(result, jax.Array)
    oracle.assert_entries(result, oracle.rbf(X, Y))


def test_the_next_block_starts_early_and_a_cut_off_run_shows(monkeypatch):
    out, written, run = np.zeros((300, 230), np.float32), [], local.run

    def interrupted(*arguments):
        written.append(np.count_nonzero(out[:-1]))
        if len(written) == 4:
            raise KeyboardInterrupt
        return run(*arguments)

    monkeypatch.setattr(local, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        KERNEL(X, Y, out=out, **TIGHT)
    assert written[0] == written[1] == 0 < written[2]
    assert np.isnan(out[-1, -1])


def test_a_memmap_is_never_copied_whole(tmp_path, monkeypatch):
    y = np.memmap(tmp_path / "y", np.float16, "w+", shape=(200_000, 8))
    matrix = KERNEL.lazy(np.zeros((1, 8), np.float32), y, backend="jax", max_memory="2MB")
    matrix.sum(axis=1)  # compiles
    on_device, run = [], local.run

    def watched(*arguments):
        on_device.append(sum(array.nbytes for array in jax.live_arrays()))
        return run(*arguments)

    monkeypatch.setattr(local, "run", watched)
    tracemalloc.start()
    try:
        assert matrix.sum(axis=1) == 200_000
        assert tracemalloc.get_traced_memory()[1] < 2e6
    finally:
        tracemalloc.stop()
    assert max(on_device) - on_device[0] < 2e6
