"""Skipping keeps the promise row by row, on both back ends, while it drops most tiles."""

import tracemalloc

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gramian as gm
from gramian._core.options import overridden
from gramian._engines.drivers.skipping import device, host
from gramian._engines.drivers.skipping.leaves import sort_into_leaves
from gramian._engines.jax.fused.support import software_obstacle
from tests import datasets, oracle
from tests.engine_fixtures import FORMS

LEAF = 16
N, M = 403, 517


class Tent(gm.Radial):
    """Exactly zero beyond one lengthscale, and with no log profile."""

    decreasing = True

    def profile(self, r2, xp):
        return xp.maximum(1 - r2, 0.0) ** 4


class Sunken(gm.Radial):
    """Decreasing, but far from zero at a distance."""

    decreasing = True

    def profile(self, r2, xp):
        return xp.exp(-r2) - 1


KERNELS = {
    "rbf": (gm.RBF(lengthscale=0.7), lambda x, y: oracle.rbf(x, y, 0.7)),
    "per feature": (gm.RBF(lengthscale=[0.3, 2.0]), lambda x, y: oracle.rbf(x, y, [0.3, 2.0])),
    "matern": (gm.Matern(nu=0.5, lengthscale=0.2), lambda x, y: oracle.matern(x, y, 0.5, 0.2)),
    "laplacian": (gm.Laplacian(gamma=4.0), lambda x, y: oracle.laplacian(x, y, 4.0)),
    "chi2": (gm.Chi2(gamma=90.0), lambda x, y: np.exp(-90 * oracle.chi2_statistic(x, y))),
    "sum": (
        3.0 * gm.RBF(lengthscale=0.5) + gm.Laplacian(gamma=5.0),
        lambda x, y: 3 * oracle.rbf(x, y, 0.5) + oracle.laplacian(x, y, 5.0),
    ),
    "locally periodic": (
        gm.Periodic(period=0.7) * gm.RBF(lengthscale=0.8),
        lambda x, y: oracle.periodic(x, y, 0.7) * oracle.rbf(x, y, 0.8),
    ),
    "compact": (Tent(lengthscale=3.0), lambda x, y: np.maximum(1 - oracle.sqdist(x, y, 3), 0) ** 4),
}


ON_GPU = pytest.param("gpu", marks=pytest.mark.gpu)
# JAX compiles for seconds in each case, so on a CPU it takes only those that reach new code.
also_on_jax = pytest.mark.parametrize("lazy", ["numpy", "jax", ON_GPU], indirect=True)


@pytest.fixture
def lazy(request):
    """Makes matrices that skip at any size, in small leaves."""
    place = getattr(request, "param", "numpy")
    where = {"device": "gpu"} if place == "gpu" else {"backend": place}

    def make(kernel, *sides, **options):
        with overridden(skipping="always", tile=(LEAF, LEAF)):
            return kernel.lazy(*sides, **where, **options)

    return make


@pytest.fixture(autouse=True)
def two_threads():
    """Whether skipping pays depends on how many threads the plain engine would have."""
    with overridden(threads=2):
        yield


@pytest.fixture
def shares(monkeypatch):
    """The share of tiles that each run has computed."""
    seen = []
    for backend in (host, device):

        def result(self, kept, original=backend.SortedJob.result):
            seen.append(float(kept.mean()))
            return original(self, kept)

        monkeypatch.setattr(backend.SortedJob, "result", result)
    return seen


def scattered(dtype=np.float64, n=N, m=M, seed=0):
    both = np.random.default_rng(seed).uniform(0, 60, (n + m, 2)).astype(dtype)
    return both[:n], both[n:]


def normal(shape, dtype=np.float64):
    return np.random.default_rng(1).standard_normal(shape).astype(dtype)


def skips(matrix):
    return "skipping far tiles" in str(matrix.plan)


@pytest.mark.parametrize(
    ("lazy", "name"),
    [("numpy", name) for name in KERNELS]
    + [("jax", "rbf"), ("jax", "locally periodic")]
    + [pytest.param("gpu", name, marks=pytest.mark.gpu) for name in KERNELS],
    indirect=["lazy"],
)
def test_products_of_every_kind_of_decreasing_kernel(lazy, shares, name):
    (kernel, exact), (x, y), v = KERNELS[name], scattered(np.float32), normal((M, 2), np.float32)
    result = lazy(kernel, x, y) @ v
    assert (type(result), result.dtype) == (np.ndarray, np.float32)
    oracle.assert_product(result, exact(x, y), v)
    assert shares[0] < 0.5


@pytest.mark.parametrize("kind", datasets.KINDS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_symmetric_products_on_hard_data(lazy, kind, dtype):
    x, v = datasets.points(kind, N, 0, 2, dtype)[0], normal((N, 2), dtype)
    oracle.assert_product(lazy(gm.RBF(lengthscale=0.05), x) @ v, oracle.rbf(x, x, 0.05), v)


@pytest.mark.parametrize("symmetric", [False, True])
def test_far_columns_count_when_the_operand_makes_them(lazy, symmetric):
    x, y = scattered()
    y = x if symmetric else y
    wild = 10.0 ** np.random.default_rng(2).uniform(-150, 150, len(y))
    one_hot, zero = np.arange(len(y)) == 7, np.zeros(len(y))
    matrix = lazy(gm.RBF(lengthscale=1.0), x, None if symmetric else y)
    for columns in [(wild, zero), (one_hot, 1e100 * normal(len(y))), (zero, zero)]:
        v = np.stack(columns, axis=1)
        oracle.assert_product(matrix @ v, oracle.rbf(x, y), v)


def test_many_negligible_leaves_are_not_dropped_together(lazy):
    # Each far leaf adds half of a tolerance to the rows at the origin, and all of them a hundred.
    x = np.zeros((LEAF, 1))
    y = np.repeat([0.0, np.sqrt(-2 * np.log(2e-13))], [4 * LEAF, 200 * LEAF])[:, None]
    matrix = lazy(gm.RBF(lengthscale=1.0), x, y)
    np.testing.assert_allclose(matrix.sum(axis=1), oracle.rbf(x, y).sum(1), rtol=2e-13)


@also_on_jax
def test_isolated_rows_keep_their_digits_without_the_diagonal(lazy, shares):
    x = scattered()[0]
    x[:3] = [[-25, -5], [85, 30], [30, 90]]
    logs = -oracle.sqdist(x, x) / 2
    np.fill_diagonal(logs, -np.inf)
    matrix = lazy(gm.RBF(lengthscale=1.0), x)
    oracle.assert_product(matrix.sum(axis=1, skip_diagonal=True), np.exp(logs), np.ones(N))
    oracle.assert_logsumexp(matrix.logsumexp(skip_diagonal=True), logs)
    assert max(shares) < 0.8


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_logsumexp_with_zero_weights_where_the_kernel_underflows(lazy, shares, dtype):
    x, y = scattered(dtype)
    weights = (np.exp(5 * normal(M)) * (y[:, 0] > 20)).astype(dtype)
    result = lazy(gm.RBF(lengthscale=0.01), x, y).logsumexp(weights=weights)
    oracle.assert_logsumexp(result, -oracle.sqdist(x, y, 0.01) / 2, weights)
    assert shares[0] < 0.5


def test_logsumexp_of_no_weight_at_all(lazy):
    result = lazy(gm.RBF(lengthscale=1.0), *scattered()).logsumexp(weights=np.zeros(M))
    np.testing.assert_array_equal(result, np.full(N, -np.inf))


@pytest.mark.parametrize(
    ("lazy", "k", "skip_diagonal"),
    [
        ("numpy", 1, False),
        ("numpy", 5, True),
        ("numpy", 2 * LEAF + 3, True),
        ("jax", 5, True),
        pytest.param("gpu", 2 * LEAF + 3, True, marks=pytest.mark.gpu),
    ],
    indirect=["lazy"],
)
def test_topk_breaks_ties_in_the_callers_order(lazy, shares, k, skip_diagonal):
    x = np.random.default_rng(0).integers(0, 18, (N, 2))
    distances = oracle.sqdist(x, x)
    if skip_diagonal:
        np.fill_diagonal(distances, np.inf)
    expected = np.argsort(distances, axis=1, stable=True)[:, :k]
    values, indices = lazy(gm.RBF(lengthscale=2.0), x).topk(k, skip_diagonal=skip_diagonal)
    np.testing.assert_array_equal(indices, expected)
    oracle.assert_entries(values, np.exp(-np.take_along_axis(distances, expected, axis=1) / 8))
    assert shares[0] < 0.7


def test_topk_of_a_kernel_with_two_statistics(lazy, shares):
    (kernel, exact), (x, y) = KERNELS["sum"], scattered()
    indices = lazy(kernel, x, y).topk(3)[1]
    np.testing.assert_array_equal(indices, np.argsort(-exact(x, y), axis=1)[:, :3])
    assert shares[0] < 0.5


@pytest.mark.parametrize(("n", "m"), [(1, 1), (3, 70), (2 * LEAF, LEAF)])
def test_sides_of_few_leaves(lazy, n, m):
    (x, y), v = scattered(n=n, m=m), normal(m)
    oracle.assert_product(lazy(gm.RBF(lengthscale=2.0), x, y) @ v, oracle.rbf(x, y, 2), v)


def test_points_are_sorted_again_for_another_kernel(lazy):
    (x, y), v = scattered(), normal((M, 2))
    points = gm.Points(y)
    for lengthscale in (1.0, 1.0, [0.1, 5.0]):
        result = lazy(gm.RBF(lengthscale=lengthscale), x, points) @ v
        oracle.assert_product(result, oracle.rbf(x, y, lengthscale), v)


@also_on_jax
def test_progress_is_shown(lazy, capsys):
    lazy(gm.RBF(lengthscale=1.0), *scattered(np.float32), progress=True) @ normal((M, 2), "f4")
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    "kernel", [Sunken(), gm.Linear(), gm.Periodic(period=2.0), gm.RBF(gamma=1.0) + gm.Linear()]
)
def test_kernels_that_boxes_cannot_bound_are_left_alone(kernel):
    assert not skips(kernel.lazy(wide(2)))


def wide(features, n=40_000):
    return np.random.default_rng(0).uniform(0, 300, (n, features)).astype(np.float32)


def test_the_plan_skips_only_where_it_pays():
    kernel = gm.RBF(lengthscale=1.0)
    assert skips(kernel.lazy(wide(2)))
    assert skips(kernel.lazy(wide(2), backend="jax"))
    assert not skips(gm.RBF(lengthscale=100.0).lazy(wide(2)))
    assert not skips(gm.RationalQuadratic(alpha=1.0).lazy(wide(2)))
    assert not skips(kernel.lazy(wide(16)))
    assert not skips(kernel.lazy(wide(2, 2000)))
    assert not skips(kernel.lazy(wide(2, 300), wide(2, 1_000_000)))
    assert not skips(kernel.lazy(wide(2), formulation="expansion"))
    assert not skips(kernel.lazy(wide(2), max_memory="1MB"))
    with overridden(skipping="never"):
        assert not skips(kernel.lazy(wide(2)))


def test_an_automatic_run_is_right_repeatable_and_within_its_memory(shares):
    x, v = wide(2, 24_000), normal(24_000, np.float32)
    matrix = gm.RBF(lengthscale=1.0).lazy(x, max_memory="10MB")
    first = matrix @ v
    tracemalloc.start()
    try:
        second = matrix @ v
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak - second.nbytes < 10e6
    assert shares[0] < 0.2
    np.testing.assert_array_equal(first, second)
    oracle.assert_product(first[::500], oracle.rbf(x[::500], x), v)


def test_an_operand_that_needs_every_tile_goes_to_the_plain_engine(shares):
    # The weights rise to the right exactly as fast as the kernel falls.
    x = np.linspace(0, 300, 20_000)[:, None]
    matrix, weights = gm.Laplacian(gamma=2.0).lazy(x), np.exp(2 * x[:, 0])
    assert skips(matrix)
    oracle.assert_product((matrix @ weights)[::500], oracle.laplacian(x[::500], x, 2.0), weights)
    assert not shares


def test_jax_arrays_stay_jax_arrays_and_tracers_are_left_alone(shares):
    (x, y), v = scattered(np.float32), normal((M, 2), np.float32)
    with overridden(skipping="always", tile=(LEAF, LEAF)):
        matrix = gm.RBF(lengthscale=1.0).lazy(jax.device_put(x, jax.devices("cpu")[1]), y)
    result = matrix @ v
    assert result.devices() == {jax.devices("cpu")[1]}
    oracle.assert_product(result, oracle.rbf(x, y), v)
    np.testing.assert_array_equal(jax.jit(lambda: matrix @ v)(), result)
    oracle.assert_product(jax.jit(lambda v: matrix @ v)(v), oracle.rbf(x, y), v)
    assert len(shares) == 2


def test_sharded_arrays_are_left_alone():
    mesh = jax.make_mesh((4,), ("rows",), devices=jax.devices("cpu"))
    x = jax.device_put(wide(2), jax.NamedSharding(mesh, jax.P("rows")))
    assert not skips(gm.RBF(lengthscale=1.0).lazy(x))


@pytest.mark.parametrize(
    "engine", ["fused-interpret", pytest.param("fused", marks=pytest.mark.gpu)]
)
def test_fused_kernels_visit_the_chosen_leaves(shares, engine):
    if (obstacle := software_obstacle()) is not None:
        pytest.skip(obstacle)
    x = np.random.default_rng(0).uniform(0, 100, (1400, 1)).astype(np.float32)
    logs = -oracle.sqdist(x, x) / 2
    np.fill_diagonal(logs, -np.inf)
    with overridden(skipping="always", **FORMS[engine]):
        matrix = gm.RBF(lengthscale=1.0).lazy(
            x, device="gpu" if engine == "fused" else "cpu", backend="jax"
        )
    assert matrix.plan.engine == "fused"
    oracle.assert_logsumexp(matrix.logsumexp(skip_diagonal=True), logs)
    if engine == "fused":  # the interpreter is slow
        oracle.assert_product(matrix.sum(1, skip_diagonal=True), np.exp(logs), np.ones(len(x)))
    assert max(shares) < 0.8


def test_nan_in_a_jax_array_affects_only_its_row():
    (x, y), v = scattered(np.float32), normal((M, 2), np.float32)
    x[5, 0] = np.nan
    with overridden(skipping="always", tile=(LEAF, LEAF)):
        result = np.asarray(gm.RBF(lengthscale=1.0).lazy(jax.numpy.asarray(x), y) @ v)
    assert np.isnan(result[5]).all()
    oracle.assert_product(np.delete(result, 5, axis=0), oracle.rbf(np.delete(x, 5, axis=0), y), v)


@settings(max_examples=40)
@given(count=st.integers(1, 300), size=st.integers(1, 40), seed=st.integers(0, 100))
def test_leaves_hold_every_point_once_and_do_not_overlap(count, size, seed):
    points = np.random.default_rng(seed).standard_normal((count, 3))
    order, ordered, (low, high) = sort_into_leaves(points, size, np.ones(3), points.dtype)
    np.testing.assert_array_equal(np.sort(order.reshape(-1)[:count]), np.arange(count))
    np.testing.assert_array_equal(ordered, points[order])
    assert ((low[:, None] <= ordered) & (ordered <= high[:, None])).all()
    overlap = ((low[:, None] <= high) & (low <= high[:, None])).all(axis=2)
    np.testing.assert_array_equal(overlap, np.eye(len(order), dtype=bool))
