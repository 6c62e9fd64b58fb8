"""How closely two approximate feature maps match a kernel, on scikit-learn's digits."""

import numpy as np
from sklearn.datasets import load_digits

import gramian as gm

X = load_digits().data[:600]
k = gm.RBF(lengthscale=gm.median_distance(X))
K = k(X)

for width in (16, 64, 256):
    for phi in (gm.RandomFourier(k, n_features=width), gm.Nystroem(k, X, rank=width)):
        features = phi(X)
        error = np.linalg.norm(features @ features.T - K) / np.linalg.norm(K)
        print(f"{type(phi).__name__:13} {width:3} columns: relative error {error:.4f}")
