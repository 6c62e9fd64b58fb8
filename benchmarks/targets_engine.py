"""CPU targets of gramian against itself: the NumPy engine, or an easier call of the same size."""

import functools

import exact
import numpy as np
import points
import scipy.sparse
from racing import Checked, Goal, Sections

import gramian as gm
from gramian._bench import data
from gramian._bench.cases import DTYPES, Case

DIMS = (3, 16, 64, 784)
SPEEDUPS = {
    ("rbf", "float32"): (3, 2.2, 1.3, 1),
    ("rbf", "float64"): (2.5, 1.6, 1.2, 1),
    ("matern52", "float32"): (4.5, 3, 1.8, 1),
    ("matern52", "float64"): (4, 2.8, 1.6, 1),
}
# "No slower", for two calls that may run the very same code, so that only noise parts them.
TIE = 1.03


class Engine(Sections):
    def compiled(self):
        for (kernel, dtype), factors in SPEEDUPS.items():
            for d, factor in zip(DIMS, factors, strict=True):
                problem = self._problem(8192, d, dtype, kernel=kernel, operation="product")
                goal = Goal(factor, "the NumPy engine")
                yield self._against_case(Case(problem, "auto", "numpy"), goal)

    def tiny(self):
        goal = Goal(TIE, "the NumPy engine", within=True)
        for dtype in DTYPES:
            for d in (3, 64):
                yield self._against_case(Case(self._problem(10, d, dtype), "auto", "numpy"), goal)

    def symmetric(self):
        n, goal = self._size(4096), Goal(TIE, "k(X, Y)", within=True)
        for dtype in DTYPES:
            for d in DIMS:
                x, y = (points.normal(n, d, dtype, seed) for seed in (0, 1))
                scale = data.lengthscale_for(d)
                other = functools.partial(gm.RBF(lengthscale=scale), x, y)
                yield self._duel(
                    _case("k(X)", "normal data", x), goal, _matrix(x, scale), other, "k(X, Y)"
                )

    def cliffs(self):
        for dtype in DTYPES:
            yield self._two_rows(dtype)
            yield self._long_topk(dtype)
            yield self._dense_column(dtype)
        yield self._two_clusters()

    def _cliff(self, case, ours, neighbour, name):
        return self._duel(case, Goal(2, name, within=True), ours, neighbour, "neighbour")

    def _two_rows(self, dtype):
        plain, scale = points.normal(self._size(3000), 64, dtype), data.lengthscale_for(64)
        x = plain[np.random.default_rng(0).integers(2, size=len(plain))]
        case = _case("topk(5)", "two distinct rows", x)
        return self._cliff(case, _topk(x, scale, 5), _topk(plain, scale, 5).run, "normal data")

    def _long_topk(self, dtype):
        x, scale = points.normal(self._size(2000), 16, dtype), data.lengthscale_for(16)
        kernel, count = gm.RBF(lengthscale=scale), len(x) // 4
        return self._cliff(
            _case(f"topk({count})", "normal data", x),
            _topk(x, scale, count),
            lambda: np.argpartition(kernel(x), -count, axis=1)[:, -count:],
            "k(X) and argpartition",
        )

    def _dense_column(self, dtype):
        n, d, density = self._size(1000), 5000, 0.01
        rest, scale = points.csr(n, d - 1, density, dtype), data.lengthscale_for(d * density)
        columns = (scipy.sparse.csr_array(points.normal(n, 1, dtype) + at) for at in (2000, 0))
        x, plain = (scipy.sparse.hstack([column, rest], format="csr") for column in columns)
        case = _case("k(X)", "CSR data at 1% with a dense column near 2,000", x)
        return self._cliff(case, _matrix(x, scale), _matrix(plain, scale).run, "that column near 0")

    def _two_clusters(self):
        plain = points.normal(self._size(3000), 784, "float64")
        x = plain.copy()
        x[::2] += 100
        case = _case("k(X)", "data with 100 added to every other row", x)
        return self._cliff(case, _matrix(x, 28), _matrix(plain, 28).run, "normal data")

    def skipping(self):
        n, rng = self._size(25_000), np.random.default_rng(0)
        band = np.column_stack([rng.uniform(0, 3e7, n), rng.normal(0, 18, n)])
        weights, goal = rng.standard_normal(n), Goal(5, "lengthscales [4e7, 10]")
        for dtype in DTYPES:
            x, v = band.astype(dtype), weights.astype(dtype)
            short, long = (_product(x, np.array([first, 10]), v) for first in (4e4, 4e7))
            case = _case("product", "a long band, lengthscales [4e4, 10]", x)
            yield self._duel(case, goal, short, long.run, "[4e7, 10]")

    def reductions(self):
        for dtype in DTYPES:
            for d in (3, 32):
                yield from self._reductions(points.normal(self._size(8192), d, dtype))

    def _reductions(self, x):
        y, v, scale = x[::-1] + 0.1, x[:, 0].copy(), data.lengthscale_for(x.shape[1])
        matrix = gm.RBF(lengthscale=scale).lazy(x, y)
        ours = Checked.of(lambda: matrix.average(v), exact.rbf_average, x, y, scale, v)
        goal = Goal(1.3, "logsumexp", within=True)
        yield self._duel(
            _case("average", "normal data", x), goal, ours, matrix.logsumexp, goal.peer
        )
        ours = Checked.of(lambda: gm.knn(x, y, 10), exact.nearest, x, y)
        case, goal = _case("topk(10) as knn", "normal data", x), Goal(TIE, "topk", within=True)
        yield self._duel(case, goal, ours, lambda: matrix.topk(10), goal.peer)


def _case(operation, kind, x):
    n, d = x.shape
    return f"RBF {operation} on {kind}, {n}×{n}, d = {d}, {x.dtype}"


def _matrix(x, scale):
    kernel = gm.RBF(lengthscale=scale)
    return Checked.of(lambda: kernel(x), exact.rbf, x, x, scale)


def _topk(x, scale, count):
    kernel = gm.RBF(lengthscale=scale)
    return Checked.of(lambda: kernel.lazy(x).topk(count), exact.rbf_topk, x, x, scale)


def _product(x, scale, v):
    kernel = gm.RBF(lengthscale=scale)
    return Checked.of(lambda: kernel.lazy(x) @ v, exact.rbf_product, x, x, scale, v)
