"""The tolerance holds, against the exact engine."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gramian as gm
from gramian._core.reductions import Product
from gramian._engines.drivers.approximating import far_field
from gramian._engines.drivers.approximating.method import Accuracy
from gramian._engines.drivers.approximating.summation import Summation, kernel_of
from tests.engines.drivers.approximating.cases import (
    CLOUDS,
    Ring,
    Ripple,
    forced,
    rough_kernels,
    smooth_kernels,
)

SIZES = {1: 3000, 2: 6000, 3: 16_000}  # from where a tree translates
METHODS = ["grid", "tree"]


def assert_product(kernel, x, y, v, result, tolerance, random):
    """On some rows, whose largest is at most the largest of all."""
    rows = np.append(random.choice(len(x), 150), np.abs(result).argmax(axis=0))
    entries = kernel(x[rows], y)
    largest = (np.abs(entries) @ np.abs(v)).max(axis=0)
    assert (np.abs(result[rows] - entries @ v) <= tolerance * largest).all()


def check_products(method, d, name, cloud, apart, tolerance, seed):
    random = np.random.default_rng(seed)
    kernel = (smooth_kernels(d) | rough_kernels(d))[name]
    y = CLOUDS[cloud](random, (SIZES[d], d))
    x = y if apart is None else CLOUDS[cloud](random, (SIZES[d] - 7, d)) + apart
    v = np.column_stack([random.standard_normal(len(y)), random.lognormal(0, 8, len(y))])
    matrix = forced(method, kernel, x, None if apart is None else y, tolerance)
    assert_product(kernel, x, y, v, matrix @ v, tolerance, random)
    return matrix.plan.engine


@settings(max_examples=30)
@given(
    d=st.integers(1, 2),
    name=st.sampled_from([*smooth_kernels(1), *rough_kernels(1)]),
    cloud=st.sampled_from(list(CLOUDS)),
    apart=st.sampled_from([None, 0.0, 9.0]),
    tolerance=st.sampled_from([1e-2, 1e-6, 1e-9]),
    seed=st.integers(0, 99),
)
def test_products_by_a_tree(d, name, cloud, apart, tolerance, seed):
    assert check_products("tree", d, name, cloud, apart, tolerance, seed) == "tree"


@settings(max_examples=25)
@given(
    d=st.integers(1, 3),
    name=st.sampled_from(list(smooth_kernels(1))),
    cloud=st.sampled_from(list(CLOUDS)[:-1]),
    apart=st.sampled_from([None, 0.0]),
    tolerance=st.sampled_from([1e-2, 1e-6]),
    seed=st.integers(0, 99),
)
def test_products_on_a_grid(d, name, cloud, apart, tolerance, seed):
    assert check_products("grid", d, name, cloud, apart, tolerance, seed) == "grid"


@pytest.mark.parametrize(
    ("method", "d", "name", "share"),
    [
        *(("grid", d, "rbf", 1e-7) for d in (1, 2, 3)),
        ("grid", 2, "long tail", 1e-8),
        ("tree", 1, "ring", 1e-7),
        ("tree", 2, "matern", 1e-7),
        ("tree", 2, "matern per feature", 1e-5),
        ("tree", 3, "matern", 1e-4),
    ],
)
def test_every_entry_keeps_its_share_and_is_approximated(method, d, name, share):
    """A column at a time, so that no error averages out. Many points lie on the edges of boxes."""
    random, kernel = np.random.default_rng(d), (smooth_kernels(d) | rough_kernels(d))[name]
    x = np.round(4 * random.random((SIZES[d], d)) * 32) / 32
    x[::2] = 4 * random.random(x[::2].shape)
    with forced(method, kernel, x).job(Product(), operand=x) as job:
        found = Summation(job, kernel_of(job)).method(Accuracy(share, 0.05), 1)
    columns = np.arange(len(x))[:8, None] == np.arange(len(x))
    exact = kernel(x[:8], x)
    errors = np.abs(found.multiply(columns.astype(float), lambda _: None) - exact)
    assert 1e-4 < (errors / (share * np.maximum(exact, 0.05))).max() <= 1


def test_a_tree_whose_levels_are_passed_in_several_runs(monkeypatch):
    monkeypatch.setattr(far_field, "_RUN_NUMBERS", 1)
    monkeypatch.setattr(far_field, "_FEWEST_BOXES_A_RUN", 3)
    assert check_products("tree", 2, "matern", "normal", 0.0, 1e-6, 0) == "tree"


@pytest.mark.parametrize("method", METHODS)
def test_a_ring_is_found_however_far_the_data_reach(method):
    class Hollow(gm.Radial):
        def profile(self, r2, xp):
            return r2 * xp.exp(-r2)

    random, kernel = np.random.default_rng(0), Hollow(lengthscale=1.0)
    x, v = np.append(random.standard_normal(3000), 1e9)[:, None], np.ones((3001, 1))
    assert_product(kernel, x, x, v, forced(method, kernel, x) @ v, 1e-6, random)


def test_logs_refuse_a_kernel_that_is_negative_only_beside_an_axis():
    kernel = gm.RBF(lengthscale=1.0).on([0]) + 0.1 * Ripple(lengthscale=1.0).on([1])
    x = np.random.default_rng(0).random((3000, 2)) * [3, 20]
    with pytest.raises(ValueError, match="needs a positive kernel"):
        forced("tree", kernel, x).logsumexp()


def test_a_narrow_feature_is_never_put_on_a_coarse_grid():
    x = np.random.default_rng(0).random((3000, 1)) * 4
    kernel, v = Ring(lengthscale=1.0), np.eye(3000, 1)
    np.testing.assert_allclose(forced("grid", kernel, x) @ v, kernel(x, x[:1]), atol=2e-6, rtol=0)


@pytest.mark.parametrize("method", METHODS)
def test_vectors_that_live_far_from_the_rows_or_at_any_scale(method):
    random, kernel = np.random.default_rng(0), gm.RBF(lengthscale=0.5)
    x, y = random.random((3000, 1)) * 4, random.random((4000, 1)) * 10
    v = np.column_stack([y[:, 0] > 6, np.full(4000, 1e300), 1e-290 * y[:, 0], np.zeros(4000)])
    assert_product(kernel, x, y, v, forced(method, kernel, x, y) @ v, 1e-6, random)
    u = random.standard_normal((2, 3000))
    assert_product(kernel, y, x, u.T, (u @ forced(method, kernel, x, y)).T, 1e-6, random)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("skip", [False, True])
def test_logs_and_averages_are_right_in_the_tails_too(method, skip):
    random, kernel = np.random.default_rng(1), gm.RBF(lengthscale=0.3)
    x = random.standard_normal((6000, 2))
    x[:3] = [[9, 9], [9, 11], [-14, 0]]
    logs, v = 700 + 4 * random.standard_normal(6000), random.standard_normal((6000, 2))
    logs[::5] = -np.inf
    matrix, exact = forced(method, kernel, x, tolerance=1e-5), kernel.lazy(x)
    for reduce, bound in (
        (lambda k: k.logsumexp(skip_diagonal=skip), 1e-5),
        (lambda k: k.logsumexp(log_weights=logs, skip_diagonal=skip), 1e-5),
        (lambda k: k.average(v, weights=np.exp(logs - 900), skip_diagonal=skip), 1e-5 * v.max()),
    ):
        assert 1e-12 < np.abs(reduce(matrix) - reduce(exact)).max() <= bound


@pytest.mark.parametrize("method", METHODS)
def test_a_skipped_diagonal_that_outweighs_the_rest_leaves_no_trace(method):
    x = np.append(np.random.default_rng(2).random(3000), 6)[:, None]
    kernel, v = gm.RBF(lengthscale=0.5), np.append(np.ones(3000), 1e9)[:, None]
    results = []
    for matrix in forced(method, kernel, x), kernel.lazy(x):
        with matrix.job(Product(), True, v) as job:
            results.append(gm._engines.route.run(job))
    assert np.abs(results[0] - results[1]).max() <= 1e-6 * results[1].max()


@pytest.mark.parametrize(
    ("method", "name", "filled"),
    [
        ("grid", "rbf", np.s_[:1]),
        ("tree", "matern", np.s_[:1]),
        ("tree", "matern", np.s_[::3, 1]),
        ("tree", "long tail", np.s_[1000:]),
    ],
)
def test_fill_values_leave_few_entries_to_compute(method, name, filled):
    random, kernel = np.random.default_rng(0), (smooth_kernels(2) | rough_kernels(2))[name]
    x, v = 3 * random.standard_normal((30_000, 2)), random.standard_normal((30_000, 1))
    x[filled], x[-1] = 1e20, -3e38
    matrix = forced(method, kernel, x, tolerance=1e-3)
    assert_product(kernel, x, x, v, matrix @ v, 1e-3, random)
    assert "summed apart" in str(matrix.plan)
    with matrix.job(Product(), operand=v) as job:
        summation = Summation(job, kernel_of(job))
    every_entry = len(x) ** 2 * summation.kernel.direct.nanoseconds
    assert summation.method(Accuracy(5e-4, 1e-3), 1).nanoseconds < every_entry / 3
