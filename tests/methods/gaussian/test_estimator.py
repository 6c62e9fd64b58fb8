from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import gaussian_process
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import kernels

import gramian as gm
from gramian._methods.gaussian.fits import HostFit
from gramian._methods.gaussian.model import model_of, strategy_for
from gramian._methods.gaussian.search import descent, learning
from gramian._methods.gaussian.search.coordinates import Coordinates
from gramian._methods.gaussian.search.host_gradients import log_gradients
from gramian._methods.gaussian.search.objectives import Differenced, Exact
from gramian._methods.gaussian.trend import detrended
from gramian.sklearn import GaussianProcessRegressor
from tests.methods.gaussian import cases
from tests.methods.gaussian.cases import KERNEL, NEW, NOISE

X, Y = cases.X[:150], cases.Y[:150]
THEIRS = 1.5 * kernels.Matern([0.8, 1.3], nu=2.5) + kernels.WhiteKernel(NOISE)


def theirs(x=X, y=Y, kernel=THEIRS, **options):
    return gaussian_process.GaussianProcessRegressor(kernel, **{"alpha": 0, **options}).fit(x, y)


@pytest.mark.parametrize("backend", [None, "numpy"], ids=["compiled", "by differences"])
def test_the_gradient_agrees_with_scikit_learn(backend):
    matrix = KERNEL.lazy(X, backend=backend, max_memory="2MB")
    fit = HostFit(model_of(matrix, NOISE, Y, 0.0, X), strategy_for(matrix, "noise", 0))
    wanted = theirs(optimizer=None).log_marginal_likelihood(THEIRS.theta, eval_gradient=True)[1]
    assert_allclose(log_gradients(fit) / -2, wanted, rtol=1e-8)


@pytest.mark.parametrize("normalize_y", [False, True])
def test_it_finds_scikit_learns_optimum(normalize_y):
    y = 3 * Y + 1e6 if normalize_y else Y
    ours = GaussianProcessRegressor(KERNEL, noise=NOISE, normalize_y=normalize_y).fit(X, y)
    wanted = theirs(y=y, normalize_y=normalize_y)
    found = np.hstack([*ours.kernel_.parameters.values(), ours.noise_])
    assert_allclose(found, np.exp(wanted.kernel_.theta), rtol=0.02)
    assert ours.log_marginal_likelihood_value_ == pytest.approx(
        wanted.log_marginal_likelihood_value_, abs=1e-4
    )
    same = found[0] * kernels.Matern(found[1:3], nu=2.5)
    same = theirs(y=y, kernel=same, alpha=ours.noise_, normalize_y=normalize_y, optimizer=None)
    assert_allclose(ours.predict(NEW, return_std=True), same.predict(NEW, True), rtol=1e-8)


@pytest.mark.parametrize("noise", [0.1, 1e-7, 1e-11])
def test_differences_on_few_rows_give_the_engines_slopes(noise):
    kernel = 2 * gm.RBF(lengthscale=[1.0, 2.0]) + gm.Periodic(period=5).on([0]) * 0.5
    given = model_of(kernel.lazy(X[:30]), noise, np.sin(X[:30]), 0.0, X)
    model = detrended(given, "linear", np.zeros(()))[0]
    coordinates = Coordinates(model, False, {"noise": (1e-12, 1)}, True)
    found, wanted = (
        kind(model, coordinates, 0).at(coordinates.origin) for kind in (Differenced, Exact)
    )
    assert found.value == pytest.approx(wanted.value, abs=1e-4)
    assert_allclose(found.gradient, wanted.gradient, atol=3e-3)


def test_a_stiff_period_does_not_slow_the_other_parameters(capsys):
    t = np.linspace(0, 40, 200)
    y = 0.02 * t**2 + 3 * np.sin(2 * np.pi * t) + 0.3 * np.sin(2 * t) + 0.2 * cases.Y[:200]
    seasons = 4 * gm.RBF(lengthscale=100) * gm.Periodic(period=1)
    start = 2500 * gm.RBF(lengthscale=50) + seasons + 0.25 * gm.Matern(nu=1.5)
    ours = GaussianProcessRegressor(start, noise=0.05, restarts=0, progress=True)
    ours.fit(t[:, None], y)
    assert ours.kernel_.parameters["1__1__period"] == pytest.approx(1, abs=1e-3)
    assert capsys.readouterr().err.count("step") < 60


def test_past_the_direct_range_it_comes_within_1_of_the_optimum():
    x, y, start = cases.X[:400], cases.Y[:400], 0.3 * gm.RBF(lengthscale=[3.0, 3.0])
    ours = GaussianProcessRegressor(start, restarts=0, random_state=0, max_memory="4MB").fit(x, y)
    best = theirs(x, y, 1.0 * kernels.RBF([1, 2]) + kernels.WhiteKernel(NOISE))
    found = np.log(np.hstack([*ours.kernel_.parameters.values(), ours.noise_]))
    exact = best.log_marginal_likelihood(found)
    assert exact > best.log_marginal_likelihood_value_ - 1
    assert 1e-7 < abs(ours.log_marginal_likelihood_value_ - exact) < 2e-3 * len(x)


@pytest.mark.parametrize("noise", [0, np.linspace(0.02, 0.1, len(X))], ids=["none", "per-row"])
def test_a_known_noise_is_kept(noise):
    ours = GaussianProcessRegressor(1.0 * gm.Matern(nu=0.5), noise=noise).fit(X, Y)
    wanted = theirs(kernel=1.0 * kernels.Matern(nu=0.5), alpha=noise)
    assert_array_equal(ours.noise_, noise)
    assert ours.kernel_.parameters["lengthscale"] == pytest.approx(
        wanted.kernel_.k2.length_scale, rel=0.02
    )


def test_exact_targets_and_duplicate_rows_leave_a_tiny_noise():
    x = np.tile(X[:40], (2, 1))
    ours = GaussianProcessRegressor().fit(x, np.sin(x[:, 0]))
    assert 0 < ours.noise_ < 1e-7
    assert_allclose(ours.predict(X[:40] + 0.01), np.sin(X[:40, 0] + 0.01), atol=1e-3)
    with pytest.raises(np.linalg.LinAlgError, match="40 duplicate row"):
        GaussianProcessRegressor(noise=0).fit(x, np.sin(x[:, 0]))


def test_a_kernel_with_no_parameters_and_one_with_labels():
    assert 0.1 < GaussianProcessRegressor(gm.Linear()).fit(X, Y + X[:, 0]).noise_ < 1
    labelled = gm.RBF(lengthscale=pd.Series({"b": 9.0, "a": 1.0}))
    ours = GaussianProcessRegressor(labelled).fit(pd.DataFrame(X, columns=["a", "b"]), Y)
    plain = GaussianProcessRegressor(gm.RBF(lengthscale=[1.0, 9.0])).fit(X, Y)
    assert_array_equal(ours.kernel_.lengthscale, plain.kernel_.lengthscale)


def test_bounds_hold_and_a_fit_that_ends_on_one_warns():
    x, y = X[:60], Y[:60]
    bounds = {"factor": "fixed", "lengthscale": (0.5, [9, 1.3]), "noise": (NOISE, np.inf)}
    with pytest.warns(ConvergenceWarning, match="bounds of lengthscale, noise"):
        ours = GaussianProcessRegressor(KERNEL, noise=NOISE, bounds=bounds).fit(x, y)
    limited = kernels.ConstantKernel(1.5, "fixed") * kernels.Matern(
        [0.8, 1.3], [(0.5, 9), (0.5, 1.3)], nu=2.5
    ) + kernels.WhiteKernel(NOISE, (NOISE, 1e3))
    with pytest.warns(ConvergenceWarning):
        wanted = np.exp(theirs(x, y, limited).kernel_.theta)
    assert ours.kernel_.factor == 1.5
    assert_allclose([*ours.kernel_.parameters["lengthscale"], ours.noise_], wanted, rtol=2e-3)


def test_a_trend_and_several_targets():
    x, y = X[:50], np.c_[Y[:50] + 30 * X[:50, 0], Y[:50] * X[:50, 0] + 1e3]
    ours = GaussianProcessRegressor(1.0 * gm.RBF(lengthscale=1), trend="linear").fit(x, y)

    def kriged(logs):
        factor, lengthscale, noise = np.exp(logs)

        def kernel(a, b):
            return factor * np.exp(-cdist(a, b, "sqeuclidean") / lengthscale**2 / 2)

        return cases.kriging(np, kernel, x, y, NEW[:4], noise, "linear")

    found = np.log([*ours.kernel_.parameters.values(), ours.noise_])
    likelihood, means, covariance = kriged(found)
    assert ours.log_marginal_likelihood_value_ == pytest.approx(likelihood, abs=1e-6)
    assert all(kriged(found + move)[0] < likelihood for move in np.r_[np.eye(3), -np.eye(3)] / 100)
    assert_allclose(ours.predict(NEW[:4]), means)
    assert_allclose(ours.predict(NEW[:4], return_cov=True)[1], np.dstack([covariance] * 2))
    assert ours.sample_y(NEW[:4], 3).shape == (4, 2, 3)
    with pytest.raises(ValueError, match="not both"):
        ours.predict(NEW, return_std=True, return_cov=True)


def test_each_target_is_normalised_by_itself():
    x, y = X[:30], np.c_[Y[:30], 100 * Y[30:60] + 5]
    ours = GaussianProcessRegressor(KERNEL, noise=NOISE, normalize_y=True, optimize=False).fit(x, y)
    wanted = theirs(x, y, THEIRS.k1, alpha=NOISE, normalize_y=True, optimizer=None)
    for asked in {"return_std": True}, {"return_cov": True}:
        for pair in zip(
            ours.predict(NEW[:3], **asked), wanted.predict(NEW[:3], **asked), strict=True
        ):
            assert_allclose(*pair)


def test_without_optimize_it_is_the_process_as_given():
    ours = GaussianProcessRegressor(KERNEL, noise=NOISE, optimize=False).fit(X, Y)
    assert (ours.kernel_, ours.noise_) == (KERNEL, NOISE)
    assert ours.log_marginal_likelihood_value_ == pytest.approx(
        cases.posterior(X, Y, NEW, NOISE)[0]
    )


def test_samples_are_in_the_units_of_y():
    ours = GaussianProcessRegressor(KERNEL, normalize_y=True, optimize=False).fit(X, 50 * Y + 1e3)
    draws, (means, deviations) = ours.sample_y(NEW[:4], 4000), ours.predict(NEW[:4], True)
    assert np.all(np.abs(draws.mean(axis=1) - means) < 0.1 * deviations)
    assert_allclose(draws.std(axis=1), deviations, rtol=0.05)
    assert_array_equal(ours.sample_y(NEW[:4]), ours.sample_y(NEW[:4]))


def test_it_warns_when_it_has_not_converged():
    with (
        mock.patch.object(descent, "MOST_STEPS", 2),
        pytest.warns(ConvergenceWarning, match="slope"),
    ):
        GaussianProcessRegressor().fit(X, Y)
    x = np.linspace(0, 1, 30)[:, None]
    with pytest.warns(ConvergenceWarning, match="so alike.*raise noise"):
        GaussianProcessRegressor(gm.RBF(lengthscale=0.03), noise=0, restarts=0).fit(x, x[:, 0])


@pytest.mark.parametrize(
    ("progress", "patience", "shown"),
    [(None, 1e9, False), (None, 0, True), (True, 1e9, True), (False, 0, False)],
)
def test_a_long_fit_shows_its_progress(capsys, progress, patience, shown):
    with mock.patch.object(learning, "_PATIENCE", patience):
        ours = GaussianProcessRegressor(progress=progress).fit(X[:30], Y[:30])
    out, err = capsys.readouterr()
    assert (out, bool(err)) == ("", shown)
    assert (f"log likelihood {ours.log_marginal_likelihood_value_:.2f}" in err) == shown


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kernel": THEIRS}, "gramian kernel"),
        ({"noise": -1}, "noise"),
        ({"noise": [1, 2]}, "row"),
        ({"restarts": -1}, "restarts"),
        ({"trend": 1}, "'constant' or 'linear'"),
        ({"bounds": (0, 1)}, "must be a dict"),
        ({"bounds": {"gamma": "fixed"}}, "no parameter 'gamma'.*'lengthscale', 'noise'"),
        ({"bounds": {"factor": "12"}}, "'fixed', or a pair"),
        ({"bounds": {"factor": (2, 1)}}, "low ≤ high"),
        ({"bounds": {"noise": (1, 2)}}, "starts at 0.1, outside"),
        ({"kernel": KERNEL, "bounds": {"lengthscale": (1, 2)}}, "outside its bounds"),
        ({"noise": X[:, 0] ** 2, "bounds": {"noise": (0, 99)}}, "takes no bounds"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        GaussianProcessRegressor(**changes).fit(X, Y)


@pytest.mark.parametrize("noise", [0.01, np.linspace(0.01, 0.03, 600)], ids=["scalar", "per-row"])
def test_estimated_gradients_have_no_bias_and_little_scatter(noise):
    matrix = KERNEL.lazy(cases.X)
    model = model_of(matrix, noise, cases.Y, 0.0, X)

    def gradient(seed, rank):
        fit = HostFit(model, strategy_for(matrix, "noise", seed, rank=rank))
        return log_gradients(fit)

    errors = np.array([gradient(seed, 300) for seed in range(16)]) - gradient(0, None)
    assert np.all(np.abs(errors.mean(axis=0)) < errors.std(axis=0))
    assert errors.std(axis=0).max() < 2
