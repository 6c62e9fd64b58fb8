"""Dense matrices

NumPy and JAX run the three-line norm expansion, JAX under `jit` at its highest precision. PyTorch
runs `cdist`, and the rest in place.
"""

import gramian as gm
from benchmarks import exact, points
from benchmarks.races import against, problem, race
from benchmarks.rows import faster, within
from gramian._bench import data
from gramian._bench.cases import DTYPES

COLUMNS = 300  # that are checked, since long doubles are slow on thousands of features


def formula():
    for dtype in DTYPES:
        for n, d in ((256, 3), (256, 32), (256, 128), (256, 784), (1024, 32), (1024, 784)):
            yield against(problem(n, d, dtype), ["numpy", "jax-highest", "torch"], faster(1))


def bare_product():
    x, y = (points.normal(points.size(4096), 784, "float32", seed) for seed in (0, 1))
    kernel = gm.RBF(lengthscale=28)
    yield race(
        f"RBF matrix on normal data, {points.shape(x)}",
        lambda: kernel(x, y),
        {"`X @ Y.T` alone": lambda: x @ y.T},
        within(1.12),
        lambda result: exact.rbf(result, x, y, 28),
        rival=False,
    )


def scikit_learn():
    for dtype, factors in {"float32": (4, 4, 2.8), "float64": (2.5, 1.8, 1)}.items():
        for d, factor in zip((3, 64, 784), factors, strict=True):
            headline = (dtype, d) in (("float32", 3), ("float32", 784))
            yield against(problem(4096, d, dtype), ["sklearn"], faster(factor), headline=headline)
    yield against(problem(10, 64, "float64"), ["sklearn"], faster(1))


def linear():
    for dtype in DTYPES:
        for d in (3, 784):
            x, y = (points.normal(points.size(2048), d, dtype, seed) for seed in (0, 1))
            for name in ("Linear", "Cosine"):
                yield _against_scikit_learn(name, "normal data", x, y, d)


def sparse():
    for n, d, density, dtype in (
        (300, 5000, 0.01, "float64"),
        (1000, 5000, 0.01, "float32"),
        (4000, 5000, 0.001, "float64"),
    ):
        x, y = (points.csr(points.size(n), d, density, dtype, seed) for seed in (0, 1))
        for name in ("Linear", "Cosine", "RBF"):
            yield _against_scikit_learn(name, f"CSR data at {100 * density:g}%", x, y, d * density)


def _against_scikit_learn(name, kind, x, y, variance):
    from sklearn.metrics import pairwise

    scale = data.lengthscale_for(variance)
    kernel, peer, check = {
        "Linear": (gm.Linear(), pairwise.linear_kernel, exact.linear),
        "Cosine": (gm.Cosine(), pairwise.cosine_similarity, exact.cosine),
        "RBF": (
            gm.RBF(lengthscale=scale),
            lambda x, y: pairwise.rbf_kernel(x, y, gamma=0.5 / scale**2),
            lambda result, x, y: exact.rbf(result, x, y, scale),
        ),
    }[name]
    return race(
        f"{name} matrix on {kind}, {points.shape(x)}",
        lambda: kernel(x, y),
        {"scikit-learn": lambda: peer(x, y)},
        faster(0.97),
        lambda result: check(result[:, :COLUMNS], x, y[:COLUMNS]),
    )


def symmetric():
    for d, dtype in ((3, "float32"), (16, "float32"), (64, "float64"), (784, "float32")):
        x, y = (points.normal(points.size(4096), d, dtype, seed) for seed in (0, 1))
        kernel = gm.RBF(gamma=1 / d)
        yield race(
            f"RBF `k(X)` on normal data, {points.shape(x)}",
            lambda: kernel(x),
            {"`k(X, Y)`": lambda: kernel(x, y)},
            faster(1),
            lambda result: exact.rbf(result, x, x, (d / 2) ** 0.5),
            rival=False,
        )


def distant_clusters():
    plain, kernel = points.normal(points.size(2000), 784), gm.RBF(lengthscale=28)
    x = plain.copy()
    x[::2] += 100
    yield race(
        f"RBF `k(X)` with 100 added to every other row, {points.shape(x)}",
        lambda: kernel(x),
        {"normal data": lambda: kernel(plain)},
        within(2),
        lambda result: exact.rbf(result, x, x, 28),
        rival=False,
    )
