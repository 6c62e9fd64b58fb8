"""Measure gramian's speed and memory targets, and print each beside its figure in Markdown.

    python benchmarks/targets.py --data cities.npz lengthscale=1 --data diamonds.npz standardise
    python benchmarks/targets.py dense small
    python benchmarks/targets.py --gpu

gramian and its peer take turns within one process, and every result of gramian's is checked against
the oracle. The exit status is 1 if a target is missed or could not be measured.
"""

import argparse
import contextlib
import dataclasses
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gramian._bench import data, machine, memory, oracle, timing
from gramian._bench.baselines import BASELINES
from gramian._bench.calls import prepared
from gramian._bench.cases import DTYPES, Case, Problem, usual_engine
from gramian._bench.errors import BenchError
from gramian._bench.runtimes import JaxRuntime
from gramian._bench.units import format_error, format_ratio, format_time
from gramian._memory import format_bytes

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


class Row(NamedTuple):
    case: str
    target: str
    measured: str
    detail: str
    met: bool


class Targets:
    """Each public method is a section, and yields its rows."""

    def __init__(self, device, rounds=5, shrink=1, files=()):
        self.device, self.rounds, self.shrink, self.files = device, rounds, shrink, files
        self.engine = usual_engine(device)
        self.first_calls = {}

    def _problem(self, n, d, dtype="float32", **fields):
        n = max(n // self.shrink, min(n, 10))
        fields.setdefault("lengthscale", data.lengthscale_for(d))
        return Problem(n=n, m=n, d=d, dtype=dtype, device=self.device, **fields)

    @contextlib.contextmanager
    def _auto(self, problem, file=None):
        """gramian's default call, warm, with whether it was right and a note on its error."""
        inputs = data.inputs_for(problem, file)
        sample = oracle.sample(problem, inputs)
        with prepared(Case(problem, "auto", self.engine), inputs) as call:
            first, result = timing.timed(call.run)
            self.first_calls.setdefault(problem, first)
            error = sample.error(call.runtime.take(result, sample.index))
            del result
            right = error <= sample.limit
            yield call, right, f"error {format_error(error)}{'' if right else ', WRONG'}"

    def _race(self, problem, other, name, file=None):
        """How many times as fast as `other` gramian is, the details, and whether it is right."""
        with self._auto(problem, file) as (call, right, note):
            other()
            ours, theirs = timing.interleave([call.run, other], self.rounds)
        detail = f"{format_time(ours.median)}; {name} {format_time(theirs.median)}; {note}"
        return theirs.median / ours.median, detail, right

    def _against(self, problem, peer, factor, file=None):
        baseline = BASELINES[peer]
        target = f"≥ {factor:g}× {baseline.title}"
        if not baseline.installed:
            return Row(str(problem), target, "not measured", f"{baseline.module} is absent", False)
        with prepared(Case(problem, peer), data.inputs_for(problem, file)) as theirs:
            ratio, detail, right = self._race(problem, theirs.run, peer, file)
        return Row(str(problem), target, format_ratio(ratio), detail, right and ratio >= factor)

    def dense(self):
        for dtype, factors in {"float32": (4, 4, 2.8), "float64": (2.5, 1.8, 1)}.items():
            for d, factor in zip((3, 64, 784), factors, strict=True):
                yield self._against(self._problem(8192, d, dtype), "sklearn", factor)

    def product(self):
        for d, factor in ((3, 5), (64, 15)):
            yield self._against(self._problem(8192, d, operation="product"), "keops", factor)

    def peak(self):
        problem = self._problem(100_000, 8, operation="product")
        command = [sys.executable, "-c", PEAK_SCRIPT, str(problem.n), str(problem.d)]
        seconds, output = timing.timed(lambda: subprocess.check_output(command))
        peak = 1024 * int(output)
        detail = f"the process ran for {format_time(seconds)}"
        yield Row(str(problem), "process under 250 MB", format_bytes(peak), detail, peak < 250e6)

    def small(self):
        for n, peer in ((500, "numpy"), (10, "sklearn")):
            for dtype in DTYPES:
                for d in (3, 64):
                    yield self._against(self._problem(n, d, dtype), peer, 1)

    def real(self):
        for file, lengthscale in self.files:
            points = data.load(file)
            rows, d = points.shape
            scale = lengthscale or data.lengthscale_for(points.var(axis=0).sum())
            for dtype in DTYPES:
                fields = {"data": file.name, "lengthscale": scale}
                problem = self._problem(min(rows, 8192), d, dtype, **fields)
                yield self._against(problem, "sklearn", 1, file)

    def million(self):
        problem = self._problem(1_000_000, 3, operation="product")
        with self._auto(problem) as (call, right, note):
            host, device = memory.peak_bytes(call.run, call.runtime)
            seconds = timing.interleave([call.run], self.rounds)[0].median
            # This section runs first, so the device's peak so far is this problem's.
            peak = host if device is None else call.runtime.device_bytes()[1]
        yield Row(str(problem), "under 0.4 s", format_time(seconds), note, right and seconds < 0.4)
        detail = "inputs and compiling included"
        yield Row(str(problem), "under 1 GB", format_bytes(peak), detail, peak < 1e9)

    def formula(self):
        for d, factor in ((3, 2), (64, 1.5), (784, 3)):
            yield self._against(self._problem(32_768, d), "jax-highest", factor)

    def write(self):
        import jax

        runtime = JaxRuntime(self.device)
        outer_sum = jax.jit(lambda u, v: u[:, None] + v)
        for d in (3, 16, 64):
            problem = self._problem(32_768, d)
            u, v = map(runtime.put, data.inputs_for(problem)[2:])
            yield self._within(
                problem, 1.4, "write", lambda u=u, v=v: runtime.wait(outer_sum(u, v))
            )

    def _within(self, problem, factor, name, other):
        ratio, detail, right = self._race(problem, other, name)
        target, met = f"≤ {factor:g}× the {name} time", right and 1 / ratio <= factor
        return Row(str(problem), target, format_ratio(1 / ratio), detail, met)

    def torch(self):
        for d in (3, 64):
            yield self._against(self._problem(262_144, d, operation="product"), "torch", 4)

    def keops(self):
        for n, d, r, dtype, factor in (
            (262_144, 3, 1, "float32", 1.3),
            (262_144, 16, 1, "float32", 4.5),
            (262_144, 64, 1, "float32", 12),
            (65_536, 784, 1, "float32", 15),
            (262_144, 3, 16, "float32", 2),
            (262_144, 64, 16, "float32", 9),
            (131_072, 3, 1, "float64", 1),
            (131_072, 64, 1, "float64", 2),
        ):
            problem = self._problem(n, d, dtype, operation="product", r=r)
            yield self._against(problem, "keops", factor)

    def gradient(self):
        for d in (3, 64):
            forward = self._problem(262_144, d, operation="product")
            with self._auto(forward) as (call, _, _):
                problem = dataclasses.replace(forward, operation="gradient")
                yield self._within(problem, 4, "forward", call.run)

    def first(self):
        """The slowest first call of the sections before it, and of some ragged shapes."""
        for n, d, operation in ((10_007, 5, "dense"), (50_021, 100, "product")):
            with self._auto(self._problem(n, d, operation=operation)):
                pass
        problem, seconds = max(self.first_calls.items(), key=lambda item: item[1])
        case = f"slowest first call of {len(self.first_calls)} problems"
        for limit in (15, 5):
            yield Row(case, f"under {limit} s", format_time(seconds), str(problem), seconds < limit)


SECTIONS = {
    "cpu": ("dense", "product", "peak", "small", "real"),
    "gpu": ("million", "formula", "write", "torch", "keops", "gradient", "first"),
}


def _data_file(path, *settings):
    lengthscale = None
    for setting in settings:
        if setting.startswith("lengthscale="):
            lengthscale = float(setting.removeprefix("lengthscale="))
        elif setting != "standardise":
            raise BenchError(f"--data takes lengthscale=L and standardise, not {setting!r}.")
    file = data.DataFile(Path(path), standardise="standardise" in settings)
    data.load(file)
    return file, lengthscale


def _rows(arguments) -> Iterator[Row]:
    device = "gpu" if arguments.gpu else "cpu"
    if unknown := set(arguments.sections) - set(SECTIONS[device]):
        raise BenchError(f"No section {sorted(unknown)} on the {device}: use {SECTIONS[device]}.")
    files = [_data_file(*words) for words in arguments.data]
    if "real" in arguments.sections and not files:
        raise BenchError("The section 'real' needs at least one --data FILE.")
    described = machine.describe(look_for_gpu=arguments.gpu)
    if arguments.gpu:
        machine.require_gpu(described)
    print(f"{described.name(device)}; {described.software}\n")
    if arguments.shrink > 1:
        print(f"Sizes are divided by {arguments.shrink}, so these are not the targets' figures.\n")
    print("| case | target | measured | gramian; peer | met |\n|---|---|---|---|---|")
    targets = Targets(device, arguments.rounds, arguments.shrink, files)
    for section in SECTIONS[device]:
        if section in arguments.sections or not arguments.sections:
            yield from getattr(targets, section)()


def main(argv=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sections", nargs="*", help=f"default: all of the device's {SECTIONS}")
    parser.add_argument("--gpu", action="store_true", help="the GPU targets; fails without a GPU")
    parser.add_argument(
        "--data",
        nargs="+",
        action="append",
        default=[],
        metavar=("FILE", "SETTING"),
        help="a real data set, with lengthscale=L or standardise after it; may be repeated",
    )
    parser.add_argument("--rounds", type=int, default=5, help="turns for each side (default 5)")
    parser.add_argument("--shrink", type=int, default=1, help="divide sizes, for a trial run")
    all_met = True
    try:
        for row in _rows(parser.parse_args(argv)):
            print("|", " | ".join([*row[:-1], "yes" if row.met else "**no**"]), "|", flush=True)
            all_met &= row.met
    except BenchError as error:
        parser.error(str(error))
    return 0 if all_met else 1


if __name__ == "__main__":
    os.environ.update({**machine.SHARED_GPU_ENVIRONMENT, **os.environ})
    sys.exit(main())
