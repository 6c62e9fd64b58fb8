"""Expansion or cdist

![Which formulation is faster, for each size, dtype and number of features](images/crossover.svg)

The expansion takes ‖x‖² + ‖y‖² − 2x·y through a matrix product, and cdist takes direct differences.
The default chooses between them. Each row below is the d at which it does worst.
"""

import io
import os
from pathlib import Path

from rich.console import Console

from benchmarks import points
from benchmarks.processes import in_fresh_process
from benchmarks.rows import WRONG, Row, within
from gramian._bench import store
from gramian._bench.cases import AUTO_MARGIN
from gramian._bench.measure.runner import run_sweep
from gramian._bench.measure.sweep import Sweep, square
from gramian._bench.report import analysis
from gramian._bench.units import format_time

SIZES, DIMS = (256, 1024, 3072), (3, 16, 32, 64, 256)


def default():
    # The harness starts a process, which the runner's own may not.
    (platform,) = analysis.platforms([in_fresh_process(_sweep)])
    (lines,) = analysis.lines_of(platform.contests()).values()
    for line in lines:
        worst, target = max(line, key=lambda contest: contest.auto_gap), within(AUTO_MARGIN)
        right = all(contest.is_right("auto") for contest in line)
        yield Row(
            str(worst.problem),
            f"{worst.auto_gap} the time of {worst.winner}",
            ", ".join(f"{name} {format_time(own.time)}" for name, own in worst.outcomes.items()),
            target.text,
            target.verdict(worst.auto_gap.inverse) if right else WRONG,
        )


def _sweep():
    """`gramian bench`, whose results.json is kept for the picture."""
    folder = Path(name) if (name := os.environ.get(points.OUT)) else None
    if folder:
        (folder / store.RESULTS).unlink(missing_ok=True)
    axes = {"sizes": square(*map(points.size, SIZES)), "dims": DIMS}
    sweep = Sweep(quick=True, axes=axes, baselines=())
    return run_sweep(sweep, ["cpu"], folder, 60, Console(file=io.StringIO()))[0]
