"""Exact kernel ridge regression in far less memory than the matrix would take."""

import numpy as np
from sklearn.datasets import make_friedman1

import gramian as gm

X, y = make_friedman1(n_samples=5500, n_features=5, noise=0.1, random_state=0)
(X, X_test), (y, y_test) = np.split(X, [5000]), np.split(y, [5000])

k = gm.RBF(lengthscale=1.0)
alpha, info = gm.solve(k.lazy(X), y - y.mean(), ridge=1e-3, max_memory="40MB")  # K is 200 MB
predicted = k.lazy(X_test, X) @ alpha + y.mean()

print(f"{info.iterations} iterations, relative residual {info.residual:.0e}")
print(f"test RMSE {np.sqrt(np.mean((predicted - y_test) ** 2)):.2f}, for noise of 0.10")
