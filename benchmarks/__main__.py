"""Measures gramian's speed and memory targets, and prints each beside its figure.

    python -m benchmarks --list
    python -m benchmarks dense products.large        # a topic, and one case of another
    python -m benchmarks gpu --out results           # fails without a GPU
    python -m benchmarks --data DATA --publish       # every case, then the manual's figures

The exit status is 1 if a target is missed, a result is wrong or a case could not be measured.
"""

import argparse
import itertools
import os
import sys
import time
from pathlib import Path

from benchmarks import catalogue, page, points
from benchmarks.record import Record
from benchmarks.rows import UNMEASURED, Row
from gramian._bench import machine
from gramian._bench.errors import BenchError, JobError
from gramian._bench.measure.worker import STARTUP_LIMIT, Worker


def measure(names, record, options):
    """Each topic gets a process of its own, so a crash or a hang costs one case."""
    for _, topic in itertools.groupby(names, lambda name: name.partition(".")[0]):
        with Worker() as worker:
            for name in topic:
                start = time.perf_counter()
                try:
                    if options.here:
                        rows = list(catalogue.rows_of(name))
                    else:
                        rows = worker.run(options.timeout, catalogue.collected, name)
                except JobError as error:
                    rows = [Row(name, detail=error.reason, verdict=UNMEASURED)]
                record.add(name, rows, seconds := time.perf_counter() - start)
                print(f"\n{name}, {seconds:.1f} s", *map(page.line, rows), sep="\n", flush=True)


def _machine(on_gpu):
    if not on_gpu:
        return machine.describe(look_for_gpu=False)
    with Worker() as worker:  # so that this process takes none of the GPU's memory
        described = worker.run(STARTUP_LIMIT, machine.describe)
    machine.require_gpu(described)
    return described


def run(options):
    if options.page:
        page.publish()
        return 0
    names = catalogue.chosen(options.names)
    if options.list:
        print(*names, sep="\n")
        return 0
    if options.shrink < 1 or (options.publish and options.shrink > 1):
        raise BenchError("--shrink must be at least 1, and a trial run cannot be published.")
    os.environ[points.SHRINK] = str(options.shrink)
    if options.data:
        os.environ[points.DATA] = str(options.data.resolve())
    on_gpu = any(name.startswith(f"{catalogue.GPU}.") for name in names)
    folder = page.RESULTS / ("gpu" if on_gpu else "cpu") if options.publish else options.out
    os.environ[points.OUT] = str(folder.resolve()) if folder else ""
    record = Record(folder, _machine(on_gpu))
    measure([n for n in names if not (options.resume and record.is_done(n))], record, options)
    if options.publish:
        page.publish()
    return int(any(row.fails for name in names for row in record.rows(name)))


def main(argv=None):
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    flag, where = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    flag("names", nargs="*", help="topics and cases; by default all but the topic gpu")
    flag("--list", action="store_true", help="name the cases, and run none")
    flag("--data", type=Path, help=f"the folder of {', '.join(points.FILES.values())}")
    where("--out", type=Path, help="a folder for cases.json, which is saved after every case")
    where("--publish", action="store_true", help="save in benchmarks/results, and write the docs")
    where("--page", action="store_true", help="write the docs from what is saved, and run nothing")
    flag("--resume", action="store_true", help="leave out the cases that are saved")
    flag("--timeout", type=float, default=180, help="seconds for a case (default 180)")
    flag("--shrink", type=int, default=1, help="divide sizes, for a trial run")
    flag("--here", action="store_true", help="run in this process, to debug or to profile")
    try:
        return run(parser.parse_args(argv))
    except BenchError as error:
        parser.error(str(error))


if __name__ == "__main__":
    os.environ.update({**machine.SHARED_GPU_ENVIRONMENT, **os.environ})
    sys.exit(main())
