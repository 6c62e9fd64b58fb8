"""Nearest neighbours

Each point gets its ten nearest. A tree's time includes building it.
"""

import numpy as np

import gramian as gm
from benchmarks import exact, points
from benchmarks.races import against, problem, race
from benchmarks.rows import faster, within


def normal():
    yield against(problem(4096, 3, operation="knn"), ["scipy", "keops", "faiss"], faster(1))
    yield against(problem(4096, 32, operation="knn"), ["sklearn", "torch", "faiss"], faster(2))


def trees():
    from pykdtree.kdtree import KDTree

    for name, x in (
        ("cities", points.real("cities", points.size(234_908))),
        ("normal points", points.normal(points.size(200_000), 3)),
        ("normal points", points.normal(points.size(20_000), 3)),
        ("diamonds", points.diamonds(points.size(53_940))[0]),
    ):
        yield race(
            f"`knn` of {name}, {points.shape(x)}",
            lambda x=x: gm.knn(x, x, k=10),
            {"pykdtree": lambda x=x: KDTree(x).query(x, k=10)},
            faster(1),
            lambda result, x=x: exact.nearest(result, x, x),
        )


def mnist():
    import faiss

    x = points.real("mnist", points.size(5000), "float32")
    y = x[::-1].copy()
    yield race(
        f"10 nearest on MNIST, {points.shape(x)}",
        lambda: gm.knn(x, y, 10),
        {"faiss": lambda: faiss.knn(x, y, 10)},
        faster(1.2),
        lambda result: exact.nearest(result, x, y),
    )


def ties():
    plain, kernel = points.normal(points.size(3000), 64, "float32"), gm.RBF(lengthscale=6)
    x = plain[np.random.default_rng(0).integers(2, size=len(plain))]
    yield race(
        f"RBF `topk(5)` on two distinct rows, {points.shape(x)}",
        lambda: kernel.lazy(x).topk(5),
        {"normal data": lambda: kernel.lazy(plain).topk(5)},
        within(2),
        lambda result: exact.rbf_topk(result, x, x, 6),
        rival=False,
    )


def many():
    x, kernel = points.normal(points.size(2000), 16, "float32"), gm.RBF(lengthscale=3)
    count = len(x) // 4
    yield race(
        f"RBF `topk({count})` on normal data, {points.shape(x)}",
        lambda: kernel.lazy(x).topk(count),
        {"`k(X)` and `argpartition`": lambda: np.argpartition(kernel(x), -count)[:, -count:]},
        within(2),
        lambda result: exact.rbf_topk(result, x, x, 3),
        rival=False,
    )
