"""A run as tables for a terminal of 80 columns."""

import textwrap

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gramian._bench.cases import FORMULATIONS, STUDIES
from gramian._bench.report.analysis import Contest, Platform, grouped, platforms, setting
from gramian._bench.report.findings import comparisons, findings
from gramian._bench.results import Outcome, Run
from gramian._bench.units import format_error, format_ratio, format_time

LEGEND = (
    "Each cell is the median time and the error against an exact oracle; ! marks an error past "
    "the accuracy promise. The last column is how many times as fast auto was as the fastest "
    "baseline that was right."
)
MOST_REASONS = 10


def print_run(run: Run, console: Console) -> None:
    found = platforms([run])
    for platform in found:
        console.print(Text(f"\n{platform.name}", "bold underline"))
        for study in ("sweep", *STUDIES):
            groups = grouped(platform.contests(study), _title)
            for title, contests in groups.items():
                console.print(Text(f"\n{title}", "bold"), _table(contests, study), sep="\n")
        console.print(Text(f"\n{LEGEND}\n", "dim"))
        for sentence in [*findings(platform), *_reasons(platform)]:
            _print_item(sentence, console)
    for sentence in comparisons(found):
        _print_item(sentence, console)


def _print_item(sentence: str, console: Console) -> None:
    width = min(console.width, 100)
    console.print(Text(textwrap.fill(sentence, width, initial_indent="- ", subsequent_indent="  ")))


def _title(contest: Contest) -> str:
    problem = contest.problem
    study = "" if problem.study == "sweep" else f"{problem.study} study: "
    return f"{study}{setting(problem)}, {problem.dtype}, {contest.engine} engine"


def _table(contests: list[Contest], study: str) -> Table:
    methods = FORMULATIONS if study == "sweep" else ("auto", study)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for header in ("n×m", "d", *methods, "vs baseline" if study == "sweep" else "gain"):
        table.add_column(header, justify="right", overflow="fold")
    for contest in sorted(contests, key=lambda c: (c.problem.d, c.problem.pairs)):
        cells = [_cell(contest.outcomes.get(method)) for method in methods]
        table.add_row(contest.problem.size, str(contest.problem.d), *cells, _ratio(contest))
    return table


def _cell(outcome: Outcome | None) -> Text:
    if outcome is None or not outcome.measured:
        return Text(outcome.status if outcome else "-", "yellow")
    error = f"{'' if outcome.right else '!'}{format_error(outcome.error)}"
    style = "" if outcome.right else "red"
    return Text.assemble(format_time(outcome.time), (f"{error:>7}", style or "dim"), style=style)


def _ratio(contest: Contest) -> str:
    if contest.problem.study != "sweep":
        speedup = contest.speedup(contest.problem.study)
        return format_ratio(1 / speedup) if speedup else "-"
    best = contest.best_baseline
    if best is None and any(outcome.measured for outcome in contest.baselines.values()):
        return "all wrong"
    speedup = best and contest.speedup(best[0])
    # Both JAX baselines are "jax" here, for the sake of the width.
    return f"{format_ratio(speedup)} {best[0].partition('-')[0]:<7}" if best and speedup else "-"


def _reasons(platform: Platform) -> list[str]:
    missing = [(c, o) for c, o in platform.outcomes.items() if not o.measured]
    lines = [f"{platform.label(c)} ({c.problem}), {o.status}: {o.reason}" for c, o in missing]
    rest = len(lines) - MOST_REASONS
    return (
        lines if rest <= 0 else [*lines[:MOST_REASONS], f"{rest} more are in the report (--out)."]
    )
