"""The `gramian` command."""

import argparse
import importlib.util
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console

from gramian import __version__
from gramian._bench import cases, store, user_code
from gramian._bench.baselines import BASELINES
from gramian._bench.data import SYNTHETIC, DataFile, conversion
from gramian._bench.errors import BenchError
from gramian._bench.measure.runner import run_sweep
from gramian._bench.measure.sweep import Sweep
from gramian._bench.report.compare import print_comparison
from gramian._bench.report.info import print_info
from gramian._bench.report.table import print_run

AXES = ("sizes", "dims", "dtypes", "data", "kernels", "operations", "columns", "engines")
BROKEN, BAD_INPUT, INTERRUPTED = 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    log = Console(stderr=True, markup=False, emoji=False, highlight=False)
    try:
        return arguments.command(arguments, Console(highlight=False), log)
    except BenchError as error:
        log.print(f"gramian: {error}", soft_wrap=True)
        return BAD_INPUT
    except KeyboardInterrupt:
        log.print("Interrupted.")
        return INTERRUPTED


def _bench(arguments: argparse.Namespace, console: Console, log: Console) -> int:
    folder = arguments.out
    write_report = _report_writer() if folder else None
    sweep = _sweep(arguments)
    if arguments.studies and not (sweep.quick or sweep.axes or sweep.only_studies):
        log.print("The full preset runs first; --no-sweep runs only the studies.")
    run, finished = run_sweep(sweep, arguments.devices, folder, arguments.timeout, log)
    print_run(run, console)
    if write_report:
        log.print(f"\nWrote {write_report([run], folder)}", soft_wrap=True)
    else:
        log.print("\nFor a report with charts, run this again with --out FOLDER.")
    if not finished:
        log.print(f"Interrupted.{' The same command resumes.' if folder else ''}")
        return INTERRUPTED
    own = [outcome for case, outcome in run.outcomes.items() if not case.is_baseline]
    return BROKEN if any(outcome.status in ("failed", "crashed") for outcome in own) else 0


def _sweep(arguments: argparse.Namespace) -> Sweep:
    axes = {name: values for name in AXES if (values := getattr(arguments, name))}
    sources = [
        name if name in SYNTHETIC else _data_file(Path(name), arguments)
        for name in axes.get("data", ())
    ]
    files = [source for source in sources if isinstance(source, DataFile)]
    if not files and (arguments.array or arguments.standardise):
        raise BenchError("--array and --standardise apply to a file: give one with --data.")
    if files and files == sources and arguments.dims:
        raise BenchError("--dims applies to synthetic data; a file has its own number of features.")
    studies = arguments.studies
    if studies is None:
        studies = cases.STUDIES if arguments.no_sweep or not (arguments.quick or axes) else ()
    if arguments.no_sweep:
        _check_only_studies(arguments, studies)
    if sources:
        axes["data"] = sources
    return Sweep(
        arguments.quick,
        axes,
        arguments.lengthscale,
        arguments.baselines,
        studies,
        arguments.no_sweep,
    )


def _check_only_studies(arguments: argparse.Namespace, studies: Sequence[str]) -> None:
    if not studies:
        raise BenchError("--no-sweep with no study leaves nothing to run: name one with --studies.")
    for name in (*AXES, "lengthscale", "baselines"):
        if name != "dtypes" and getattr(arguments, name):
            raise BenchError(
                f"--{name} applies to the sweep, and studies have their own problems: leave out "
                "either it or --no-sweep."
            )


def _data_file(path: Path, arguments: argparse.Namespace) -> DataFile:
    suffix = path.suffix.lower()
    if suffix not in (".npy", ".npz"):
        if command := conversion(path):
            raise BenchError(f"--data takes a .npy or .npz file. Convert {path} with: {command}")
        raise BenchError(
            f"--data takes a .npy or .npz file or one of {', '.join(SYNTHETIC)}, not '{path}'."
        )
    return DataFile(path, arguments.array if suffix == ".npz" else None, arguments.standardise)


def _report(arguments: argparse.Namespace, console: Console, log: Console) -> int:
    write_report = _report_writer()
    runs = store.merge(arguments.folders, arguments.out)
    log.print(f"Wrote {write_report(runs, arguments.out)}", soft_wrap=True)
    return 0


def _compare(arguments: argparse.Namespace, console: Console, log: Console) -> int:
    _require("Reading results", "msgspec")
    old, new = store.load(arguments.old), store.load(arguments.new)
    return 0 if print_comparison(old, new, arguments.fail_slower, console) else BROKEN


def _require(task: str, *packages: str) -> None:
    if missing := [name for name in packages if not importlib.util.find_spec(name)]:
        raise BenchError(
            f"{task} needs {' and '.join(missing)}. Install gramian's bench extra, or "
            f"`pip install {' '.join(missing)}`; `gramian bench` without --out needs no extra."
        )


def _report_writer() -> Any:
    _require("The report", "jinja2", "matplotlib", "msgspec")
    from gramian._bench.report.page import write_report

    return write_report


def _info(arguments: argparse.Namespace, console: Console, log: Console) -> int:
    print_info(console)
    return 0


def _count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**40:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 2^40")
    return int(text)


def _size(text: str) -> tuple[int, int]:
    n, cross, m = text.partition("x")
    return _count(n), _count(m if cross else n)


def _positive(text: str, largest: float = 1e100) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 1e-100 <= value <= largest:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1e-100 to {largest:g}")
    return value


def _percentage(text: str) -> float:
    if not re.fullmatch(r"\d+(\.\d+)?%", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage such as 15%")
    return float(text[:-1]) / 100


def _built_in_or_users(names: Sequence[str]) -> Callable[[str], str]:
    def checked(text: str) -> str:
        if text not in names and not user_code.is_well_formed(text):
            raise argparse.ArgumentTypeError(
                f"{text!r} is neither one of {', '.join(names)} nor a module:name to import, "
                "such as mymodule:my_name for mymodule.py in the current folder"
            )
        return text

    return checked


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gramian", description="Fast, accurate kernel matrices.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="{bench,report,compare,info}")

    def command(name: str, function: Any, summary: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        subparser.set_defaults(command=function)
        return subparser

    _add_bench_flags(command("bench", _bench, "time expansion against cdist against auto"))
    report = command("report", _report, "merge runs from several machines into one report")
    report.add_argument("folders", nargs="+", type=Path, metavar="DIR", help="from bench --out")
    report.add_argument("--out", type=Path, metavar="DIR", required=True, help="where it goes")
    compare = command("compare", _compare, "say which cases got slower or wrong between two runs")
    compare.add_argument("old", type=Path, metavar="OLD", help="a folder from bench --out")
    compare.add_argument("new", type=Path, metavar="NEW", help="a later one, with the same flags")
    compare.add_argument(
        "--fail-slower",
        type=_percentage,
        default=math.inf,
        metavar="PERCENT",
        help="fail if a case is slower by more than its noise and this, such as 15%%",
    )
    command("info", _info, "show versions, devices, BLAS, threads and usable engines")
    return parser


def _add_bench_flags(bench: argparse.ArgumentParser) -> None:
    flag = bench.add_argument
    flag("--quick", action="store_true", help="a small sweep that ends within a minute")
    flag("--out", type=Path, metavar="DIR", help="write results and a report here, or resume")
    flag(
        "--timeout",
        type=lambda text: _positive(text, largest=1e6),
        default=120.0,
        metavar="SECONDS",
        help="give up on a case after this long (default 120)",
    )

    def choice(name: str, values: Sequence[str], note: str = "", **options: Any) -> None:
        options.setdefault("nargs", "+")
        axis(name, choices=values, metavar="NAME", help=", ".join(values) + note, **options)

    def extensible(name: str, values: Sequence[str], kind: str, nargs: str) -> None:
        summary = f"{', '.join(values)}, or module:name of your {kind}"
        axis(name, nargs=nargs, type=_built_in_or_users(values), metavar="NAME", help=summary)

    axis = bench.add_argument_group(
        "sweep", "Given flags make one grid; the preset fills in."
    ).add_argument
    axis("--sizes", nargs="+", type=_size, metavar="N", help="N for N × N, or NxM")
    axis("--dims", nargs="+", type=_count, metavar="D", help="features of synthetic data")
    choice("--dtypes", cases.DTYPES)
    choice("--devices", cases.DEVICES, " (default: all that are found)", default=())
    choice(
        "--engines",
        cases.ENGINES,
        "; xla is jax without the fused GPU kernels, and torch passes tensors (default: compiled "
        "where it is usable, or else numpy; jax on a GPU)",
    )
    extensible("--kernels", cases.KERNELS, "kernel", nargs="+")
    choice("--operations", cases.OPERATIONS, "; product is K @ V, and knn ignores --kernels")
    axis("--columns", nargs="+", type=_count, metavar="R", help="columns of V (default 1)")
    extensible("--baselines", [*BASELINES], "function(X, Y, gamma); no name, none", nargs="*")
    choice("--studies", cases.STUDIES, " (default: all, with the full preset only)", nargs="*")
    axis("--no-sweep", action="store_true", help="run only the studies")

    flag = bench.add_argument_group("data").add_argument
    flag("--data", nargs="+", help=f"a .npy or .npz file, or {', '.join(SYNTHETIC)}")
    flag(
        "--array", metavar="NAME", help="one array of a .npz file (default: X, and Y if it has one)"
    )
    flag("--standardise", action="store_true", help="give a file's features mean 0, variance 1")
    flag("--lengthscale", type=_positive, metavar="L", help="default: γ = 1 / total variance")
