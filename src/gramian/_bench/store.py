"""results.json, a stored format that every later release must keep reading, and results.csv."""

import csv
import dataclasses
import functools
import io
import json
import math
import types
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gramian._bench import cases
from gramian._bench.baselines import BASELINES
from gramian._bench.cases import Case, Problem
from gramian._bench.errors import BenchError
from gramian._bench.machine import Machine
from gramian._bench.results import STATUSES, Ceiling, Outcome, Run

FORMAT = "gramian-bench"
VERSION = 1
RESULTS = "results.json"
PROBLEM_COLUMNS = [field.name for field in dataclasses.fields(Problem)]
OUTCOME_COLUMNS = [field.name for field in dataclasses.fields(Outcome)]
COLUMNS = [*PROBLEM_COLUMNS, "method", "engine", *OUTCOME_COLUMNS]
CHOICES = {
    "study": ("sweep", *cases.STUDIES),
    "kernel": tuple(cases.KERNEL_TITLES),
    "operation": cases.OPERATIONS,
    "dtype": cases.DTYPES,
    "device": cases.DEVICES,
    "method": (*cases.FORMULATIONS, *cases.STUDIES, *BASELINES),
    "engine": ("", *cases.ENGINES),
    "status": STATUSES,
}
POSITIVE = ("lengthscale", "n", "m", "d", "r", "flops", "exps", "written")
# Version 1 files need not have these.
OPTIONAL = ("written_to_cache",)


def write_text(path: Path, text: str) -> None:
    """Replaces the file in one step, so an interrupted write leaves the old one whole."""
    partial = path.with_name(f"{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_text(text, encoding="utf-8", newline="")
        partial.replace(path)
    except OSError as error:
        raise BenchError(f"Cannot write {path}: {error.strerror}.") from error


def save(runs: Sequence[Run], folder: Path) -> None:
    head = json.dumps({"format": FORMAT, "version": VERSION})[:-1]
    write_text(folder / RESULTS, f'{head}, "runs": [\n' + ",\n".join(map(_dump, runs)) + "\n]}\n")


def _dump(run: Run) -> str:
    """One case a line: compact, and readable in a diff."""
    head = {
        "started": run.started,
        "machine": vars(run.machine),
        "absent": run.absent,
        "datasets": run.datasets,
        "ceilings": [vars(ceiling) for ceiling in run.ceilings],
        "columns": COLUMNS,
    }
    compact = functools.partial(json.dumps, separators=(",", ":"), allow_nan=False)
    lines = "".join(f'"{key}":{compact(value)},\n' for key, value in head.items())
    rows = ",\n".join(compact(_row(*item)) for item in run.outcomes.items())
    return f'{{{lines}"rows":[\n{rows}\n]}}'


def _row(case: Case, outcome: Outcome) -> list[Any]:
    return [*vars(case.problem).values(), case.method, case.engine, *vars(outcome).values()]


def save_csv(runs: Sequence[Run], folder: Path) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["run", "machine", *COLUMNS, "pairs_per_second", "share_of_limit"])
    for number, run in enumerate(runs, 1):
        for case, outcome in run.outcomes.items():
            row = [number, run.machine.name(case.problem.device), *_row(case, outcome)]
            if outcome.measured:
                share = run.share_of_limit(case)
                row += [round(case.problem.pairs / outcome.time), share and round(share, 4)]
            else:
                # Empty cells, since a zero would pass for a measurement.
                row[-len(OUTCOME_COLUMNS) + 1 : -1] = [None] * (len(OUTCOME_COLUMNS) - 2)
                row += [None, None]
            writer.writerow(map(_inert, row))
    write_text(folder / "results.csv", text.getvalue())


def _inert(cell: Any) -> Any:
    """Keeps a spreadsheet from running a file's name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@")) else cell


def load(folder: Path) -> list[Run]:
    path = folder if folder.is_file() else folder / RESULTS
    try:
        stored = json.loads(path.read_text(encoding="utf-8"))
    except OSError as error:
        raise BenchError(
            f"Cannot read {path}: {error.strerror}. `gramian bench --out DIR` writes it."
        ) from error
    except ValueError as error:
        raise BenchError(f"{path} is not JSON: {error}.") from error
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise BenchError(f"{path} was not written by `gramian bench`.")
    if stored.get("version") != VERSION:
        raise BenchError(
            f"{path} has format version {stored.get('version')!r}, and this release reads "
            f"version {VERSION}. Upgrade gramian."
        )
    try:
        return [_run(run) for run in stored["runs"]]
    except KeyError as error:
        raise BenchError(f"{path} is damaged: {error} is missing.") from error
    except (TypeError, ValueError) as error:
        raise BenchError(f"{path} is damaged: {error}.") from error


def _run(stored: dict[str, Any]) -> Run:
    outcomes = {}
    for values in stored["rows"]:
        if len(values) != len(stored["columns"]):
            raise ValueError(f"a row has {len(values)} values for {len(stored['columns'])} columns")
        row = dict(zip(stored["columns"], values, strict=True))
        case = _build(Case, row, problem=_build(Problem, row))
        if case.is_baseline != (case.method in BASELINES):
            raise ValueError(f"method {case.method!r} cannot have engine {case.engine!r}")
        outcome = outcomes[case] = _build(Outcome, row)
        if outcome.measured and not (outcome.time and outcome.limit):
            raise ValueError(f"a measured case has no time or no limit: {case.problem}")
    machine = _build(Machine, stored["machine"])
    ceilings = [_build(Ceiling, ceiling) for ceiling in stored["ceilings"]]
    return _build(Run, stored, machine=machine, ceilings=ceilings, outcomes=outcomes)


def _build(kind: Any, stored: dict[str, Any], **built: Any) -> Any:
    """The dataclass `kind`, with the fields not yet `built` taken from `stored` and checked."""
    for field in dataclasses.fields(kind):
        if field.name not in built and (field.name in stored or field.name not in OPTIONAL):
            value = built[field.name] = stored[field.name]
            if (
                not _has_type(value, field.type)
                or value not in CHOICES.get(field.name, [value])
                or (field.name in POSITIVE and not value)
            ):
                raise ValueError(f"{field.name} cannot be {value!r}")
    return kind(**built)


def _has_type(value: Any, kind: Any) -> bool:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:
        return any(_has_type(value, part) for part in parts)
    if origin is not None:
        items = value.values() if isinstance(value, dict) else value
        return isinstance(value, origin) and all(_has_type(item, parts[-1]) for item in items)
    if kind in (int, float):
        return isinstance(value, (int, kind)) and 0 <= value < math.inf
    return isinstance(value, kind)


def merge(folders: Sequence[Path], destination: Path) -> list[Run]:
    """The folders' runs, each once. Refuses a destination whose own results would be lost."""
    runs: dict[str, Run] = {}
    for run in (run for folder in folders for run in load(folder)):
        # Copies of one run may have been resumed apart.
        kept = runs.setdefault(_identity(run), run)
        kept.outcomes |= {
            c: o for c, o in run.outcomes.items() if o.measured or c not in kept.outcomes
        }
    if (destination / RESULTS).exists():
        for run in load(destination):
            kept = runs.get(_identity(run), Run(run.machine, run.started))
            if not run.outcomes.keys() <= kept.outcomes.keys():
                raise BenchError(
                    f"{destination} holds results that the report would replace. Name it among "
                    "the folders to merge, or give another --out."
                )
    return list(runs.values())


def _identity(run: Run) -> str:
    return repr((run.started, run.machine))
