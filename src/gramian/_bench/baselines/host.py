"""Baselines that take NumPy arrays."""

import functools
import math
from typing import Any

import numpy as np

from gramian._bench import user_code
from gramian._bench.baselines.strips import from_matrix, in_strips
from gramian._bench.cases import Problem
from gramian._bench.errors import JobError
from gramian._bench.runtimes import Runtime, Solver
from gramian._engines.threads import available_threads


def numpy(problem: Problem) -> tuple[Runtime, Solver]:
    def logs(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        x_norms = (x**2).sum(axis=1)
        y_norms = (y**2).sum(axis=1)
        return -problem.gamma * (x_norms[:, None] + y_norms - 2 * (x @ y.T))

    def logsumexp(x: np.ndarray, y: np.ndarray, *_: Any) -> np.ndarray:
        terms = logs(x, y)
        peak = terms.max(axis=1)
        return peak + np.log(np.exp(terms - peak[:, None]).sum(axis=1))

    solvers = from_matrix(problem, lambda x, y: np.exp(logs(x, y)), np.concatenate)
    solvers["logsumexp"] = in_strips(problem, logsumexp, np.concatenate)
    return Runtime(), solvers[problem.operation]


def scipy(problem: Problem) -> tuple[Runtime, Solver]:
    from scipy.spatial import KDTree, distance
    from scipy.special import logsumexp

    threads, shape = available_threads(), (problem.n, problem.neighbours)

    def logs(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return -problem.gamma * distance.cdist(x, y, "sqeuclidean")

    def knn(x: np.ndarray, y: np.ndarray, *_: Any) -> tuple[np.ndarray, ...]:
        found = KDTree(y).query(x, problem.neighbours, workers=threads)
        return tuple(part.reshape(shape) for part in found)

    solvers = from_matrix(problem, lambda x, y: np.exp(logs(x, y)), np.concatenate)
    solvers["logsumexp"] = in_strips(
        problem, lambda x, y, u, v: logsumexp(logs(x, y), axis=1), np.concatenate
    )
    solvers["knn"] = knn
    return Runtime(), solvers[problem.operation]


def sklearn(problem: Problem) -> tuple[Runtime, Solver]:
    from sklearn.metrics.pairwise import rbf_kernel
    from sklearn.neighbors import KernelDensity, NearestNeighbors

    density = KernelDensity(bandwidth=problem.lengthscale)
    normaliser = math.log(problem.m) + problem.d / 2 * math.log(math.pi / problem.gamma)
    search = NearestNeighbors(n_neighbors=problem.neighbours, n_jobs=available_threads())
    matrix = functools.partial(rbf_kernel, gamma=problem.gamma)
    solvers = from_matrix(problem, matrix, np.concatenate)
    solvers["logsumexp"] = lambda x, y, u, v: density.fit(y).score_samples(x) + normaliser
    solvers["knn"] = lambda x, y, u, v: search.fit(y).kneighbors(x)
    return Runtime(), solvers[problem.operation]


def faiss(problem: Problem) -> tuple[Runtime, Solver]:
    import faiss

    def knn(x: np.ndarray, y: np.ndarray, *_: Any) -> tuple[np.ndarray, np.ndarray]:
        squares, indices = faiss.knn(x, y, problem.neighbours)
        return np.sqrt(squares), indices

    return Runtime(), knn


def users(name: str, problem: Problem) -> tuple[Runtime, Solver]:
    function = user_code.function(name)

    def matrix(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        # Converting also waits for a library that returns before it has finished.
        result = np.asarray(function.call(x, y, problem.gamma))
        if result.shape != (len(x), len(y)):
            raise JobError("failed", f"the matrix has shape {result.shape}, not {(len(x), len(y))}")
        return result

    solvers = from_matrix(problem, matrix, np.concatenate) if function.gives_matrix else {}
    if function.gives_product:
        solvers["product"] = lambda x, y, u, v: np.asarray(function.call(x, y, problem.gamma, v))
    if problem.operation not in solvers:
        raise JobError("skipped", "this function needs V, so it gives only products")
    return Runtime(), solvers[problem.operation]
