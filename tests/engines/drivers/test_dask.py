"""Dask arrays give lazy results in bounded blocks. These tests need no cluster."""

import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse

import gramian as gm
from gramian._core.options import overridden
from gramian._engines.host import compiled
from tests import datasets, oracle
from tests.spies import spy

KERNEL = gm.RBF(lengthscale=1.5)


@pytest.fixture(autouse=True)
def on_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def sides(dtype=np.float64, kind="wide"):
    return datasets.points(kind, 53, 71, 5, dtype)


def blocked(*arrays, kernel=KERNEL):
    """The matrix in blocks that divide neither side."""
    with overridden(tile=(17, 13)):
        return kernel.lazy(*arrays)


def computed(lazy):
    assert isinstance(lazy, da.Array)
    result = lazy.compute()
    assert (result.shape, result.dtype) == (lazy.shape, lazy.dtype)
    return result


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("on_dask", ["x", "y", "v", "xy", "xyv"])
def test_any_array_may_be_a_dask_array(dtype, on_dask):
    x, y = sides(dtype)
    v = np.random.default_rng(0).standard_normal((len(y), 3)).astype(dtype)
    X, Y, V = (
        da.from_array(array, (20, 2)) if name in on_dask else array
        for name, array in zip("xyv", (x, y, v), strict=True)
    )
    result = computed(blocked(X, Y) @ V)
    assert result.dtype == dtype
    oracle.assert_product(result, oracle.rbf(x, y, 1.5), v)


def test_dense_results_indexing_and_the_diagonal():
    x, y = sides()
    exact, matrix = oracle.rbf(x, y, 1.5), blocked(da.from_array(x, 20), da.from_array(y, 30))
    oracle.assert_entries(computed(matrix.to_dense()), exact)
    oracle.assert_entries(computed(matrix.T.to_dense()), exact.T)
    oracle.assert_entries(computed(matrix[[40, 2], 5:]), exact[[40, 2], 5:])
    oracle.assert_entries(computed(matrix.diagonal()), np.diag(exact))
    oracle.assert_entries(computed(KERNEL(da.from_array(x, 20), y[0])), exact[:, 0])
    oracle.assert_product(computed(np.ones(53) @ matrix), exact.T, np.ones(53))


@pytest.mark.parametrize("kind", ["normal", "clusters"])
def test_the_symmetric_matrix_is_exactly_symmetric(kind):
    x = sides(np.float32, kind)[0]
    result = computed(blocked(da.from_array(x, ((3, 0, 40, 10), 2))).to_dense())
    np.testing.assert_array_equal(result, result.T)
    np.testing.assert_array_equal(np.diag(result), 1)
    oracle.assert_entries(result, oracle.rbf(x, x, 1.5))


@pytest.mark.parametrize("skip_diagonal", [False, True])
def test_row_reductions_of_the_symmetric_matrix(skip_diagonal):
    x = np.random.default_rng(0).integers(0, 5, (53, 2))  # many ties
    matrix, logs = blocked(da.from_array(x, ((1, 30, 22), 2))), -oracle.sqdist(x, x, 1.5) / 2
    if skip_diagonal:
        np.fill_diagonal(logs, -np.inf)
    sums = computed(matrix.sum(axis=1, skip_diagonal=skip_diagonal))
    oracle.assert_product(sums, np.exp(logs), np.ones(53))
    total = computed(matrix.sum(skip_diagonal=skip_diagonal))
    np.testing.assert_allclose(total, np.exp(logs).sum(), rtol=1e-12)
    weights = np.arange(53.0) * (np.arange(53) > 20)
    result = matrix.logsumexp(weights=da.from_array(weights, 9), skip_diagonal=skip_diagonal)
    oracle.assert_logsumexp(computed(result), logs, weights)
    values, indices = map(computed, matrix.topk(20, skip_diagonal=skip_diagonal))
    distances = np.where(logs == -np.inf, np.inf, oracle.sqdist(x, x))
    np.testing.assert_array_equal(indices, np.argsort(distances, axis=1, stable=True)[:, :20])
    oracle.assert_entries(values, np.exp(np.take_along_axis(logs, indices, axis=1)))


def test_kernels_with_shortcuts_run_per_block():
    x = sides(kind="normal")[0]
    result = computed(blocked(da.from_array(x, 20), kernel=gm.Linear()) @ x)
    np.testing.assert_allclose(result, oracle.dot(x, x) @ x, atol=1e-12)


def test_blocks_may_run_on_jax():
    x = sides()[0][:40]
    result = computed(KERNEL.lazy(da.from_array(x, 20), backend="jax") @ x)
    oracle.assert_product(result, oracle.rbf(x, x, 1.5), x)


def test_a_sparse_host_side():
    x, y = sides(kind="binary")
    result = blocked(da.from_array(x, 20), scipy.sparse.csr_array(y)).to_dense()
    oracle.assert_entries(computed(result), oracle.rbf(x, y, 1.5))


def test_empty_sides():
    x = da.from_array(sides()[0], 20)
    assert computed(KERNEL(x[:0], x)).shape == (0, 53)
    np.testing.assert_array_equal(computed(KERNEL.lazy(x, x[:0]).sum(axis=1)), np.zeros(53))


def test_nothing_is_read_before_compute():
    def refuse(block):
        raise RuntimeError("read")

    x = da.ones((40, 2), chunks=10).map_blocks(refuse, meta=np.empty((0, 0)))
    matrix = KERNEL.lazy(x)
    result = matrix @ np.ones(40)
    assert matrix.plan.engine == "dask"
    assert result.chunks == (x.chunks[0],)
    with pytest.raises(RuntimeError, match="read"):
        result.compute()


def test_the_operand_may_be_reused_before_compute():
    x, v = sides()[0], np.ones(53)
    result = KERNEL.lazy(da.from_array(x, 20)) @ v
    v[:] = 0
    oracle.assert_product(computed(result), oracle.rbf(x, x, 1.5), np.ones(53))


@pytest.mark.parametrize("chunks", ["auto", -1, (1000, 7)])
@pytest.mark.parametrize("symmetric", [False, True])
def test_dense_blocks_fit_whatever_the_chunks(chunks, symmetric):
    x = da.zeros((100_000, 50), chunks=chunks)
    result = KERNEL(x, None if symmetric else x, max_memory="200MB")
    largest = 8 * max(result.chunks[0]) * max(result.chunks[1])
    assert largest <= 200e6
    assert result.npartitions < 3 * result.nbytes / largest


def test_a_task_stays_within_its_memory():
    x = np.random.default_rng(0).standard_normal((3000, 200), np.float32)
    X = da.from_array(x, -1)
    (KERNEL.lazy(X[:50]) @ np.ones(50)).compute()  # imports what it needs
    result = KERNEL.lazy(X, max_memory="4MB") @ np.ones(3000)
    tracemalloc.start()
    try:
        result.compute()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4e6


@pytest.mark.parametrize("chunk", [100, -1])
def test_the_graph_of_a_product_grows_linearly(chunk):
    def own_tasks(n):
        result = KERNEL.lazy(da.zeros((n, 3), chunks=(chunk, 3))).sum(axis=1)
        return sum(str(key[0]).startswith("gramian") for key in result.__dask_graph__())

    small, large = own_tasks(100_000), own_tasks(1_000_000)
    assert large <= 12 * small
    assert large < 3000


def test_too_many_blocks_are_refused():
    with pytest.raises(ValueError, match=r"Dask tasks.*raise max_memory"):
        KERNEL(da.zeros((10**8, 3)))


def test_each_task_takes_one_core(monkeypatch):
    jobs = spy(monkeypatch, compiled, "prepare")
    KERNEL(da.from_array(sides()[0], 30)).compute()
    assert [job.options.threads for job in jobs] == [1, 1, 1]


def test_blocks_that_arrive_unaligned_give_the_same_bits():
    def unaligned(block):
        buffer = bytearray(1) + block.tobytes()
        return np.frombuffer(buffer, block.dtype, offset=1).reshape(block.shape)

    x = da.from_array(datasets.points("normal", 240, 0, 3, np.float64)[0], 50)
    moved = x.map_blocks(unaligned, meta=np.empty((0, 0)))
    np.testing.assert_array_equal(
        computed(KERNEL.lazy(moved) @ moved), computed(KERNEL.lazy(x) @ x)
    )


def test_unknown_chunk_sizes_are_refused():
    x = da.from_array(sides()[0], 20)
    with pytest.raises(ValueError, match=r"unknown chunk sizes.*compute_chunk_sizes"):
        KERNEL(x[x[:, 0] > 0])


def test_bad_values_name_their_row_in_the_whole_array():
    x = np.abs(sides()[0])
    bad, negative = x.copy(), x.copy()
    bad[45, 1], negative[31, 0] = np.nan, -1
    with pytest.raises(ValueError, match="Y must be finite, but row 45"):
        blocked(x, da.from_array(bad, 20)).to_dense().compute()
    with pytest.raises(ValueError, match="V must be finite, but row 45"):
        (blocked(x) @ da.from_array(bad, 20)).compute()
    with pytest.raises(ValueError, match="X must not be negative, but row 31"):
        gm.Chi2()(da.from_array(negative, 20)).compute()
    with pytest.raises(ValueError, match="weights must not be negative, but row 31"):
        blocked(x).logsumexp(weights=da.from_array(negative[:, 0], 20)).compute()
