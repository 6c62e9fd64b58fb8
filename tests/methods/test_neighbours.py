import dask.array as da
import jax
import numpy as np
import pytest
import scipy.sparse

import gramian as gm
from gramian._core.options import overridden
from tests import datasets, oracle
from tests.engine_fixtures import host
from tests.spies import spy

GRID = 1000.0 + np.random.default_rng(0).integers(0, 12, (90, 2))  # with ties and duplicates


def assert_nearest(result, x, y, count):
    squares = (
        oracle.sqdist(x, x) + np.diag(np.full(len(x), np.inf)) if y is None else oracle.sqdist(x, y)
    )
    order = np.argsort(squares, axis=1, stable=True)[:, :count]
    distances, indices = result
    assert (indices == order).all()
    exact = np.sqrt(np.take_along_axis(squares, order, axis=1))
    oracle.assert_within(distances, exact, 10 * oracle.TOLERANCE[distances.dtype] * exact)
    assert not np.signbit(distances).any()


def test_on_every_engine(engine):
    x, y = datasets.points("clusters", 30, 70, 20, np.float64)
    with engine.forcing():
        assert_nearest(
            map(host, gm.knn(engine.array(x), engine.array(y), **engine.options)), x, y, 10
        )
        grid = GRID.astype(np.float32)
        assert_nearest(map(host, gm.knn(engine.array(grid), k=4, **engine.options)), grid, None, 4)


@pytest.mark.parametrize("backend", [None, "jax"])
def test_far_tiles_are_skipped(backend, monkeypatch):
    from gramian._engines.drivers import skipping

    runs = spy(monkeypatch, skipping, "_run")
    with overridden(skipping="always", tile=(8, 8)):
        assert_nearest(gm.knn(GRID, k=5, backend=backend), GRID, None, 5)
    assert runs


def test_dask_sparse_and_a_single_query():
    assert_nearest(da.compute(*gm.knn(da.from_array(GRID, (25, 2)), k=30)), GRID, None, 30)
    assert_nearest(gm.knn(scipy.sparse.csr_array(GRID), GRID[:40], 3), GRID, GRID[:40], 3)
    distances, indices = gm.knn([0, 0], gm.Points([[3, 4], [1, 0], [0, 1]]), k=3)
    assert (distances.tolist(), indices.tolist()) == ([1, 1, 5], [1, 2, 0])


def test_the_gradient_is_the_direction_away_and_zero_at_a_duplicate():
    y = np.float32([[3, 4], [9, 9]])
    slopes = jax.grad(lambda x: gm.knn(x, y, k=1)[0].sum())(np.float32([[0, 0], [9, 9]]))
    np.testing.assert_allclose(slopes, [[-0.6, -0.8], [0, 0]], atol=1e-6)


def test_more_neighbours_than_there_are_other_rows():
    with pytest.raises(ValueError, match="k must be from 1 to the 2 candidates in a row, got 3"):
        gm.knn(GRID[:3], k=3)


def test_a_row_whose_distances_overflow_is_not_its_own_neighbour(engine):
    x = engine.array(np.float32([[1e20], [0], [1], [3]]))
    with engine.forcing():
        distances, indices = map(host, gm.knn(x, k=2, **engine.options))
    assert (indices[0] != 0).all()
    assert (distances[0] > 9e19).all()
    assert distances[1:].tolist() == [[1, 3], [1, 2], [2, 3]]
