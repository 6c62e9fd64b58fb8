"""Real and awkward data

The usual formula loses its digits on [offset and clustered data](benchmarking.md#data), and on a
map. A row names each peer that is past the [accuracy promise](accuracy.md), with its error.
"""

from benchmarks import points
from benchmarks.races import against, problem
from benchmarks.rows import faster
from gramian._bench import data
from gramian._bench.cases import DTYPES

PEERS = ["numpy", "sklearn", "jax-highest", "torch"]


def awkward():
    for dtype in DTYPES:
        for kind in ("offset", "clustered"):
            yield against(problem(2048, 32, dtype, data=kind), PEERS, faster(1))


def real():
    for name, lengthscale in (("cities", 1.0), ("diamonds", None), ("mnist", None)):
        file = data.DataFile(points.path_of(name), standardise=name == "diamonds")
        x = data.sides(file).x
        scale = lengthscale or data.lengthscale_for(x.var(axis=0).sum())
        for dtype in DTYPES if name == "cities" else ["float32"]:
            own = problem(2048, x.shape[1], dtype, data=name, lengthscale=scale)
            yield against(own, PEERS, faster(1), file)
