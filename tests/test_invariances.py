"""Moving the data, tracing the call and changing the array library leave every answer alone.

Each changed call is held to the oracle's answer for the plain one. Points lie on a grid, so that
moving them is exact.
"""

import array_api_strict
import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import gramian as gm
from gramian import pairwise
from tests import oracle
from tests.engine_fixtures import optional, require_torch

WIDTHS, PERIODS = [30.0, 55.0], [73.25, 90.5]  # float32 holds them, so jit does not round them
KERNELS = {
    "rbf": (gm.RBF(lengthscale=WIDTHS), lambda x, y: oracle.rbf(x, y, WIDTHS)),
    "matern": (gm.Matern(nu=0.5, lengthscale=40), lambda x, y: oracle.matern(x, y, 0.5, 40)),
    "laplacian": (gm.Laplacian(gamma=0.02), lambda x, y: oracle.laplacian(x, y, 0.02)),
    "periodic": (gm.Periodic(period=[7.3, 0.9]), lambda x, y: oracle.periodic(x, y, [7.3, 0.9])),
    "composite": (
        gm.RationalQuadratic(alpha=2, lengthscale=WIDTHS) * gm.Periodic(period=PERIODS) / 2
        + gm.Matern(nu=2.5, lengthscale=40).on([1]) / 2,
        lambda x, y: (
            oracle.rational_quadratic(x, y, 2, WIDTHS) * oracle.periodic(x, y, PERIODS) / 2
            + oracle.matern(x[:, 1:], y[:, 1:], 2.5, 40) / 2
        ),
    ),
}
OFFSETS = {np.float32: 2**23, np.float64: 2**50, np.int32: 2**30, np.int64: 2**50}
V = np.random.default_rng(0).random(13, np.float32)


def sample(seed, dtype, moved):
    """X and Y as they are drawn, and as they are passed."""
    random = np.random.default_rng(seed)
    points = random.integers(0, 100, (24, 2))
    points[11] = points[0]
    offset = random.integers(-OFFSETS[dtype], OFFSETS[dtype], 2) * moved
    return np.split(points, [11]), np.split((points + offset).astype(dtype), [11])


def kernel_answers(kernel, x, y):
    matrix = kernel.lazy(x, y)
    return {
        "dense": kernel(x, y),
        "diagonal": matrix.diagonal(),
        "diag": kernel.diag(x),
        "entries": matrix[2:5, 1:],
        "sums": matrix.sum(0),
        "pairwise_kernels": pairwise.pairwise_kernels(x, y, kernel),
        "product": matrix @ V,
        "logsumexp": matrix.logsumexp(weights=V),
        "average": matrix.average(V),
        "topk": matrix.topk(2)[0],
    }


def exact_kernel_answers(matrix):
    return {
        "dense": matrix,
        "diagonal": np.diagonal(matrix),
        "diag": np.ones(len(matrix)),
        "entries": matrix[2:5, 1:],
        "sums": matrix.sum(0),
        "pairwise_kernels": matrix,
        "product": matrix @ V,
        "logsumexp": np.log(matrix @ V),
        "average": matrix @ V / matrix.sum(1),
        "topk": -np.sort(-matrix)[:, :2],
    }


def distance_answers(x, y):
    distances, indices = gm.knn(x, y, k=3)
    return {
        "sqdist": gm.sqdist(x, y),
        "knn": distances,
        "neighbours": indices,
        "euclidean_distances": pairwise.euclidean_distances(x, y),
        "rbf_kernel": pairwise.rbf_kernel(x, y, gamma=1e-3),
        "laplacian_kernel": pairwise.laplacian_kernel(x, y, gamma=0.02),
    }


def exact_distance_answers(x, y):
    squares = oracle.sqdist(x, y)
    return {
        "sqdist": squares,
        "knn": np.sqrt(np.sort(squares)[:, :3]),
        "neighbours": np.argsort(squares, kind="stable")[:, :3],
        "euclidean_distances": np.sqrt(squares),
        "rbf_kernel": np.exp(-1e-3 * squares),
        "laplacian_kernel": oracle.laplacian(x, y, 0.02),
    }


def assert_answers(answers, exact):
    assert answers.keys() == exact.keys()
    for name, answer in answers.items():
        answer = np.from_dlpack(answer, device="cpu")
        bound = 10 * oracle.TOLERANCE.get(answer.dtype, 0)
        np.testing.assert_allclose(answer, exact[name].astype(float), bound, bound, err_msg=name)


HOLDERS = {
    "numpy": np.asarray,
    "points": gm.Points,
    "pandas": pd.DataFrame,
    "polars": lambda points: optional("polars").DataFrame(points, orient="row"),
    "sparse": scipy.sparse.csr_array,
    "array_api_strict": array_api_strict.asarray,
    "torch": lambda points: require_torch().asarray(points),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize("holder", HOLDERS)
def test_moving_the_data_in_any_library(holder, dtype):
    for seed, (kernel, exact) in enumerate(KERNELS.values()):
        plain, passed = sample(seed, dtype, moved=True)
        x, y = map(HOLDERS[holder], passed)
        assert_answers(kernel_answers(kernel, x, y), exact_kernel_answers(exact(*plain)))
        assert_answers(distance_answers(x, y), exact_distance_answers(*plain))


@pytest.mark.parametrize(("dtype", "name"), [(np.float32, "rbf"), (np.int32, "composite")])
def test_tracing_the_call(dtype, name):
    kernel, exact = KERNELS[name]
    of_kernel, of_distances = jax.jit(kernel_answers), jax.jit(distance_answers)
    for seed in range(6):
        plain, passed = sample(seed, dtype, moved=seed % 2)
        assert_answers(of_kernel(kernel, *passed), exact_kernel_answers(exact(*plain)))
        assert_answers(of_distances(*passed), exact_distance_answers(*plain))


# Moving the data changes these, so the oracle sees it as it is passed.
OF_PRODUCTS = {
    pairwise.linear_kernel: lambda dots, norms: dots,
    pairwise.polynomial_kernel: lambda dots, norms: (dots / 2 + 1) ** 3,
    pairwise.sigmoid_kernel: lambda dots, norms: np.tanh(dots / 2 + 1),
    pairwise.cosine_similarity: lambda dots, norms: dots / norms,
}


def anchored_answers(x, y):
    functions = [*OF_PRODUCTS, pairwise.additive_chi2_kernel, pairwise.chi2_kernel]
    return {function.__name__: function(x, y) for function in functions}


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize("holder", sorted(HOLDERS.keys() - {"sparse"} | {"traced"}))
def test_kernels_with_an_origin_in_any_library(holder, dtype):
    x, y = np.split(np.random.default_rng(0).integers(1, 4, (24, 2)).astype(float), [11])
    norms = np.outer(np.hypot(*x.T), np.hypot(*y.T))
    exact = {function.__name__: of(x @ y.T, norms) for function, of in OF_PRODUCTS.items()}
    chi2 = ((x[:, None] - y) ** 2 / (x[:, None] + y)).sum(2)
    exact |= {"additive_chi2_kernel": -chi2, "chi2_kernel": np.exp(-chi2)}
    call = jax.jit(anchored_answers) if holder == "traced" else anchored_answers
    assert_answers(call(*(HOLDERS.get(holder, np.asarray)(dtype(s)) for s in (x, y))), exact)


def test_moving_the_data_leaves_the_gradient_in_the_parameters():
    plain, passed = sample(0, np.int32, moved=True)
    found = jax.grad(lambda k: k.lazy(*passed).sum())(gm.Periodic(period=PERIODS))
    by_periods = [
        oracle.slope(lambda periods: oracle.periodic(*plain, periods).sum(), PERIODS, way)
        for way in np.eye(2)
    ]
    by_lengthscale = oracle.slope(lambda width: oracle.periodic(*plain, PERIODS, width).sum(), 1)
    np.testing.assert_allclose(found.period, by_periods, rtol=1e-3, atol=1e-5)
    np.testing.assert_allclose(found.lengthscale, by_lengthscale, rtol=1e-3)
