"""The first call

A fresh process imports the compiler and compiles its first kernel. `import gramian` is off the
clock. A time is the median of three processes.
"""

import statistics
import sys

import gramian as gm
from benchmarks import points
from benchmarks.processes import in_fresh_process
from benchmarks.rows import figure
from gramian._bench.measure.timing import timed
from gramian._bench.units import format_time


def first_call():
    for d in (3, 64):
        seconds = statistics.median(in_fresh_process(_first_product, d) for _ in range(3))
        title = f"A process's first RBF `K @ v`, 500×500, d = {d}, float32"
        yield figure(title, seconds, format_time, most=0.3, headline=d == 3)


def long_sum():
    seconds = in_fresh_process(_first_product, 3, 400)
    yield figure("The same for a sum of 400 RBF kernels, d = 3", seconds, format_time, most=1.0)


def _first_product(d, terms=1):
    x = points.normal(500, d, "float32")
    assert "llvmlite" not in sys.modules, "importing it belongs on the clock"
    kernels = (gm.RBF(gamma=(1 + term) / d) for term in range(terms))
    return timed(lambda: sum(kernels).lazy(x) @ x[:, 0])[0]
