"""`gramian.pairwise` against scikit-learn itself."""

import inspect
import re

import numpy as np
import pytest
import scipy.sparse
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics import pairwise as theirs

import gramian as gm
from gramian import pairwise as ours
from tests.engine_fixtures import require_torch

X, Y = np.split(np.random.default_rng(0).integers(0, 4, (21, 5)), [12])
NORMS = (X * X).sum(1).astype(float), (Y * Y).sum(1).astype(float)


def assert_agrees(name, *args, **kwargs):
    """The same result, or an exception that the same handler catches."""
    try:
        expected = getattr(theirs, name)(*args, **kwargs)
    except (ValueError, TypeError) as refusal:
        with pytest.raises(ValueError if isinstance(refusal, ValueError) else TypeError):
            getattr(ours, name)(*args, **kwargs)
        return
    result = getattr(ours, name)(*args, **kwargs)
    assert (type(result), result.dtype) == (type(expected), expected.dtype)
    if scipy.sparse.issparse(result):
        result, expected = result.toarray(), expected.toarray()
    tolerance = 200 * np.finfo(expected.dtype).eps
    np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", ours.__all__)
def test_signatures(name):
    def described(function):
        parameters = inspect.signature(function).parameters.values()
        added = ("formulation", "backend", "device", "options")
        return [(p.name, p.kind, p.default) for p in parameters if p.name not in added]

    assert described(getattr(ours, name)) == described(getattr(theirs, name))


@pytest.mark.parametrize("name", ours.__all__)
def test_results_and_refusals(name):
    narrow = X.astype("f4")
    for sides in [
        (X,),
        (X.tolist(), Y),
        (narrow, Y.astype("f4")),
        (narrow, Y),
        (X.astype("f2"),),
        (scipy.sparse.csr_matrix(narrow), scipy.sparse.csc_array(narrow)),
        (X - 1,),
        (X[0], Y),
        (X[:0], Y),
        (X, Y[:, :2]),
        (X * np.nan,),
        (X * 1j,),
    ]:
        assert_agrees(name, *sides)


@pytest.mark.parametrize("gamma", [0, 0.3, np.float32(2), -1, "scale"])
@pytest.mark.parametrize("name", ["rbf", "laplacian", "polynomial", "sigmoid", "chi2"])
def test_gamma(name, gamma):
    assert_agrees(f"{name}_kernel", X, Y, gamma=gamma)


@pytest.mark.parametrize("degree", [1, 2.0, 2.5, 0.5])
def test_degree(degree):
    assert_agrees("polynomial_kernel", X, Y, degree=degree, coef0=0.5)


@pytest.mark.parametrize("container", [scipy.sparse.csr_matrix, scipy.sparse.csr_array, np.array])
@pytest.mark.parametrize("name", ["linear_kernel", "cosine_similarity"])
def test_sparse_output(name, container):
    x, y = container(X), container(Y)
    if (name, container) != ("cosine_similarity", scipy.sparse.csr_array):
        assert_agrees(name, x, y, dense_output=False)
        return
    # Here scikit-learn's own container depends on its version; ours is that of the newest.
    result = ours.cosine_similarity(x, y, dense_output=False)
    assert type(result) is scipy.sparse.csr_matrix
    np.testing.assert_allclose(result.toarray(), theirs.cosine_similarity(x, y))


@pytest.mark.parametrize(
    "options",
    [
        {"squared": True},
        {"X_norm_squared": NORMS[0], "Y_norm_squared": NORMS[1][None]},
        {"X_norm_squared": NORMS[0] + 3},
        {"Y_norm_squared": np.zeros(9), "squared": True},
        {"Y_norm_squared": np.zeros(9, "f4")},
        {"X_norm_squared": NORMS[1]},
    ],
)
def test_supplied_norms(options):
    assert_agrees("euclidean_distances", X, Y, **options)


def spoiled(array, value):
    return np.where(array == 3, value, array)


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        (
            "euclidean_distances",
            {"X_norm_squared": NORMS[1]},
            "Incompatible dimensions for X .*?[.]",
        ),
        (
            "euclidean_distances",
            {"Y_norm_squared": NORMS[0]},
            "Incompatible dimensions for Y .*?[.]",
        ),
        ("euclidean_distances", {"Y_norm_squared": NORMS[1] * np.nan}, "Input contains NaN"),
        ("euclidean_distances", {"Y": Y[:, :2]}, "Incompatible dimension for .* == 2"),
        ("euclidean_distances", {"Y": spoiled(Y, np.nan)}, "Input contains NaN"),
        ("euclidean_distances", {"squared": 2}, "The 'squared' parameter of .*? must be"),
        ("rbf_kernel", {"X": spoiled(X, np.inf)}, r"Input contains infinity .*?\)"),
        ("rbf_kernel", {"X": X[0]}, "Expected 2D array, got 1D array instead"),
        ("rbf_kernel", {"X": X[0]}, "Reshape your data"),
        ("rbf_kernel", {"X": X[None]}, "Found array with dim 3"),
        ("rbf_kernel", {"X": X[:0]}, "Found array with 0 sample.* is required"),
        ("rbf_kernel", {"X": X[:, :0]}, "Found array with 0 feature.* is required"),
        ("rbf_kernel", {"gamma": -1}, "The 'gamma' parameter of rbf_kernel must be"),
        ("polynomial_kernel", {"degree": 0}, "Got 0 instead"),
        ("linear_kernel", {"X": scipy.sparse.csr_array(spoiled(X, np.nan))}, "Input contains NaN"),
        ("chi2_kernel", {"Y": -Y}, "Y contains negative values"),
        ("additive_chi2_kernel", {"X": -X}, "X contains negative values"),
        ("pairwise_kernels", {"metric": "precomputed"}, "Precomputed metric .* indexed[.]$"),
        ("pairwise_kernels", {"metric": "unknown"}, "The 'metric' parameter of .*? must be"),
    ],
)
def test_refusals_use_the_words_that_callers_match_on(name, arguments, words):
    found = []
    for module in (theirs, ours):
        with pytest.raises(ValueError, match=words) as refusal:
            getattr(module, name)(**{"X": X, "Y": Y, **arguments})
        found.append(re.search(words, str(refusal.value))[0])
    assert found[0] == found[1]


def test_true_norms_cost_no_digits():
    x = np.array([[1.7e9], [1.7e9 + 1]])
    assert ours.euclidean_distances(x, X_norm_squared=x * x)[0, 1] == 1


@pytest.mark.parametrize(
    "options",
    [
        {"metric": "poly", "degree": 2, "n_jobs": 1},
        {"metric": "cosine", "gamma": 2, "filter_params": True},
        {"metric": "cosine", "gamma": 2},
        {"metric": "unknown"},
        {"metric": "precomputed"},
        {"metric": Matern()},
        {"metric": lambda a, b, shift: np.minimum(a, b).sum() + shift, "shift": 1},
    ],
)
def test_metrics(options):
    assert_agrees("pairwise_kernels", X, Y, **options)
    assert_agrees("pairwise_kernels", X[:5], **options)


def test_a_gramian_kernel_as_the_metric():
    result = ours.pairwise_kernels(X, Y, metric=gm.RBF(gamma=0.2), formulation="cdist")
    np.testing.assert_allclose(result, theirs.rbf_kernel(X, Y, gamma=0.2))


@pytest.mark.parametrize("name", ours.__all__)
def test_points_stand_for_their_array(name):
    result = getattr(ours, name)(X, gm.Points(Y))
    np.testing.assert_allclose(result, getattr(theirs, name)(X, Y), atol=1e-12)


def test_coincident_points_do_not_spoil_the_gradient_of_distances():
    x = require_torch().tensor([[0.0, 0.0], [3.0, 4.0]], requires_grad=True)
    ours.euclidean_distances(x).sum().backward()
    np.testing.assert_allclose(x.grad.numpy(), [[-1.2, -1.6], [1.2, 1.6]], rtol=1e-6)
