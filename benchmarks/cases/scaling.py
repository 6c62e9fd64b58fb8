"""Scaling

These take the [routes for large data](scaling.md). Memory is what `tracemalloc` counts.
"""

import tempfile
from pathlib import Path

import numpy as np

import gramian as gm
from benchmarks import exact, points
from benchmarks.processes import allocated, in_fresh_process
from benchmarks.races import race
from benchmarks.rows import faster, figure, within
from gramian._arrays.memory import format_bytes
from gramian._bench.cases import DTYPES
from gramian._bench.measure import timing
from gramian._bench.units import format_count, format_ratio
from gramian._core.options import overridden
from gramian._engines.threads import available_threads


def skipping():
    def product(**private):
        with overridden(**private):
            return gm.RBF(lengthscale=1.0).lazy(x) @ v

    for dtype in DTYPES:
        x = points.real("cities", points.size(50_000), dtype)
        v = points.normal(len(x), 1, dtype)[:, 0]
        yield race(
            f"RBF `K @ v` on {len(x):,} cities, lengthscale 1, {dtype}",
            product,
            {"every pair": lambda: product(skipping="never")},
            faster(5),
            lambda result: exact.rbf_product(result, x, x, 1.0, v),
            rival=False,
        )


def growth():
    sides = [points.normal(points.size(n), 3, "float32") for n in (5000, 50_000)]
    gm.RBF(lengthscale=1.2).lazy(sides[0]) @ sides[0][:, 0]
    before, after = (allocated(lambda: gm.RBF(lengthscale=1.2).lazy(x) @ x[:, 0])[0] for x in sides)
    title = f"RBF `K @ v`, {points.shape(sides[1])}: memory over a tenth's"
    detail = f"{format_bytes(after)} against {format_bytes(before)}"
    yield figure(title, after / before, format_ratio, 10, detail)


def projection():
    x, y = (points.normal(points.size(30_000), 3, "float32", seed) for seed in (0, 1))
    matrix = gm.RBF(lengthscale=1.2).lazy(x, y)
    (timed,) = timing.in_turns([lambda: matrix @ y[:, 0]], [], 0, 0)
    rate = len(x) ** 2 / timed.median / available_threads()
    yield figure(
        "A projection, not a measurement: RBF `K @ v` on 10⁹ points, on 1,000 cores",
        1e18 / (1000 * rate) / 86_400,
        "{:.1f} days".format,
        detail=f"from {format_count(rate)} pairs a second a core at {points.shape(x)}; "
        "10⁸ points take a hundredth; the network is ignored",
    )


def streaming():
    x, y = (points.normal(points.size(12_000), 16, "float32", seed) for seed in (0, 1))
    with tempfile.TemporaryDirectory() as folder:
        out = np.memmap(Path(folder, "out"), np.float32, "w+", shape=(len(x), len(y)))
        peak, _ = allocated(lambda: gm.RBF(lengthscale=3)(x, y, out=out, max_memory=64e6))
        error, limit = exact.rbf(out, x, y, 3)
        title = f"RBF `k(X, Y)` into a memmap of {format_bytes(out.nbytes)}"
    yield figure(f"{title}: error", error, "{:.0e}".format, most=limit)
    yield figure(f"{title}: memory", peak, format_bytes, most=64e6)


def dask():
    yield in_fresh_process(_on_two_workers)  # the runner's own may start no processes


def _on_two_workers():
    import dask.array as da
    from distributed import Client, LocalCluster

    x, kernel = points.normal(points.size(60_000), 3, "float32"), gm.RBF(lengthscale=1.2)
    v, quiet = x[:, 0].copy(), {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": quiet}

    def locally():
        with overridden(threads=2):
            return kernel.lazy(x) @ v

    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster):
        return race(
            f"RBF `K @ v` on two Dask workers, {points.shape(x)}",
            lambda: (kernel.lazy(da.from_array(x)) @ v).compute(),
            {"two threads": locally},
            within(1.25),
            lambda result: exact.rbf_product(result, x, x, 1.2, v),
            rival=False,
        )
