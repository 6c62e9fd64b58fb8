"""CPU targets for a whole fresh process: its memory, and its first call."""

import functools
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from racing import Checked, Row, Sections

from gramian._arrays.memory import format_bytes
from gramian._bench import data
from gramian._bench.measure import oracle, timing
from gramian._bench.units import format_time

# A fresh process, so that nothing but gramian and its inputs counts. ru_maxrss would not do:
# Linux carries it over from the parent.
PEAK_SCRIPT = """
import re, sys
from pathlib import Path
import numpy as np
import gramian as gm

n, d = map(int, sys.argv[1:])
rng = np.random.default_rng(0)
x, y, v = (rng.standard_normal(shape, np.float32) for shape in ((n, d), (n, d), n))
gm.RBF(gamma=1 / d).lazy(x, y) @ v
print(re.search(r"VmHWM:\\s*(\\d+) kB", Path("/proc/self/status").read_text())[1])
"""

FIRST_CALL_SCRIPT = """
import sys, time
import numpy as np
import gramian as gm

inputs, output, operation, lengthscale = sys.argv[1:]
with np.load(inputs) as arrays:
    x, y, v = (arrays[name] for name in "xyv")
assert "llvmlite" not in sys.modules, "importing llvmlite belongs on the clock"
start = time.perf_counter()
kernel = gm.RBF(lengthscale=float(lengthscale))
result = kernel(x, y) if operation == "dense" else kernel.lazy(x, y) @ v
print(time.perf_counter() - start, kernel.lazy(x, y).plan.engine)
np.save(output, result)
"""


class Process(Sections):
    def peak(self):
        problem = self._problem(100_000, 8, operation="product")
        command = [sys.executable, "-c", PEAK_SCRIPT, str(problem.n), str(problem.d)]
        seconds, output = timing.timed(lambda: subprocess.check_output(command))
        peak = 1024 * int(output)
        detail = f"the process ran for {format_time(seconds)}"
        yield Row(str(problem), "process under 250 MB", format_bytes(peak), detail, peak < 250e6)

    def first(self):
        for operation in ("dense", "product"):
            for d in (3, 64):
                with tempfile.TemporaryDirectory() as folder:
                    yield self._first_call(self._problem(500, d, operation=operation), Path(folder))

    def _first_call(self, problem, folder):
        inputs, given, output = data.inputs_for(problem), folder / "in.npz", folder / "out.npy"
        np.savez(given, **inputs._asdict())
        arguments = map(str, (given, output, problem.operation, problem.lengthscale))
        command = [sys.executable, "-c", FIRST_CALL_SCRIPT, *arguments]
        run = functools.partial(subprocess.check_output, command, text=True)
        timing.settle()
        answers = [run().split() for _ in range(self.rounds)]
        times, engine = [float(seconds) for seconds, _ in answers], answers[0][1]
        sample, median = oracle.sample(problem, inputs), statistics.median(times)
        checked = Checked(run, sample.error(np.load(output)[sample.index]), sample.limit)
        detail = f"{engine} engine; at worst {format_time(max(times))}; {checked.note}"
        met = checked.right and median < 0.3
        return Row(str(problem), "first call under 0.3 s", format_time(median), detail, met)
