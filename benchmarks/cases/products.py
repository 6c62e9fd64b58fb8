"""Products and reductions

The matrix is never stored. Peers that can only make a matrix reduce it in strips of rows.
"""

import gramian as gm
from benchmarks import exact, points
from benchmarks.processes import in_fresh_process, peak_of_process
from benchmarks.races import against, problem, race
from benchmarks.rows import faster, figure, within
from gramian._arrays.memory import format_bytes
from gramian._bench.cases import DTYPES


def formula():
    for operation in ("product", "logsumexp"):
        for d in (3, 32):
            own = problem(4096, d, operation=operation)
            yield against(
                own, ["jax-highest", "torch"], faster(1), headline=d == 3 and operation == "product"
            )


def keops():
    for d, factor in ((3, 5), (32, 15)):
        own = problem(4096, d, operation="product")
        yield against(own, ["keops"], faster(factor), headline=d == 3)


def average():
    for dtype in DTYPES:
        x, y = (points.normal(points.size(4096), 3, dtype, seed) for seed in (0, 1))
        matrix, v = gm.RBF(lengthscale=1.2).lazy(x, y), y[:, 0].copy()
        yield race(
            f"RBF `average` on normal data, {points.shape(x)}",
            lambda: matrix.average(v),
            {"`logsumexp`": matrix.logsumexp},
            within(1.3),
            lambda result: exact.rbf_average(result, x, y, 1.2, v),
            rival=False,
        )


def memory():
    n = points.size(100_000)
    yield figure(
        f"A process's peak memory for RBF `K @ v`, {n}×{n}, d = 8, float32",
        in_fresh_process(_peak_of_a_product, n),
        format_bytes,
        most=250e6,
        detail=f"the matrix would take {format_bytes(4 * n * n)}",
        headline=True,
    )


def _peak_of_a_product(n):
    x, y = (points.normal(n, 8, "float32", seed) for seed in (0, 1))
    gm.RBF(gamma=1 / 8).lazy(x, y) @ y[:, 0]
    return peak_of_process()
