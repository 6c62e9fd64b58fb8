"""Gaussian processes on maps and time series

The kernel is Matérn-3/2 in float64, with `tolerance=1e-8`, and every time includes the set-up.
GPBoost gives Vecchia's approximation with 20 neighbours. On the cities, the error is gramian's
standard error, which must be under a tenth of its distance from GPBoost.
"""

import time

import numpy as np

import gramian as gm
from benchmarks import points, processes
from benchmarks.races import race
from benchmarks.rows import faster, figure, within

KERNEL, NOISE = gm.Matern(nu=1.5, lengthscale=1), 0.1
PARAMETERS = np.array([NOISE, 1.0, 1.0])  # GPBoost's: the noise, the variance and the range


def _field(x):
    return np.sin(x / 2).sum(axis=1) + 0.3 * np.random.default_rng(1).standard_normal(len(x))


def _process(x, y):
    return gm.GaussianProcess(KERNEL, x, y, NOISE, tolerance=1e-8)


def _gpboost():
    """Makes its model of some points. It is imported before any clock starts."""
    import gpboost

    options = {"cov_fct_shape": 1.5, "gp_approx": "vecchia", "num_neighbors": 20}
    return lambda x: gpboost.GPModel(gp_coords=x, cov_function="matern", **options)


def _on_cities(rows):
    x, theirs = points.real("cities", points.size(rows)), []
    y, model = _field(x), _gpboost()

    def peer():
        theirs.append(-model(x).neg_log_likelihood(cov_pars=PARAMETERS, y=y))

    return race(
        f"the likelihood on {len(x):,} cities",
        lambda: _process(x, y).log_likelihood(return_error=True),
        {"GPBoost": peer},
        within(3),
        lambda result: (result[1], abs(result[0] - theirs[0]) / 10),
        once=True,
    )


def cities():
    yield _on_cities(100_000)


def all_cities():
    yield _on_cities(234_908)


def times():
    import celerite2

    x, theirs = np.random.default_rng(0).uniform(0, 1e4, (points.size(1_000_000), 1)), []
    y = _field(x)

    def peer():
        order = np.argsort(x[:, 0])
        process = celerite2.GaussianProcess(celerite2.terms.Matern32Term(sigma=1, rho=1, eps=1e-5))
        process.compute(x[order, 0], diag=NOISE)
        theirs.append(process.log_likelihood(y[order]))

    yield race(
        f"the likelihood on {len(x):,} times",
        lambda: _process(x, y).log_likelihood(return_error=True),
        {"celerite2": peer},
        within(50),
        lambda result: (abs(result[0] - theirs[0]), 4 * result[1] + 1e-7 * len(x)),
        once=True,
    )


def variances():
    x, new = np.split(points.real("cities", points.size(110_000)), [points.size(100_000)])
    y, model = _field(x), _gpboost()

    def check(result):
        """Against the 3,000 nearest cities, beyond which the rest add nothing."""
        excesses = []
        for point, variance in zip(new[:3], result[1], strict=False):
            near = x[np.argsort(np.linalg.norm(x - point, axis=1))[:3000]]
            cross = KERNEL(near, point[None])[:, 0]
            shifted = KERNEL(near) + NOISE * np.eye(len(near))
            excesses.append(variance / (1 - cross @ np.linalg.solve(shifted, cross)) - 1)
        return np.abs(excesses).max(), 0.01

    options = {"cov_pars": PARAMETERS, "predict_var": True, "predict_response": False}
    yield race(
        f"{len(new):,} variances on {len(x):,} cities",
        lambda: _process(x, y).predict(new),
        {"GPBoost": lambda: model(x).predict(y=y, gp_coords_pred=new, **options)},
        within(5),
        check,
        once=True,
    )


def _on_a_square(rows):
    """Seconds and bytes, with four points to a squared lengthscale."""
    x = np.random.default_rng(0).uniform(0, (rows / 4) ** 0.5, (rows, 2))
    y, before, start = _field(x), processes.peak_of_process(), time.perf_counter()
    _process(x, y).log_likelihood()
    return time.perf_counter() - start, processes.peak_of_process() - before


def scaling():
    sizes = points.size(100_000), points.size(1_000_000)
    small, large = (processes.in_fresh_process(_on_a_square, rows) for rows in sizes)
    title, ratio = f"from {sizes[0]:,} to {sizes[1]:,} points of one density", "{:.1f}×".format
    seconds = f"{small[0]:.1f} s and {large[0]:.1f} s"
    yield figure(f"the likelihood's time, {title}", large[0] / small[0], ratio, 12, seconds)
    yield figure(f"its memory, {title}", large[1] / small[1], ratio, 11)
    yield figure(f"its memory on {sizes[1]:,} points", large[1] / 1e9, "{:.2f} GB".format, 3)


def diamonds():
    x, y = points.diamonds(points.size(12_000))
    matrix = gm.Matern(nu=1.5, lengthscale=3).lazy(x)
    yield race(
        f"`solve` on {len(x):,} diamonds, with a ridge of 0.01",
        lambda: gm.solve(matrix, y, 0.01)[0],
        {"a low rank alone": lambda: gm.solve(matrix, y, 0.01, rank=round(8 * len(x) ** 0.5))},
        faster(1),
        lambda result: (
            np.linalg.norm(matrix @ result + 0.01 * result - y) / len(y) ** 0.5,
            1.1e-6,
        ),
        once=True,
        rival=False,
    )
