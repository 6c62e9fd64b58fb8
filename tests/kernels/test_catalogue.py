"""Every built-in kernel against the oracle, and against scikit-learn's conventions."""

import re

import numpy as np
import pytest
from sklearn.gaussian_process import kernels as processes
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

import gramian as gm
from gramian.testing import check_kernel
from tests import oracle
from tests.engine_fixtures import Engine

pytestmark = pytest.mark.one_xla_form

X, Y = np.split(np.random.default_rng(0).random((30, 3)), [17])
X[0] = 0
WIDTHS = [0.5, 1, 2]
CATALOGUE = [
    (gm.RBF(gamma=0.125), oracle.rbf(X, Y, 2)),
    (gm.RBF(gamma=[2, 0.5, 0.125]), oracle.rbf(X, Y, WIDTHS)),
    *[
        (gm.Matern(nu=nu, lengthscale=2), oracle.matern(X, Y, nu, 2))
        for nu in (0.5, 0.8, 1.5, 2.5, np.inf)
    ],
    (gm.RationalQuadratic(alpha=3, lengthscale=WIDTHS), oracle.rational_quadratic(X, Y, 3, WIDTHS)),
    (gm.Periodic(period=0.7, lengthscale=2), oracle.periodic(X, Y, 0.7, 2)),
    (gm.Periodic(period=WIDTHS, lengthscale=WIDTHS), oracle.periodic(X, Y, WIDTHS, WIDTHS)),
    (gm.Laplacian(gamma=0.3), oracle.laplacian(X, Y, 0.3)),
    (gm.Linear(), oracle.dot(X, Y)),
    (gm.Polynomial(degree=5, gamma=0.25, coef0=0.5), (oracle.dot(X, Y) / 4 + 0.5) ** 5),
    (gm.Sigmoid(gamma=0.5, coef0=-1), np.tanh(oracle.dot(X, Y) / 2 - 1)),
    (gm.Cosine(), oracle.cosine(X, Y)),
    (gm.Chi2(gamma=2), np.exp(-2 * oracle.chi2_statistic(X, Y))),
    (gm.AdditiveChi2(), -oracle.chi2_statistic(X, Y)),
    (
        2 * gm.RBF(lengthscale=2) + gm.Matern(nu=1.5) * gm.Linear(),
        2 * oracle.rbf(X, Y, 2) + oracle.matern(X, Y, 1.5) * oracle.dot(X, Y),
    ),
]
KERNELS = [kernel for kernel, _ in CATALOGUE]


def test_values(engine: Engine):
    for kernel, exact in CATALOGUE:
        oracle.assert_entries(engine.dense(kernel, X, Y), exact, peak=5)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_conformance(kernel):
    definite = not isinstance(kernel, gm.Sigmoid | gm.AdditiveChi2)
    check_kernel(kernel, positive_definite=definite, backends=("numpy",))


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_the_printed_form_makes_the_same_kernel(kernel):
    assert eval(repr(kernel), {**vars(gm), "inf": np.inf}) == kernel


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (gm.RBF(lengthscale=0.6), processes.RBF(0.6)),
        (gm.Matern(nu=2.5, lengthscale=0.6), processes.Matern(0.6, nu=2.5)),
        (gm.RationalQuadratic(alpha=3, lengthscale=0.6), processes.RationalQuadratic(0.6, 3)),
        (gm.Periodic(period=0.4, lengthscale=0.6), processes.ExpSineSquared(0.6, 0.4)),
    ],
)
def test_conventions_match_gaussian_process_kernels(ours, theirs):
    np.testing.assert_allclose(ours(X[:, :1], Y[:, :1]), theirs(X[:, :1], Y[:, :1]), atol=1e-13)


def test_a_kernel_serves_a_support_vector_machine():
    labels = X[:, 0] > 0.5
    ours, theirs = SVC(kernel=gm.RBF(gamma=2)).fit(X, labels), SVC(gamma=2).fit(X, labels)
    np.testing.assert_allclose(ours.decision_function(Y), theirs.decision_function(Y), atol=1e-6)


def test_a_search_inside_the_kernel_of_a_support_vector_machine_names_the_grid_that_works():
    k, values, labels = gm.RBF(gamma=1), [1e-3, 5.0], X[:, 0] > 0.5
    with pytest.raises(TypeError, match="kernels are immutable") as raised:
        GridSearchCV(SVC(kernel=k), {"kernel__gamma": values}, cv=2).fit(X, labels)
    grid = eval(re.search(r"\{.*\}", str(raised.value))[0], {"k": k, "values": values})
    ours = GridSearchCV(SVC(kernel=k), grid, cv=2).fit(X, labels)
    theirs = GridSearchCV(SVC(), {"gamma": values}, cv=2).fit(X, labels)
    assert ours.best_params_["kernel"].gamma == theirs.best_params_["gamma"] == 5
