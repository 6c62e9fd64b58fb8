import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import kernel_approximation, kernel_ridge
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gramian as gm
from gramian.sklearn import GaussianProcessRegressor, KernelRidge, Nystroem
from tests.engine_fixtures import optional

# scikit-learn 1.6 cannot import its checks without this, once array-api-compat is installed.
with pytest.MonkeyPatch.context() as patch:
    patch.setenv("SCIPY_ARRAY_API", "1")
    from sklearn.utils.estimator_checks import parametrize_with_checks

RANDOM = np.random.default_rng(0)
X, NEW = np.split(RANDOM.standard_normal((330, 3)), [300])
Y = np.sin(2 * X[:, :2]) + 0.1 * RANDOM.standard_normal((300, 2))
RBF = gm.RBF(gamma=0.3)


@pytest.mark.filterwarnings("ignore:.*(explains nothing|nothing to learn)")  # of random targets
@parametrize_with_checks([GaussianProcessRegressor(), KernelRidge(), Nystroem(n_components=10)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("kernel", "theirs"),
    [
        (None, {}),
        (RBF, {"kernel": "rbf", "gamma": 0.3}),
        (gm.Polynomial(degree=3, gamma=0.3), {"kernel": "poly", "gamma": 0.3}),
    ],
)
@pytest.mark.parametrize("max_memory", [None, "1MB"], ids=["direct", "iterative"])
@pytest.mark.parametrize(
    ("y", "alpha", "weights"),
    [(Y[:, 0], 0.1, None), (Y, [0.1, 2.0], np.arange(300) % 3)],
    ids=["plain", "weighted"],
)
def test_ridge_agrees_with_scikit_learn(kernel, theirs, max_memory, y, alpha, weights):
    ours = KernelRidge(kernel=kernel, alpha=alpha, rtol=1e-10, max_memory=max_memory)
    ours.fit(X, y, weights)
    reference = kernel_ridge.KernelRidge(alpha=np.array(alpha, ndmin=1), **theirs).fit(
        X, y, weights
    )
    np.testing.assert_allclose(ours.dual_coef_, reference.dual_coef_, atol=1e-7)
    restored = pickle.loads(pickle.dumps(ours))
    np.testing.assert_allclose(restored.predict(NEW), reference.predict(NEW), atol=1e-7)


def test_nystroem_agrees_with_scikit_learn_on_the_same_components():
    ours = Nystroem(kernel=RBF, n_components=40, random_state=0).fit(X)
    theirs = kernel_approximation.Nystroem(gamma=0.3, n_components=40).fit(ours.components_)
    a, b = ours.transform(NEW), theirs.transform(NEW)
    np.testing.assert_allclose(a @ a.T, b @ b.T, atol=1e-9)
    assert ours.get_feature_names_out()[-1] == "nystroem39"


def test_grid_search_scores_match_scikit_learns():
    def scores(ridge, name):
        pipeline = make_pipeline(StandardScaler(), ridge)
        search = GridSearchCV(pipeline, {f"kernelridge__{name}": [0.01, 1, 50]}, cv=2)
        return search.fit(X, Y).cv_results_["mean_test_score"]

    ours = scores(KernelRidge(kernel=gm.RBF(lengthscale=1)), "kernel__gamma")
    np.testing.assert_allclose(ours, scores(kernel_ridge.KernelRidge(kernel="rbf"), "gamma"))


def test_grid_search_reaches_nystroems_kernel():
    pipeline = make_pipeline(Nystroem(RBF, n_components=60, random_state=0), Ridge(0.1))
    search = GridSearchCV(pipeline, {"nystroem__kernel__gamma": [1e-4, 0.5, 500]}, cv=2).fit(X, Y)
    assert search.best_estimator_[0].kernel == gm.RBF(gamma=0.5)
    assert pipeline.get_params()["nystroem__kernel__gamma"] == 0.3


def test_a_kernel_and_its_parameter_can_be_set_together():
    ridge = KernelRidge().set_params(kernel__gamma=2, kernel=gm.Laplacian(gamma=1))
    assert ridge.kernel == gm.Laplacian(gamma=2)


def test_bad_parameters():
    with pytest.raises(TypeError, match=r"gramian\.RBF"):
        KernelRidge(kernel="rbf").fit(X, Y)
    with pytest.raises(ValueError, match="needs a kernel"):
        KernelRidge().set_params(kernel__gamma=1)
    with pytest.raises(TypeError, match="gama"):
        KernelRidge(kernel=RBF).set_params(kernel__gama=1)
    with pytest.raises(ValueError, match="alpha"):
        KernelRidge(alpha=-1).fit(X, Y)


def test_ridge_fits_unscaled_features():
    x, y = (array.astype(np.float32) for array in load_breast_cancer(return_X_y=True))
    wide = x.astype(float)

    def primal(alpha):
        return Ridge(alpha, fit_intercept=False, solver="svd").fit(wide, y).predict(wide)

    np.testing.assert_allclose(KernelRidge().fit(x, y).predict(x), primal(1), atol=1e-5)
    with pytest.warns(ConvergenceWarning, match="scale the features"):
        rough = KernelRidge(1e-3).fit(wide, y)
    np.testing.assert_allclose(rough.predict(wide), primal(1e-3), atol=2e-3)
    with pytest.raises(gm.ConvergenceError):
        KernelRidge(1e-3, rtol=1e-6).fit(wide, y)


def test_a_search_reaches_into_multiples_and_sums():
    kernel = 2 * gm.RBF(lengthscale=1) + gm.Matern(nu=1.5).on([0])
    params = KernelRidge(kernel=kernel).get_params()
    assert {name for name in params if name.startswith("kernel__")} == {
        f"kernel__{name}" for name in ("0__factor", "0__lengthscale", "1__lengthscale", "1__nu")
    }
    grid = {"kernel__0__lengthscale": [1e-3, 1.5], "kernel__1__nu": [2.5]}
    search = GridSearchCV(KernelRidge(kernel=kernel), grid, cv=2).fit(X, Y)
    best = 2 * gm.RBF(lengthscale=1.5) + gm.Matern(nu=2.5).on([0])
    assert search.best_estimator_.kernel == best
    scaled = KernelRidge(kernel=2 * gm.RBF(lengthscale=1)).set_params(kernel__lengthscale=3)
    assert scaled.kernel == 2 * gm.RBF(lengthscale=3)


def test_a_large_mean_does_not_hide_the_targets():
    x = np.linspace(0, 150, 4097, dtype=np.float32)[:, None]
    y = 1013 + np.sin(x[:, 0])
    assert KernelRidge(alpha=1e-4, kernel=gm.RBF(gamma=0.5)).fit(x, y).score(x, y) > 0.99


@pytest.mark.parametrize("max_memory", [None, "1MB"], ids=["direct", "iterative"])
@pytest.mark.parametrize(("dtype", "weight"), [(np.float64, 1e-320), (np.float32, 1e-45)])
def test_an_outlier_with_next_to_no_weight(max_memory, dtype, weight):
    x, y = X.astype(dtype), np.r_[1e9, 1e9, Y[2:, 0]].astype(dtype)
    ours = KernelRidge(0.1, kernel=RBF, max_memory=max_memory)
    ours.fit(x, y, np.r_[weight, 1e-20, np.ones(298)])
    theirs = kernel_ridge.KernelRidge(0.1, kernel="rbf", gamma=0.3).fit(X[2:], Y[2:, 0])
    np.testing.assert_allclose(ours.predict(NEW), theirs.predict(NEW), atol=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("weights", "first"), [(None, 2), ([3, 1, 1], 1.5)])
def test_duplicate_rows_without_a_ridge(dtype, weights, first):
    x, y = np.array([[0], [0], [1]], dtype), np.array([1, 3, 5], dtype)
    with pytest.warns(ConvergenceWarning, match="1 duplicate row"):
        model = KernelRidge(0, kernel=gm.RBF(lengthscale=1)).fit(x, y, weights)
    np.testing.assert_allclose(model.predict(x[1:]), [first, 5], rtol=1e-12)


@pytest.mark.parametrize(
    ("kernel", "alpha", "x", "cause"),
    [
        (gm.Linear(), 0, X, "K is singular"),
        (gm.Linear(), 1, X * 1e9, "alpha=1 is too small"),
        (gm.Sigmoid(gamma=1), 0.1, X, "has an eigenvalue of -"),
        (gm.Sigmoid(gamma=1, coef0=-1), 0.1, X, "has an eigenvalue of -"),
    ],
)
def test_ill_posed_problems_fit_or_name_their_cause(kernel, alpha, x, cause):
    with pytest.warns(ConvergenceWarning, match=cause):
        model = KernelRidge(alpha, kernel=kernel).fit(x, Y)
    dense = kernel(x)
    wanted = dense @ np.linalg.lstsq(dense + alpha * np.eye(300), Y)[0]
    np.testing.assert_allclose(model.predict(x), wanted, atol=1e-7)
    with pytest.raises(gm.ConvergenceError, match=f"{cause}.*max_memory"):
        KernelRidge(alpha, kernel=kernel, max_memory="1MB").fit(x, Y)


def test_labelled_parameters_follow_the_columns():
    frame = pd.DataFrame(X[:40, :2], columns=["a", "b"])
    widths = pd.Series({"b": 100, "a": 1}), [1, 100]
    kernels = [gm.RBF(lengthscale=each) for each in widths]
    fits = [KernelRidge(kernel=k).fit(frame, Y[:40]).predict(frame) for k in kernels]
    maps = [Nystroem(k, n_components=5, random_state=0).fit_transform(frame) for k in kernels]
    np.testing.assert_array_equal(*fits)
    np.testing.assert_array_equal(*maps)


SECONDS = np.arange(1, 4).astype("timedelta64[s]")
UNREADABLE = {
    "numpy": lambda: (SECONDS[:, None], SECONDS),
    "pandas": lambda: (pd.DataFrame({"t": SECONDS}), pd.Series(SECONDS)),
    "polars": lambda: (
        optional("polars").DataFrame({"t": np.arange(3).astype("datetime64[us]"), "a": np.ones(3)}),
        optional("polars").Series(SECONDS.astype("timedelta64[us]")),
    ),
    "masked": lambda: (np.ma.masked_less(X[:3], X[:3].max()), np.ma.masked_equal([1, 2, 3], 2)),
}


@pytest.mark.parametrize("holder", UNREADABLE)
def test_times_and_masked_values_are_refused(holder):
    table, vector = UNREADABLE[holder]()
    x, y = X[:3, : table.shape[1]], Y[:3, 0]
    for name, call in [
        ("X", lambda: KernelRidge().fit(table, y)),
        ("y", lambda: KernelRidge().fit(x, vector)),
        ("sample_weight", lambda: KernelRidge().fit(x, y, vector)),
        ("X", lambda: KernelRidge().fit(x, y).predict(table)),
        ("X", lambda: Nystroem().fit(table)),
        ("X", lambda: Nystroem().fit(x).transform(table)),
    ]:
        with pytest.raises((TypeError, ValueError), match=f"^{name} (must hold real|has a mask)"):
            call()


@pytest.mark.parametrize(("dtype", "atol"), [(np.float64, 1e-9), (np.float32, 1e-3)])
@pytest.mark.parametrize("kernel", [RBF, gm.Linear()], ids=["full", "rank 3"])
def test_nystroem_fit_transform_gives_the_features_of_transform(kernel, dtype, atol):
    model = Nystroem(kernel, n_components=40, random_state=0)
    found = model.fit_transform(X.astype(dtype))
    np.testing.assert_allclose(found, model.transform(X.astype(dtype)), atol=atol, strict=True)
