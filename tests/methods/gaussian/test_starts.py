"""Under default settings the estimator finds the likeliest peak, in any units."""

import importlib
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import gaussian_process
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import kernels

import gramian as gm
from gramian._methods.gaussian.search import learning, objectives, starts
from gramian.sklearn import GaussianProcessRegressor
from tests.engine_fixtures import optional
from tests.methods.gaussian.cases import NEW, X, Y


def likelihood(x, y, *arguments, **options):
    return GaussianProcessRegressor(*arguments, **options).fit(x, y).log_marginal_likelihood_value_


def peak_near(x, y, factor, lengthscale, noise):
    """scikit-learn's, from a good start."""
    wide = 1e-20, 1e20
    kernel = kernels.ConstantKernel(factor, wide) * kernels.RBF(lengthscale, wide)
    kernel += kernels.WhiteKernel(noise, wide)
    fitted = gaussian_process.GaussianProcessRegressor(kernel, alpha=0).fit(x, y)
    return fitted.log_marginal_likelihood_value_


@pytest.mark.parametrize(("step", "rise"), [(10, 1), (1, 1e6)])
def test_a_line(step, rise):
    model = GaussianProcessRegressor().fit(step * np.arange(7)[:, None], rise * np.arange(-3, 4))
    assert model.predict([[4.5 * step]]) == pytest.approx(1.5 * rise, rel=1e-3)


@pytest.mark.parametrize("options", [{}, {"restarts": 0}, {"restarts": 5, "trend": "linear"}])
def test_with_no_kernel_the_fit_is_the_same_in_any_units(options):
    def fitted(x_unit, y_unit):
        model = GaussianProcessRegressor(**options).fit(X[:40] * x_unit, Y[:40] * y_unit)
        return np.divide(model.predict(NEW[:5] * x_unit, return_std=True), y_unit)

    assert_allclose(fitted(1e9, 1e-12), fitted(1, 1), rtol=1e-7)
    assert_allclose(fitted(1e-30, 1e40), fitted(1, 1), rtol=1e-7)


@pytest.mark.parametrize(
    "kernel",
    [
        1.0 * gm.RBF(gamma=[1.0, 1.0]),
        1.0 * gm.Laplacian(gamma=1.0),
        1.0 * gm.Matern(nu=1.5).on([0]) * gm.Matern(nu=1.5).on([1]) + 1.0 * gm.Linear() + 1.0,
    ],
    ids=["per feature", "L1", "composite"],
)
def test_a_kernel_that_starts_out_of_scale(kernel):
    x, y = X[:50], Y[:50]
    far = likelihood(x * 1e5, y * 1e4, kernel) + len(y) * np.log(1e4)
    assert far > likelihood(x, y, kernel, restarts=0) - 0.1


@pytest.mark.parametrize(
    ("name", "start"),
    [("nile", (1e6, 300, 2e4)), ("sunspots", (3e3, 2, 50)), ("engel", (1e6, 3e3, 1e4))],
)
def test_raw_public_data(name, start):
    optional("statsmodels")
    x, y = np.hsplit(
        importlib.import_module(f"statsmodels.datasets.{name}").load_pandas().data.to_numpy(float),
        2,
    )
    assert likelihood(x, y) > peak_near(x, y, *start) - 0.01


@pytest.mark.parametrize("seed", range(3))
def test_a_fast_wave(seed):
    random = np.random.default_rng(seed)
    x = random.random((60, 1))
    y = np.sin(20 * x[:, 0]) + 0.3 * random.standard_normal(60)
    assert likelihood(x, y, 1.0 * gm.RBF(lengthscale=1)) > peak_near(x, y, 1, 0.1, 0.1) - 0.01


def test_refits_keep_the_noises_floor():
    x, kernel, noise = np.random.default_rng(0).uniform(0, 6, (30, 1)), None, 0.1
    for rows in range(10, 30):
        y = np.sin(x[:rows, 0])
        model = GaussianProcessRegressor(kernel, noise=noise, restarts=0).fit(x[:rows], y)
        kernel, noise = model.kernel_, model.noise_
        assert noise > 0.99e-8 * y.var()


def test_a_start_with_too_little_noise_for_its_kernel_is_given_more():
    x, y, start = np.tile(X[:20], (2, 1)), Y[:40] + np.tile(X[:20, 0], 2), 1e8 * gm.RBF(gamma=1)
    model = GaussianProcessRegressor(start, noise=1e-12, restarts=0).fit(x, y)
    assert model.noise_ == pytest.approx(np.mean((y[:20] - y[20:]) ** 2) / 2, rel=0.2)


@pytest.mark.parametrize("options", [{"normalize_y": True}, {"trend": "constant"}])
def test_one_row_claims_no_certainty(options):
    with pytest.warns(ConvergenceWarning, match="nothing to learn"):
        model = GaussianProcessRegressor(**options).fit([[2.0]], [500.0])
    mean, deviation = model.predict([[40.0]], return_std=True)
    assert mean == pytest.approx(500)
    assert deviation > 499


def test_a_kernel_that_explains_nothing_warns():
    with pytest.warns(ConvergenceWarning, match="explains nothing"):
        likelihood(np.arange(40.0)[:, None], (-1.0) ** np.arange(40))
    with pytest.warns(ConvergenceWarning, match="explains nothing"):
        likelihood(1e4 * X[:40], Y[:40], 1.0 * gm.RBF(lengthscale=1), restarts=0)


@pytest.mark.parametrize("trend", [None, "linear"])
def test_many_rows_are_screened_on_a_sample_and_guided_by_the_sparse_factor(trend):
    x, y, sizes = 1e3 * X[:300], np.c_[Y, Y + X[:, 0]][:300], []

    def counted(model, *rest):
        sizes.append(len(model.noise))
        return fit(model, *rest)

    fit, wanted = objectives.HostFit, likelihood(x, y, trend=trend, restarts=0)
    with (
        mock.patch.object(learning, "FEW_ROWS", 100),
        mock.patch.object(starts, "_SAMPLE", 80),
        mock.patch.object(objectives, "HostFit", counted),
    ):
        found = likelihood(x, y, 1.0 * gm.RBF(lengthscale=1), trend=trend)
    assert found == pytest.approx(wanted, abs=1e-3)
    assert sizes.count(len(x)) <= 6
