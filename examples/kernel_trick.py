"""Draws why kernels work. Usage: python examples/kernel_trick.py [FOLDER]"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import make_circles
from sklearn.svm import SVC

import gramian as gm

CLASSES = [("outer", "#2a6fbb", "o"), ("inner", "#e07b00", "^")]


def scatter(axes, points, labels):
    for label, (name, colour, marker) in enumerate(CLASSES):
        axes.scatter(*points[labels == label].T, s=12, c=colour, marker=marker, label=name)


def best_plane(features, labels):
    """The share of points that a linear classifier puts on the right side."""
    return SVC(kernel="linear", C=10).fit(features, labels).score(features, labels)


def draw_lifted_circles(X, labels):
    maps = {
        ("x₁", "x₂", "x₁x₂"): np.column_stack([X, X[:, 0] * X[:, 1]]),
        ("x₁²", "√2·x₁x₂", "x₂²"): gm.Polynomial(degree=2, coef0=0).features(X),
    }
    figure = Figure(figsize=(12, 4.2))
    figure.subplots_adjust(left=0.06, right=0.95, bottom=0.12, top=0.86, wspace=0.2)
    flat = figure.add_subplot(1, 3, 1, aspect="equal", xlabel="x₁", ylabel="x₂")
    scatter(flat, X, labels)
    flat.set_title(f"The data\na line gets {best_plane(X, labels):.0%} right")
    flat.legend(loc="upper right", frameon=False, borderpad=0, handletextpad=0)
    for place, (names, features) in enumerate(maps.items(), 2):
        axes = figure.add_subplot(1, 3, place, projection="3d")
        scatter(axes, features, labels)
        verdict = f"a plane gets {best_plane(features, labels):.0%} right"
        axes.set(xlabel=names[0], ylabel=names[1], zlabel=names[2])
        axes.set_title(f"({', '.join(names)})\n{verdict}")
        axes.locator_params(nbins=2)
        axes.view_init(elev=16, azim=-66)
        axes.set_box_aspect(None, zoom=1.05)
        print(f"({', '.join(names)}): {verdict}")
    return figure


def draw_interval(a=-1.0, b=2.0):
    x = np.linspace(-2.95, 3.95, 24) + 0.1
    labels = ((a < x) & (x < b)).astype(int)
    figure = Figure(figsize=(8, 2.8), layout="constrained")
    line, lifted = figure.subplots(1, 2, sharex=True)
    scatter(line, np.column_stack([x, 0 * x]), labels)
    line.set(title="No single threshold on x separates them", yticks=[], xlabel="x")
    line.set_xticks([a, b], ["a", "b"])
    line.legend(frameon=False)
    scatter(lifted, np.column_stack([x, (x - a) * (x - b)]), labels)
    lifted.axhline(0, color="0.3", linewidth=1)
    lifted.set(title="The sign of (x − a)(x − b) does", xlabel="x", ylabel="(x − a)(x − b)")
    return figure


def draw_boundaries(X, labels):
    kernels = {
        "Linear()": gm.Linear(),
        "Polynomial(degree=2)": gm.Polynomial(degree=2),
        "RBF(gamma=2)": gm.RBF(gamma=2),
    }
    grid = np.meshgrid(*2 * [np.linspace(-1.3, 1.3, 60)])
    queries = np.column_stack([axis.ravel() for axis in grid])
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    for axes, (name, k) in zip(figure.subplots(1, 3), kernels.items(), strict=True):
        model = SVC(kernel=k).fit(X, labels)
        margin = model.decision_function(queries).reshape(grid[0].shape)
        colours = [colour for _, colour, _ in CLASSES]
        axes.contourf(*grid, margin, levels=[-1e9, 0, 1e9], colors=colours, alpha=0.15)
        axes.contour(*grid, margin, levels=[0], colors="0.3", linewidths=1)
        scatter(axes, X, labels)
        verdict = f"{name}: {model.score(X, labels):.0%} right"
        axes.set(title=verdict, aspect="equal", xticks=[], yticks=[])
        print(verdict)
    return figure


folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)
circles = make_circles(n_samples=200, factor=0.4, noise=0.06, random_state=0)
draw_lifted_circles(*circles).savefig(folder / "lifted-circles.png", dpi=80)
draw_interval().savefig(folder / "interval.png", dpi=80)
draw_boundaries(*circles).savefig(folder / "boundaries.png", dpi=80)
