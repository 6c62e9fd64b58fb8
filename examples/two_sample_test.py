"""Do two sets of images come from one distribution? The MMD test on scikit-learn's digits."""

import numpy as np
from sklearn.datasets import load_digits

import gramian as gm

X, digit = load_digits(return_X_y=True)
threes, eights = np.random.default_rng(0).permutation(X[digit == 3]), X[digit == 8]
k = gm.RBF(lengthscale=gm.median_distance(X))

for name, other in {"other threes": threes[90:], "eights": eights}.items():
    statistic, pvalue = gm.mmd_test(k, threes[:90], other, permutations=499)
    print(f"threes against {name}: p = {pvalue:.3f}, MMD² = {statistic:.4f}")

fives = X[digit == 5]
print(f"MMD² alone, threes against fives: {gm.mmd2(k, threes, fives):.4f}")
