"""Seeded points for the targets that the harness' problems do not describe."""

import numpy as np
import scipy.sparse


def normal(n, d, dtype, seed=0):
    return np.random.default_rng(seed).standard_normal((n, d)).astype(dtype)


def csr(n, d, density, dtype, seed=0):
    """Standard normal values in a share `density` of the entries."""
    rng = np.random.default_rng(seed)
    places = rng.choice(n * d, round(n * d * density), replace=False)
    values = rng.standard_normal(len(places)).astype(dtype)
    return scipy.sparse.csr_array((values, np.divmod(places.astype(np.int32), d)), shape=(n, d))
