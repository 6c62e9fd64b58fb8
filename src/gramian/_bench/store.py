"""results.json, a stored format that every later release must keep reading, and results.csv."""

import csv
import dataclasses
import functools
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gramian._bench.cases import Case, Problem
from gramian._bench.errors import BenchError
from gramian._bench.results import Outcome, Run

FORMAT = "gramian-bench"
VERSION = 1
RESULTS = "results.json"
PROBLEM_COLUMNS = [field.name for field in dataclasses.fields(Problem)]
OUTCOME_COLUMNS = [field.name for field in dataclasses.fields(Outcome)]
COLUMNS = [*PROBLEM_COLUMNS, "method", "engine", *OUTCOME_COLUMNS]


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
    rows = ",\n".join(compact(_row(case, o)) for case, o in run.outcomes.items())
    return f'{{{lines}"rows":[\n{rows}\n]}}'


def _row(case: Case, outcome: Outcome) -> list[Any]:
    problem = (getattr(case.problem, name) for name in PROBLEM_COLUMNS)
    return [*problem, case.method, case.engine, *(getattr(outcome, n) for n in OUTCOME_COLUMNS)]


def save_csv(runs: Sequence[Run], folder: Path) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["run", "machine", *COLUMNS, "pairs_per_second", "share_of_limit", "digest"])
    for number, run in enumerate(runs, 1):
        for case, outcome in run.outcomes.items():
            row = dict(zip(COLUMNS, _row(case, outcome), strict=True))
            row["turns"] = " ".join(map(str, outcome.turns))
            if outcome.measured:
                share = run.share_of_limit(case)
                rates = [round(case.problem.pairs / outcome.time), share and round(share, 4)]
            else:
                # Empty cells, since a zero would pass for a measurement.
                row |= dict.fromkeys(set(OUTCOME_COLUMNS) - {"status", "reason"})
                rates = [None, None]
            cells = [number, run.machine.name(case.problem.device), *row.values(), *rates]
            writer.writerow(map(_inert, [*cells, run.datasets.get(case.problem.data)]))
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
    from gramian._bench import schema  # which needs the bench extra

    try:
        return schema.runs_of(stored, COLUMNS)
    except ValueError as error:
        raise BenchError(f"{path} is damaged: {error}.") from error


def merge(folders: Sequence[Path], destination: Path) -> list[Run]:
    """The folders' runs, each once. Refuses a destination whose own results would be lost."""
    runs: list[Run] = []
    for run in (run for folder in folders for run in load(folder)):
        if kept := _copy_of(run, runs):
            # Copies of one run may have been resumed apart.
            kept.datasets |= run.datasets
            kept.outcomes |= {
                c: o for c, o in run.outcomes.items() if o.measured or c not in kept.outcomes
            }
        else:
            runs.append(run)
    if (destination / RESULTS).exists():
        for run in load(destination):
            kept = _copy_of(run, runs) or Run(run.machine, run.started)
            if not run.outcomes.keys() <= kept.outcomes.keys():
                raise BenchError(
                    f"{destination} holds results that the report would replace. Name it among "
                    "the folders to merge, or give another --out."
                )
    return runs


def _copy_of(run: Run, runs: Sequence[Run]) -> Run | None:
    twins = (r for r in runs if (r.started, r.machine) == (run.started, run.machine))
    return next((twin for twin in twins if not twin.differing_inputs(run)), None)
