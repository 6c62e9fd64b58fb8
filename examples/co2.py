"""Fits a composite kernel to Mauna Loa's CO₂, and draws it. Usage: python examples/co2.py [FOLDER]

It needs statsmodels, which ships the data.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from statsmodels.datasets import co2

import gramian as gm
from gramian.sklearn import GaussianProcessRegressor

BLUE, ORANGE = "#2a6fbb", "#e07b00"
CUT = 1992


def draw_forecast(gp, noise, t, ppm):
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    whole, close = figure.subplots(1, 2)
    grid, known = np.linspace(1958, 2002, 1500), t[:, 0] < CUT
    mean, variance = gp.predict(grid[:, None])
    margin = 2 * np.sqrt(variance + noise)
    for axes in whole, close:
        axes.fill_between(grid, mean - margin, mean + margin, color=BLUE, alpha=0.2, label="± 2σ")
        axes.plot(grid, mean, color=BLUE, linewidth=0.8, label="mean")
        axes.scatter(t[known], ppm[known], s=3, c="black", label="fitted", zorder=3)
        axes.scatter(t[~known], ppm[~known], s=5, c=ORANGE, label="held out", zorder=3)
    whole.set(xlabel="year", ylabel="CO₂, ppm")
    close.set(xlabel="year", xlim=(1989, 2002), ylim=(347, 380))
    whole.legend(frameon=False)
    return figure


def draw_parts(parts, t, weights):
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    for axes, (name, part) in zip(figure.subplots(1, 3), parts.items(), strict=True):
        grid = np.linspace(1988 if name == "seasons" else 1958, CUT, 800)
        axes.plot(grid, part.lazy(grid[:, None], t) @ weights, color=BLUE, linewidth=1)
        axes.set(title=name, xlabel="year")
    figure.axes[0].set_ylabel("ppm")
    return figure


def fitted_term(term, place, fitted):
    """A term of the sum, with the parameters that it has at that place in the fitted kernel."""
    return term.replace(**{name: fitted.parameters[f"{place}__{name}"] for name in term.parameters})


monthly = co2.load().data["co2"].resample("MS").mean().dropna()
t = (monthly.index.year + (monthly.index.month - 0.5) / 12).to_numpy()[:, None]
ppm, known = monthly.to_numpy(), t[:, 0] < CUT
level = ppm[known].mean()

trend = 50**2 * gm.RBF(lengthscale=50)
seasons = 2**2 * gm.RBF(lengthscale=100) * gm.Periodic(period=1)
irregularities = 0.5**2 * gm.Matern(nu=1.5, lengthscale=1)
model = GaussianProcessRegressor(trend + seasons + irregularities, noise=0.05, restarts=0)
model.fit(t[known], ppm[known] - level)

gp = gm.GaussianProcess(model.kernel_, t[known], ppm[known], model.noise_, mean=level)
mean, variance = gp.predict(t[~known])
errors = ppm[~known] - mean
within = np.mean(errors**2 < 4 * (variance + model.noise_))
print(*(f"{name:18}{value:.5g}" for name, value in model.kernel_.parameters.items()), sep="\n")
print(f"noise {model.noise_:.3f}, log likelihood {gp.log_likelihood():.1f}")
print(f"forecast: RMSE {np.sqrt(np.mean(errors**2)):.1f} ppm, {within:.0%} within 2σ")

terms = {"trend": trend, "seasons": seasons, "irregularities": irregularities}
parts = {name: fitted_term(terms[name], place, model.kernel_) for place, name in enumerate(terms)}
weights = gm.solve(model.kernel_.lazy(t[known]), ppm[known] - level, model.noise_)[0]
folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
draw_forecast(gp, model.noise_, t, ppm).savefig(folder / "co2-forecast.png", dpi=110)
draw_parts(parts, t[known], weights).savefig(folder / "co2-parts.png", dpi=110)
