"""The cases' inputs: seeded points and real data sets."""

import os
from pathlib import Path

import numpy as np
import scipy.sparse

# The runner's settings go through the environment, so that every process it starts has them.
DATA, OUT, SHRINK = (f"GRAMIAN_BENCHMARK_{name}" for name in ("DATA", "OUT", "SHRINK"))
FILES = {"cities": "cities.npz", "diamonds": "diamonds.npz", "mnist": "mnist5k.npz"}


def size(n):
    """n, or less in a trial run."""
    return max(n // int(os.environ.get(SHRINK, 1)), min(n, 10))


def normal(n, d, dtype="float64", seed=0):
    return np.random.default_rng(seed).standard_normal((n, d)).astype(dtype)


def csr(n, d, density, dtype, seed=0):
    """Standard normal values in a share `density` of the entries."""
    rng = np.random.default_rng(seed)
    places = rng.choice(n * d, round(n * d * density), replace=False)
    values = rng.standard_normal(len(places)).astype(dtype)
    return scipy.sparse.csr_array((values, np.divmod(places.astype(np.int32), d)), shape=(n, d))


def path_of(name):
    path = Path(os.environ.get(DATA, "."), FILES[name])
    if not path.is_file():
        raise FileNotFoundError(f"{path.name} is missing: give its folder with --data")
    return path


def real(name, n=None, dtype="float64"):
    """n rows of one of `FILES`, or all of them, in a seeded order."""
    with np.load(path_of(name)) as stored:
        return np.random.default_rng(0).permutation(stored["X"])[:n].astype(dtype)


def diamonds(n=None):
    """The features and the logarithm of the price, all standardised, in a seeded order."""
    with np.load(path_of("diamonds")) as stored:
        columns = np.random.default_rng(0).permutation(np.c_[stored["X"], np.log(stored["y"])])
    columns = ((columns - columns.mean(axis=0)) / columns.std(axis=0))[:n]
    return np.ascontiguousarray(columns[:, :-1]), np.ascontiguousarray(columns[:, -1])


def shape(x):
    """For a row's title."""
    return f"{x.shape[0]}×{x.shape[0]}, d = {x.shape[1]}, {x.dtype}"
