import re

import dask.array as da
import jax
import numpy as np
import pytest
import scipy.sparse

import gramian as gm
from gramian._core.options import overridden
from gramian._core.reductions import TopK
from gramian._engines import route
from gramian._engines.drivers import neighbours
from tests import datasets, oracle
from tests.engine_fixtures import host, require_compiler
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


@pytest.fixture
def trees(monkeypatch):
    """Makes a tree take jobs of any size, and lists those that it has run."""
    require_compiler()
    for cost in ("_CALL", "_QUERY", "_SCANNED_POINT", "_SORTED_COORDINATE"):
        monkeypatch.setattr(neighbours, cost, 0)
    return spy(monkeypatch, neighbours._Ranking, "run")


@pytest.mark.parametrize("size", [2, 33, 257, 700])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_tree_keeps_the_order_of_ties_and_duplicates(trees, size, dtype):
    x = 1000 + np.random.default_rng(size).integers(0, 15, (size, 2)).astype(dtype)
    for count in {1, min(size - 1, 11), min(size - 1, 40)}:
        assert_nearest(gm.knn(x, k=count), x, None, count)
        assert_nearest(gm.knn(x[:9] + 0.5, x[::-1], k=count), x[:9] + 0.5, x[::-1], count)
    assert len(trees) >= 2


CLOUD = np.random.default_rng(0).random((300, 3)) * [1, 20, 3]
FALLING = {
    "per feature": (
        gm.RBF(lengthscale=[0.01, 1, 0.1]),
        lambda x, y: -oracle.sqdist(x, y, [0.01, 1, 0.1]) / 2,
    ),
    "Manhattan, on some": (
        gm.Laplacian(gamma=2.0).on([2, 0]),
        lambda x, y: np.log(oracle.laplacian(x[:, ::2], y[:, ::2], 2)),
    ),
    "counts": (gm.Chi2(), lambda x, y: -oracle.chi2_statistic(x, y)),
    "two distances": (
        gm.Periodic(period=7).on([1]) * gm.Matern(nu=1.5),
        lambda x, y: np.log(oracle.periodic(x[:, 1:2], y[:, 1:2], 7) * oracle.matern(x, y, 1.5)),
    ),
}


@pytest.mark.parametrize("name", FALLING)
def test_a_tree_ranks_any_decreasing_kernel(trees, name):
    kernel, logs = FALLING[name][0], FALLING[name][1](CLOUD[:40] + 0.01, CLOUD)
    values, columns = kernel.lazy(CLOUD[:40] + 0.01, CLOUD).topk(3)
    assert trees
    assert (columns == np.argsort(-logs, axis=1)[:, :3]).all()
    oracle.assert_entries(values, np.exp(np.take_along_axis(logs, columns, axis=1)))


def test_trees_serve_blocks_and_points_keep_theirs(trees, monkeypatch):
    found = da.compute(*gm.knn(da.from_array(GRID, (40, 2)), k=12), scheduler="sync")
    assert_nearest(found, GRID, None, 12)
    assert trees
    reference, grown = gm.Points(CLOUD), spy(monkeypatch, neighbours.Tree, "of")
    for query in (CLOUD[:2] + 1, CLOUD[:3] - 1):
        assert_nearest(gm.knn(query, reference, k=3), query, CLOUD, 3)
    assert len(grown) == 1


@pytest.mark.parametrize("distinct", [1, 8000])
def test_a_tree_meets_few_points_also_among_copies_of_one(distinct):
    require_compiler()
    x = np.random.default_rng(0).random((distinct, 2))[np.arange(8000) % distinct]
    with gm.RBF(lengthscale=1).lazy(x).job(TopK(3), skip_diagonal=True) as job:
        (note,) = route.prepare(job).plan().notes
    met = int(re.fullmatch(r"a k-d tree: each row meets about (\d+) columns", note)[1])
    # Which copies share a leaf is up to NumPy's partition, which differs between processors.
    assert met < (2000 if distinct == 1 else 800)


def test_no_tree_where_boxes_rule_little_out():
    x = np.random.default_rng(0).standard_normal((4000, 16))
    with gm.RBF(lengthscale=1).lazy(x, gm.Points(x + 1)).job(TopK(10)) as job:
        assert "tree" not in str(route.prepare(job).plan())
