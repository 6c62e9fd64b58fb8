"""Methods

Diamonds are standardised, with the logarithm of the price as the target, in float64. The kernel is
RBF with γ = 0.05, and the ridge is 0.01.
"""

import numpy as np

import gramian as gm
from benchmarks import points
from benchmarks.races import race
from benchmarks.rows import faster

GAMMA, RIDGE = 0.05, 0.01


def ridge():
    from sklearn.kernel_ridge import KernelRidge

    import gramian.sklearn

    x, y = points.diamonds(points.size(6000))
    ours, theirs = (
        gramian.sklearn.KernelRidge(RIDGE, kernel=gm.RBF(gamma=GAMMA)),
        KernelRidge(RIDGE, kernel="rbf", gamma=GAMMA),
    )
    ours.fit(x[: len(x) // 2], y[: len(x) // 2])
    yield race(
        f"`KernelRidge.fit` on {len(x):,} diamonds",
        lambda: ours.fit(x, y),
        {"scikit-learn": lambda: theirs.fit(x, y)},
        faster(1),
        lambda model: (np.abs(model.predict(x[:500]) - theirs.predict(x[:500])).max(), 1e-3),
        once=True,
    )


def nystroem():
    """gramian's pivots need fewer columns for the same error, the trace of K − ΦΦᵀ."""
    from sklearn.kernel_approximation import Nystroem

    import gramian.sklearn

    x, columns = points.diamonds(points.size(30_000))[0], points.size(300)
    theirs = Nystroem(gamma=GAMMA, n_components=columns, random_state=0)

    def features(rank):
        kernel = gm.RBF(gamma=GAMMA)
        return gramian.sklearn.Nystroem(kernel, n_components=rank, random_state=0).fit_transform(x)

    def errors(found):
        """With the first 1, 2, … columns."""
        return 1 - np.sum(found**2, axis=0).cumsum() / len(x)

    wanted = errors(theirs.fit_transform(x))[-1]
    rank = 1 + int(np.sum(errors(features(2 * columns)) > wanted))
    while errors(features(rank))[-1] > wanted:
        rank += 1 + rank // 50
    yield race(
        f"`Nystroem` on {len(x):,} diamonds, at the error of scikit-learn's {columns} columns",
        lambda: features(rank),
        {"scikit-learn": lambda: theirs.fit_transform(x)},
        faster(1),
        lambda found: (errors(found)[-1], wanted),
        note=f"{rank} columns",
    )


def density():
    from scipy.stats import gaussian_kde

    x = points.real("cities", points.size(5000))
    yield race(
        f"`kde_logpdf` of {len(x):,} cities, at each of them",
        lambda: gm.kde_logpdf(x, x),
        {"SciPy": lambda: gaussian_kde(x.T).logpdf(x.T)},
        faster(5),
        lambda logs: (np.abs(logs[:200] - gaussian_kde(x.T).logpdf(x[:200].T)).max(), 1e-9),
    )
