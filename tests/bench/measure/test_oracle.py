import math

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from sklearn.gaussian_process.kernels import RBF, Matern
from sklearn.metrics.pairwise import laplacian_kernel, polynomial_kernel

from gramian._bench.cases import KERNELS
from gramian._bench.data import inputs_for
from gramian._bench.measure import oracle
from tests.bench.samples import problem

REFERENCE = {
    "rbf": RBF(2),
    "matern12": Matern(2, nu=0.5),
    "matern32": Matern(2, nu=1.5),
    "matern52": Matern(2, nu=2.5),
    "laplacian": lambda x, y: laplacian_kernel(x, y, gamma=1 / (2 * math.sqrt(3))),
    "poly3": lambda x, y: polynomial_kernel(x, y, degree=3, gamma=1 / 8),
}


def sampled(**fields):
    chosen = problem(lengthscale=2, dtype="float64", **fields)
    return inputs_for(chosen), oracle.sample(chosen, inputs_for(chosen))


@pytest.mark.parametrize("kernel", REFERENCE)
def test_entries_agree_with_scikit_learn(kernel):
    inputs, sample = sampled(kernel=kernel)
    assert sample.limit == 1e-13
    assert sample.error(REFERENCE[kernel](inputs.x, inputs.y)[sample.index]) < 1e-14


@pytest.mark.parametrize("r", [1, 4])
def test_a_product_that_drops_its_last_column_is_wrong(r):
    (x, y, _, v), sample = sampled(operation="product", r=r)
    matrix = REFERENCE["rbf"](x, y)
    assert sample.error((matrix @ v)[sample.index]) < 1e-14
    assert sample.error((matrix[:, :-1] @ v[:-1])[sample.index]) > sample.limit


@pytest.mark.parametrize("kernel", KERNELS)
def test_gradients_agree_with_finite_differences(kernel):
    (x, y, u, v), sample = sampled(kernel=kernel, operation="gradient", r=2)
    k, weights = REFERENCE[kernel], u @ v.T
    slopes = [((k(x + h, y) - k(x - h, y)) * weights).sum(axis=1) / 2e-6 for h in 1e-6 * np.eye(3)]
    assert sample.error(np.stack(slopes, axis=1)[sample.index]) < 1e-8


def test_the_closest_pair_is_sampled_even_far_from_the_origin():
    chosen = problem(n=3000, m=2000, data="offset", d=8)
    inputs = inputs_for(chosen)
    y = inputs.y.copy()
    y[1234] = inputs.x[567]
    sample = oracle.sample(chosen, inputs._replace(y=y))
    assert (sample.index[0][0], sample.index[1][0], sample.exact[0]) == (567, 1234, 1)


def test_nan_is_an_infinite_error():
    _, sample = sampled()
    values = sample.exact.copy()
    values[-1] = np.nan
    assert sample.error(values) == math.inf


def test_rows_that_underflow_may_be_zero():
    chosen = problem(operation="product", lengthscale=1e-3)
    sample = oracle.sample(chosen, inputs_for(chosen))
    assert sample.error(np.zeros(len(sample.exact), np.float32)) <= sample.limit
    assert sample.error(np.full(len(sample.exact), 1e-20, np.float32)) > sample.limit


@pytest.mark.parametrize("kernel", KERNELS)
def test_logsumexp_agrees_with_scikit_learn(kernel):
    (x, y, _, _), sample = sampled(kernel=kernel, operation="logsumexp")
    matrix = REFERENCE[kernel](x, y)[sample.index]
    assert sample.error(np.log(matrix.sum(axis=1))) < 1e-14
    assert sample.error(np.log(matrix[:, :-1].sum(axis=1))) > sample.limit


def test_logsumexp_is_finite_where_long_double_underflows():
    chosen = problem(operation="logsumexp", lengthscale=1e-4, dtype="float64")
    x, y, _, _ = inputs = inputs_for(chosen)
    sample = oracle.sample(chosen, inputs)
    expected = logsumexp(-chosen.gamma * cdist(x, y, "sqeuclidean"), axis=1)[sample.index]
    assert sample.error(expected) < 1e-14
    assert sample.error(np.full_like(expected, -np.inf)) == math.inf


def test_neighbours_need_the_right_distances_and_the_right_rows():
    (x, y, _, _), sample = sampled(operation="knn")
    distances = cdist(x, y)[sample.index]
    values, rows = np.sort(distances), np.argsort(distances)
    assert sample.error(values[:, :10], rows[:, :10]) < 1e-15
    for wrong in [
        (values[:, :10] ** 2, rows[:, :10]),
        (values[:, :10], rows[:, 1:11]),
        (values[:, 1:11], rows[:, 1:11]),
        (values[:, :10], rows[:, :10] - len(y)),
    ]:
        assert sample.error(*wrong) > sample.limit


def test_tied_neighbours_may_come_in_any_order_but_only_once():
    chosen = problem(operation="knn")
    inputs = inputs_for(chosen)
    sample = oracle.sample(chosen, inputs._replace(x=0 * inputs.x, y=0 * inputs.y))
    zeros = np.zeros(sample.exact.shape, int)
    assert sample.error(zeros, zeros + np.arange(20, 10, -1)) == 0
    assert sample.error(zeros, zeros) > sample.limit


@pytest.mark.parametrize("operation", ["product", "logsumexp", "gradient"])
def test_long_sums_of_equal_terms_need_no_long_double(operation, monkeypatch):
    monkeypatch.setattr(np, "longdouble", np.float64)
    chosen = problem(n=2, m=100_000, d=1, r=2, lengthscale=1, dtype="float64", operation=operation)
    x, y, u, v = inputs = inputs_for(chosen)
    sample = oracle.sample(chosen, inputs._make([0 * x, 0 * y + 1, 0 * u + 0.5, 0 * v + 1]))
    total = 100_000 * math.exp(-0.5)
    np.testing.assert_allclose(
        sample.exact, math.log(total) if operation == "logsumexp" else total, rtol=2e-15
    )
