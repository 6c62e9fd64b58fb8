"""Gaussian processes

Fits choose a variance, the lengthscales and the noise, in float64. An error is how far our log
likelihood lies below the peer's. GPBoost fits Vecchia's approximation with 20 neighbours, and its
parameters are scored by the exact likelihood.
"""

import itertools
import warnings

import numpy as np

import gramian as gm
from benchmarks import points
from benchmarks.races import race
from benchmarks.rows import faster, figure, within

# Of statsmodels' data sets: the target, and the features unless they are all other columns.
TABLES = {
    "nile": ("volume", ["year"]),
    "sunspots": ("SUNACTIVITY", ["YEAR"]),
    "engel": ("foodexp", None),
    "stackloss": ("STACKLOSS", None),
    "longley": ("TOTEMP", None),
    "copper": ("WORLDCONSUMPTION", None),
    "scotland": ("YES", None),
    "ccard": ("AVGEXP", None),
    "statecrime": ("murder", None),
    "strikes": ("duration", None),
}


def _ours(kernel=None, **options):
    from gramian.sklearn import GaussianProcessRegressor

    return GaussianProcessRegressor(kernel, progress=False, random_state=0, **options)


def _quietly(model, x, y):
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(x, y)


def _trailing(ours, theirs):
    return max(0, theirs.log_marginal_likelihood_value_ - ours.log_marginal_likelihood_value_)


def _raw_sets():
    from sklearn.datasets import load_diabetes
    from statsmodels import datasets

    for name, (target, features) in TABLES.items():
        table = getattr(datasets, name).load_pandas().data
        x = table[features] if features else table.drop(columns=target)
        yield name, x.to_numpy(float), table[target].to_numpy(float)
    yield "diabetes", *load_diabetes(return_X_y=True, scaled=False)


def _well_started(x, y):
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    height, length, noise = np.mean(y**2), np.sqrt(x.var(axis=0).sum()), y.var() / 10
    kernel = kernels.ConstantKernel(height, (height / 1e3, height * 1e4))
    kernel *= kernels.RBF(length, (length / 300, length * 300))
    kernel += kernels.WhiteKernel(noise, (noise / 1e5, noise * 100))
    return GaussianProcessRegressor(kernel, alpha=0, n_restarts_optimizer=2, random_state=0)


def raw_data():
    behind = {}
    for name, x, y in _raw_sets():
        x, y = x[: points.size(len(y))], y[: points.size(len(y))]
        behind[name] = _trailing(_quietly(_ours(), x, y), _quietly(_well_started(x, y), x, y))
    yield figure(
        f"A default fit to {len(behind)} raw data sets: the most that its log likelihood trails "
        "scikit-learn's, which has a start in scale and two restarts",
        max(behind.values()),
        "{:.2f}".format,
        most=1,
        detail=", ".join(behind),
    )


def small():
    for rows, features in (50, 1), (50, 3), (150, 3), (500, 3):
        yield from _small(points.size(rows), features)


def _small(rows, features):
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    x, ones = points.normal(rows, features), np.ones(features)
    y = np.sin(2 * x[:, 0]) + np.cos(x).sum(axis=1) + 0.1 * points.normal(rows, 1, seed=1)[:, 0]
    ours = _ours(1.0 * gm.Matern(nu=2.5, lengthscale=ones), restarts=0)
    start = 1.0 * kernels.Matern(ones, nu=2.5) + kernels.WhiteKernel(0.1)
    theirs = GaussianProcessRegressor(start)
    drift = itertools.count(1, 1e-9)  # so that no fit meets the kernels of an earlier one
    yield race(
        f"A fit from one start to {rows} rows, d = {features}",
        lambda: _quietly(ours, x, y * next(drift)),
        {"scikit-learn": lambda: _quietly(theirs, x, y * next(drift))},
        faster(1),
        lambda fitted: (_trailing(fitted, theirs), 0.01),
        once=rows > 200,
    )
    found, new = _quietly(ours, x, y).kernel_.parameters, x[:1] + 0.1
    same = found["factor"] * kernels.Matern(found["lengthscale"], nu=2.5)
    same = GaussianProcessRegressor(same, alpha=ours.noise_, optimizer=None).fit(x, y)
    yield race(
        f"Its mean and deviation at one point, {rows} rows",
        lambda: ours.predict(new, return_std=True),
        {"scikit-learn": lambda: same.predict(new, return_std=True)},
        faster(1),
        lambda result: (np.abs(np.subtract(result, same.predict(new, True))).max(), 1e-8),
    )


def _field(rows):
    x = points.real("cities", points.size(rows))
    return x, np.sin(x / 2).sum(axis=1) + 0.3 * points.normal(len(x), 1)[:, 0]


def _beside_gpboost(x, y):
    import gpboost

    ours, found = _ours(1.0 * gm.Matern(nu=1.5)), []

    def theirs():
        model = gpboost.GPModel(
            gp_coords=x,
            cov_function="matern",
            cov_fct_shape=1.5,
            gp_approx="vecchia",
            num_neighbors=20,
        )
        model.fit(y=y)
        found[:] = np.ravel(model.get_cov_pars())

    def trailing(fitted):
        noise, variance, lengthscale = found[:3]
        kernel = variance * gm.Matern(nu=1.5, lengthscale=lengthscale)
        process = gm.GaussianProcess(kernel, x, y, noise)
        value, error = process.log_likelihood(return_error=True)
        return max(0, value - fitted.log_marginal_likelihood_value_), 0.01 + 4 * error

    title = f"A Matérn-3/2 fit to {len(x):,} cities"
    peers = {"GPBoost": theirs}
    return race(title, lambda: ours.fit(x, y), peers, within(1.5), trailing, once=True)


def cities():
    x, y = _field(6000)
    yield _beside_gpboost(x, y)
    ours = _ours(1.0 * gm.Matern(nu=1.5))
    single = _ours(1.0 * gm.Matern(nu=1.5, lengthscale=4.0), restarts=0)
    yield race(
        "The same with its default starts, beside one good start",
        lambda: ours.fit(x, y),
        {"one start": lambda: single.fit(x, y)},
        within(1.5),
        lambda fitted: (_trailing(fitted, single), 1),
        once=True,
        rival=False,
    )


def many_cities():
    yield _beside_gpboost(*_field(100_000))
