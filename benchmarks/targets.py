"""Measure gramian's speed and memory targets, and print each beside its figure in Markdown.

    python benchmarks/targets.py --data cities.npz lengthscale=1 --data diamonds.npz standardise
    python benchmarks/targets.py compiled cliffs
    python benchmarks/targets.py sweep --results benchmarks/results/cpu
    python benchmarks/targets.py --gpu

gramian and its peer take turns within one process, and every result of gramian's is checked against
an oracle. The exit status is 1 if a target is missed or could not be measured.
"""

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from racing import Row
from targets_engine import Engine
from targets_gpu import Gpu
from targets_peers import MANY_FEATURES, Peers
from targets_process import Process
from targets_torch import Torch

from gramian._bench import data, machine, store
from gramian._bench.errors import BenchError
from gramian._engines.host.compiled import jit


class Cpu(Peers, Engine, Process, Torch):
    pass


SECTIONS = {
    "cpu": (
        *("dense", "product", "peak", "small", "real", "bare", "linear", "sparse"),
        *("keops_topk", "faiss_topk", "compiled", "tiny", "symmetric", "cliffs", "skipping"),
        *("reductions", "tensors", "autograd", "mmd", "batches", "first", "sweep"),
    ),
    "gpu": (
        "checks",
        "million",
        "formula",
        "write",
        "torch",
        "keops",
        "gradient",
        "autograd",
        "first",
    ),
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
    if "bare" in arguments.sections and all(
        data.load(f).shape[1] < MANY_FEATURES for f, _ in files
    ):
        raise BenchError(
            f"The section 'bare' needs a --data FILE of {MANY_FEATURES} features or more."
        )
    if "sweep" in arguments.sections and not arguments.results:
        raise BenchError("The section 'sweep' needs --results DIR, from `gramian bench --out DIR`.")
    if min(arguments.rounds, arguments.shrink) < 1:
        raise BenchError("--rounds and --shrink must be at least 1.")
    runs = store.load(arguments.results) if arguments.results else []
    described = machine.describe(look_for_gpu=arguments.gpu)
    if arguments.gpu:
        machine.require_gpu(described)
    targets = (Gpu if arguments.gpu else Cpu)(
        device, arguments.rounds, arguments.shrink, files, runs
    )
    engine = f"{targets.engine} engine"
    if targets.engine == "compiled":
        engine += f" with {jit.host().instruction_set}"
    print(f"{described.name(device)}; {engine}; {described.software}\n")
    if arguments.shrink > 1:
        print(f"Sizes are divided by {arguments.shrink}, so these are not the targets' figures.\n")
    print("| case | target | measured | gramian; peer | met |\n|---|---|---|---|---|")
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
    parser.add_argument("--results", type=Path, metavar="DIR", help="a full sweep to judge")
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
