"""One object of each kind that pickles, made with the first release's interface alone.

Run as a script with a file's path, it stores them with whichever gramian is installed.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import gramian as gm
import gramian.pairwise
import gramian.sklearn

X = np.random.RandomState(0).standard_normal((12, 3))
Y = np.random.RandomState(1).standard_normal((7, 3)) + 0.5
TARGETS = np.sin(X[:, 0])
COLUMNS = ["a", "b", "c"]


def instances():
    rbf, matern = gm.RBF(lengthscale=2.0), gm.Matern(nu=1.5, lengthscale=0.5)
    options = {"formulation": "cdist", "backend": "numpy", "device": "cpu", "max_memory": "3MB"}
    try:
        gm.solve(rbf.lazy(X), TARGETS, 0.1, rank=0, max_iterations=1)
    except gm.ConvergenceError as caught:
        error = caught.with_traceback(None)  # once imported, Dask would store it
    return {
        "rbf": rbf,
        "per feature": gm.RBF(lengthscale=[1.0, 2.0, 3.0]),
        "matern": matern,
        "laplacian": gm.Laplacian(gamma=0.3),
        "rational quadratic": gm.RationalQuadratic(lengthscale=2.0, alpha=3.0),
        "periodic": gm.Periodic(period=3.0, lengthscale=2.0),
        "linear": gm.Linear(),
        "polynomial": gm.Polynomial(degree=3, gamma=0.5, coef0=2.0),
        "sigmoid": gm.Sigmoid(gamma=0.5, coef0=0.25),
        "cosine": gm.Cosine(),
        "chi2": gm.Chi2(gamma=0.5),
        "additive chi2": gm.AdditiveChi2(),
        "sum": rbf + matern,
        "product": rbf * matern,
        "multiple": 3 * rbf,
        "nested": 2 * (3 * (rbf + matern)) * gm.Linear() + rbf,
        "points": gm.Points(pd.DataFrame(X, columns=COLUMNS)),
        "symmetric matrix": rbf.lazy(X),
        "matrix": rbf.lazy(X, gm.Points(Y), **options),
        "method": rbf.lazy(X, Y).matvec,
        "plan": rbf.lazy(X, Y, **options).plan,
        "fourier": gm.RandomFourier(2 * rbf, 8, seed=3),
        "nystroem": gm.Nystroem(rbf, X, 5),
        "info": gm.solve(rbf.lazy(X), TARGETS, 0.1)[1],
        "error": error,
        "test": gm.mmd_test(rbf, X, Y + 5, permutations=9),
        "ridge estimator": gramian.sklearn.KernelRidge(0.1, kernel=rbf).fit(X, TARGETS),
        "nystroem estimator": gramian.sklearn.Nystroem(rbf, n_components=5, random_state=0).fit(X),
        "unfitted estimator": gramian.sklearn.Nystroem(rbf),
    }


def globals_():
    exported = {name: getattr(gm, name) for name in gm.__all__}
    methods = [gm.KernelMatrix.to_dense, gm.Points.__len__, gm.Kernel.lazy, gm.RBF.profile]
    return exported | {method.__qualname__: method for method in methods}


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(pickle.dumps(instances() | {"globals": globals_()}, 4))
