"""Values, against the oracle. Sizes divide no block, so that every edge is masked."""

import jax
import numpy as np
import pytest

import gramian as gm
from gramian._core.reductions import LogSumExp
from gramian._engines.jax import fused
from gramian._engines.jax.fused import blocking
from gramian._kernels.distance import SquaredEuclidean
from tests import datasets, oracle
from tests.engines.jax.fused import jobs

pytestmark = jobs.needs_mosaic

RBF = gm.RBF(lengthscale=1.3)
ROUGH = gm.Matern(nu=0.5, lengthscale=1.3)
# Tests with the same kind of kernel and the same shapes share a program through these.
dense = jax.jit(jobs.traceable())
expanded = jax.jit(jobs.traceable(formulation="expansion"))


def points(kind, n, m, d):
    return datasets.points(kind, n, m, d, np.float32)


class Wave(gm.Radial):
    power: float

    def profile(self, r2, xp):
        return (1 + r2) ** -self.power * xp.cos(xp.sqrt(r2))


@pytest.mark.parametrize("d", [3, 9])
def test_dense_entries_keep_the_promise_on_hard_data(d):
    for kind in datasets.KINDS:
        x, y = points(kind, 50, 70, d)
        exact = oracle.matern(x, y, 0.5, 1.3) + oracle.rational_quadratic(x, y, 1e5, 0.4)
        kernel = ROUGH + gm.RationalQuadratic(alpha=1e5, lengthscale=0.4)
        oracle.assert_entries(dense(kernel, x, y), exact, peak=2)


@pytest.mark.parametrize("d", [2, 17])
def test_products_keep_the_promise_on_hard_data(d):
    run, v = jax.jit(jobs.traceable()), jobs.normal(256 if d == 2 else 128, 2)
    for kind in datasets.KINDS:
        x, y = points(kind, 50, len(v), d)
        oracle.assert_product(run(RBF, x, y, v), oracle.rbf(x, y, 1.3), v)


def test_squared_distances_are_relatively_accurate_at_any_size():
    for kind, size in (("duplicates", 1), ("clusters", 1), ("normal", 1e-15), ("normal", 1e18)):
        x, y = (side * np.float32(size) for side in points(kind, 64, 64, 9))
        exact = oracle.sqdist(x, y)
        oracle.assert_within(dense(SquaredEuclidean(), x, y), exact, 1e-4 * exact)


def test_only_tiles_with_close_pairs_leave_the_tensor_cores():
    x, y = points("normal", 64, 128, 32)
    y[100] = x[5] + np.float32(1e-4)
    auto, bare = (np.asarray(run(ROUGH, x, y)) for run in (dense, expanded))
    exact = oracle.matern(x, y, 0.5, 1.3)
    oracle.assert_entries(auto, exact)
    np.testing.assert_array_equal(auto[:, :64], bare[:, :64])
    assert abs(bare[5, 100] - exact[5, 100]) > 1e-5


def product_in_feature_order(left, right, dtype):
    columns, rows = np.asarray(left, dtype).T, np.asarray(right, dtype)
    return sum(np.outer(column, row) for column, row in zip(columns, rows, strict=True))


@pytest.mark.fused_variant
@pytest.mark.parametrize("d", [3, 24])
def test_the_symmetric_matrix_is_exactly_so(d, monkeypatch):
    if jobs.FUSION == "interpreted":
        # The interpreter models tensor cores with BLAS, whose order of summation on some CPUs
        # depends on where an entry lies.
        monkeypatch.setattr(np, "matmul", product_in_feature_order)
    x = points("normal", 150, 1, d)[0]
    x[140] = x[3]
    matrix = jobs.result(2.0 * gm.Matern(nu=2.5, lengthscale=0.7), x)
    oracle.assert_entries(matrix, 2 * oracle.matern(x, x, 2.5, 0.7), peak=2)
    np.testing.assert_array_equal(matrix, matrix.T)
    np.testing.assert_array_equal(matrix.diagonal(), 2)


def test_a_block_of_the_symmetric_matrix_has_an_exact_diagonal():
    x = points("normal", 128, 1, 8)[0]
    block = jobs.result(gm.RBF(lengthscale=0.8), x[50:100], x, diagonal=50)
    np.testing.assert_array_equal(block.diagonal(50), 1)


@pytest.mark.fused_variant
@pytest.mark.parametrize("d", [3, 19])
def test_several_statistics_embeddings_and_scales_per_feature(d):
    x, y = (np.abs(side) for side in points("normal", 30, 130, d))
    scales = np.linspace(0.5, 2, d)
    kernel = (
        gm.RBF(lengthscale=scales) * gm.Cosine() + gm.Laplacian(gamma=scales) + gm.Chi2(gamma=0.5)
    )
    exact = oracle.rbf(x, y, scales) * oracle.cosine(x, y) + oracle.laplacian(x, y, scales)
    exact += np.exp(-0.5 * oracle.chi2_statistic(x, y))
    oracle.assert_entries(jobs.result(kernel, x, y), exact, peak=3)


def test_periodic_and_user_kernels():
    x, y = points("offset", 30, 70, 1)
    r2 = oracle.sqdist(x, y, 0.8)
    exact = oracle.periodic(x, y, 0.75) * (1 + r2) ** -0.7 * np.cos(np.sqrt(r2))
    kernel = gm.Periodic(period=0.75) * Wave(power=0.7, lengthscale=0.8)
    oracle.assert_entries(jobs.result(kernel, x, y), exact)


def test_dot_products_of_rows_of_any_size():
    x, y = points("normal", 128, 64, 40)
    x[:5] *= np.float32([1e-20, 1e-8, 1e8, 1e12, 0])[:, None]
    x[100] *= np.float32(1e37)
    y *= np.float32(1e-6)
    bound = 1e-5 * np.outer(oracle.norms(x), oracle.norms(y))
    oracle.assert_within(jobs.result(gm.Linear(), x, y), oracle.dot(x, y), bound)


@pytest.mark.parametrize("d", [2, 8])
def test_extreme_scales_and_distances_past_the_ceiling(d):
    x, y = points("duplicates", 20, 70, d)
    for size, lengthscale in ((1e-25, 1e-25), (1e25, 1e25), (1e30, 1e-12), (1e37, 1.0)):
        a, b = x * np.float32(size), y * np.float32(size)
        result = dense(gm.Matern(nu=2.5, lengthscale=lengthscale), a, b)
        oracle.assert_entries(result, oracle.matern(a, b, 2.5, lengthscale))


@pytest.mark.filterwarnings("ignore:invalid value encountered in matmul")  # in the interpreter
@pytest.mark.parametrize("d", [2, 8])
def test_rows_that_are_not_finite_spoil_only_their_own_results(d):
    x, y = points("normal", 20, 70, d)
    exact = oracle.matern(x, y, 2.5, 1.3)
    x[0, 0], x[1, 1], y[0, 1], y[1, 0] = np.nan, np.inf, np.nan, -np.inf
    matrix = np.asarray(dense(gm.Matern(nu=2.5, lengthscale=1.3), x, y))
    oracle.assert_entries(matrix[2:, 2:], exact[2:, 2:])
    assert np.isnan(matrix[0]).all()
    assert np.isnan(matrix[:, 0]).all()


@pytest.mark.fused_variant
@jobs.needs_register_operands
@pytest.mark.parametrize(("d", "r"), [(3, 5), (12, 90)])
def test_wide_products_keep_tiny_entries_and_vectors_of_any_size(d, r):
    x, y = points("normal", 40, 140, d)
    x[:10] += np.float32(12 / np.sqrt(d))  # whole rows under 1e-12
    y[7] -= np.float32(12 / np.sqrt(d))
    v = jobs.normal(140, r)
    v[:, :2] *= np.float32([1e30, 1e-12])
    v[:, 2] = np.arange(140) == 7  # picks entries far below their row's largest
    v[:, 3] = 10.0 ** np.linspace(-12, 12, 140)
    oracle.assert_product(jobs.result(RBF, x, y, v), oracle.rbf(x, y, 1.3), v)


@pytest.mark.parametrize(("d", "m"), [(1, 1100), (8, 330)])
def test_columns_split_over_the_grid_merge(monkeypatch, d, m):
    monkeypatch.setattr(blocking, "_FEWEST_STAGES", 2)
    (x, y), v = points("normal", 3, m, d), jobs.normal(m, 1)
    y[: m // 2] += np.float32(5 / np.sqrt(d))  # so that the parts have different peaks
    assert "split over 3" in fused.plan(jobs.job(RBF, x, y, operand=v), jobs.DEVICE).notes[-1]
    if d == 1:  # how the parts merge depends on the reduction, and not on the features
        oracle.assert_logsumexp(jobs.logsumexp(RBF, x, y), -oracle.sqdist(x, y, 1.3) / 2)
    else:
        oracle.assert_product(jobs.result(RBF, x, y, v), oracle.rbf(x, y, 1.3), v)


@pytest.mark.fused_variant
def test_long_sums_do_not_stall(monkeypatch):
    monkeypatch.setattr(blocking, "_ENOUGH_BLOCKS", 1)
    zeros, v = np.zeros((2560, 1), np.float32), np.full((2560, 1), 2.0**-9, np.float32)
    v[:256], v[0] = 0, 2.0**24  # each later stage adds 0.5, a quarter of the total's last place
    assert jobs.result(RBF, zeros[:1], zeros, v) == 2**24 + 4


@jobs.needs_register_operands
def test_long_sums_of_wide_products_do_not_stall(monkeypatch):
    monkeypatch.setattr(blocking, "_ENOUGH_BLOCKS", 1)
    monkeypatch.setattr("gramian._engines.jax.fused.fragments._STEPS_UNSETTLED", 2)
    zeros, v = np.zeros((640, 1), np.float32), np.full((640, 5), 2.0**-7, np.float32)
    v[:128], v[0] = 0, 2.0**24  # as above
    np.testing.assert_array_equal(jobs.result(RBF, zeros[:1], zeros, v), 2**24 + 4)


@pytest.mark.parametrize("run", [dense, expanded], ids=["auto", "expansion"])
def test_an_outlier_costs_the_points_of_its_block_no_digits(run):
    x, y = points("normal", 64, 128, 32)
    y[3] *= np.float32(1e11)
    oracle.assert_entries(run(ROUGH, x, y), oracle.matern(x, y, 0.5, 1.3))


@pytest.mark.fused_variant
@pytest.mark.parametrize(("d", "diagonal"), [(2, 200), (7, -3)])
def test_the_skipped_diagonal_does_not_count(d, diagonal):
    x, y = points("normal", 110, 300, d)
    y[max(0, diagonal) :][:100] = x[max(0, -diagonal) :][:100]
    logs = np.where(np.eye(110, 300, diagonal), -np.inf, -oracle.sqdist(x, y, 0.1) / 2)
    kernel, ones = gm.RBF(lengthscale=0.1), np.ones((300, 1), np.float32)
    oracle.assert_product(jobs.result(kernel, x, y, ones, skipped=diagonal), np.exp(logs), ones)


@pytest.mark.fused_variant
@pytest.mark.parametrize("d", [3, 10])
def test_logsumexp_stays_finite_where_the_kernel_underflows(d):
    run, (x, y) = jax.jit(jobs.traceable(LogSumExp(), skipped=0)), points("outliers", 40, 150, d)
    x[3] += np.float32(1e13)
    weights = np.abs(jobs.normal(150)) * (np.arange(150) > 70)
    kernel = RBF + 3.0 * gm.RBF(lengthscale=0.2)
    logs = np.logaddexp(-oracle.sqdist(x, y, 1.3) / 2, np.log(3) - oracle.sqdist(x, y, 0.2) / 2)
    np.fill_diagonal(logs, -np.inf)
    oracle.assert_logsumexp(run(kernel, x, y, weights), logs, weights)
    np.testing.assert_array_equal(run(kernel, x, y, 0 * weights), -np.inf)


@pytest.mark.fused_variant
def test_blocks_visit_only_the_listed_leaves():
    (x, y), v = points("normal", 600, 700, 2), jobs.normal(700, 1)
    visits = fused.Visits(np.int32([[2, 0, 1], [1, 1, 1], [1, 0, 2]]), np.int32([3, 0, 1]), 256)
    visited = np.kron([[1, 1, 1], [0, 0, 0], [0, 1, 0]], np.ones((256, 256)))[:600, :700]
    result = jobs.result(RBF, x, y, v, visits=visits)
    oracle.assert_product(result, oracle.rbf(x, y, 1.3) * visited, v)


@pytest.mark.parametrize("d", [1, 8])
def test_vmap_over_points_and_parameters(d):
    (x, y), v, scales = points("normal", 15, 64, d), jobs.normal(64, 1), np.float32([0.5, 1, 2])
    batches = x.reshape(3, 5, d)
    run = jax.vmap(lambda scale, x: jobs.traceable()(gm.RBF(lengthscale=scale), x, y, v))
    for result, scale, x in zip(jax.jit(run)(scales, batches), scales, batches, strict=True):
        oracle.assert_product(result, oracle.rbf(x, y, scale), v)
