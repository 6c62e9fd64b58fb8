"""A run as tables for a terminal of 80 columns."""

import textwrap
from collections.abc import Callable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gramian._bench.cases import FORMULATIONS, STUDIES, is_users
from gramian._bench.intervals import Ratio
from gramian._bench.report.analysis import Contest, Platform, grouped, platforms, setting
from gramian._bench.report.findings import comparisons, findings
from gramian._bench.results import Outcome, Run
from gramian._bench.units import format_error, format_number, format_time

LEGEND = (
    "Each cell is the median time and the error against an exact oracle; ! marks an error past "
    "the accuracy promise. vs baseline is how many times as fast auto was as the fastest baseline "
    "that was right. A gain is the first method's time over the second's. ± is a ratio's interval: "
    "if that holds 1, the two are level."
)
MOST_REASONS = 20


def print_run(run: Run, console: Console) -> None:
    found = platforms([run])
    for platform in found:
        console.print(Text(f"\n{platform.name}", "bold underline"))
        for study in ("sweep", *STUDIES):
            for title, contests in grouped(platform.contests(study), _title).items():
                console.print(Text(f"\n{title}", "bold"), _table(contests, study), sep="\n")
                for name in platform.users_baselines:
                    if any(name in c.outcomes and c.outcomes[name].measured for c in contests):
                        console.print("", _gains(contests, name, "auto"), sep="\n")
        console.print(Text(f"\n{LEGEND}\n", "dim"))
        for sentence in [*findings(platform), *_reasons(platform)]:
            print_item(sentence, console)
    for sentence in comparisons(found):
        print_item(sentence, console)


def print_item(sentence: str, console: Console) -> None:
    width = min(console.width, 100)
    console.print(Text(textwrap.fill(sentence, width, initial_indent="- ", subsequent_indent="  ")))


def _title(contest: Contest) -> str:
    problem = contest.problem
    study = "" if problem.study == "sweep" else f"{problem.study} study: "
    return f"{study}{setting(problem)}, {problem.dtype}, {contest.engine} engine"


def _table(contests: list[Contest], study: str) -> Table:
    if study == "sweep":
        return _columns(contests, FORMULATIONS, "vs baseline", _against_best)
    peers = {name: None for contest in contests for name in contest.baselines}
    return _gains(contests, "auto", study, *peers)


def _gains(contests: list[Contest], *methods: str) -> Table:
    return _columns(contests, methods, "gain", lambda c: _ratio(c.ratio(methods[0], methods[1])))


def _columns(
    contests: list[Contest], methods: Sequence[str], last: str, ratio: Callable[[Contest], str]
) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for header in ("n×m", "d", *methods, last):
        table.add_column(header, justify="right", overflow="fold")
    for contest in sorted(contests, key=lambda c: (c.problem.d, c.problem.pairs)):
        cells = [_cell(contest.outcomes.get(method)) for method in methods]
        table.add_row(contest.problem.size, str(contest.problem.d), *cells, ratio(contest))
    return table


def _cell(outcome: Outcome | None) -> Text:
    if outcome is None or not outcome.measured:
        return Text(outcome.status if outcome else "-", "yellow")
    error = f"{'' if outcome.right else '!'}{format_error(outcome.error)}"
    style = "" if outcome.right else "red"
    return Text.assemble(format_time(outcome.time), (f"{error:>7}", style or "dim"), style=style)


def _ratio(ratio: Ratio | None) -> str:
    return ratio.brief if ratio else "-"


def _against_best(contest: Contest) -> str:
    best = contest.fastest(contest.baselines)
    if not (speedup := contest.ratio(best, "auto")):
        measured = any(contest.outcomes[name].measured for name in contest.baselines)
        return "all wrong" if measured and not best else "-"
    # Short names, for the sake of the width.
    return f"{speedup.brief} {'yours' if is_users(best) else best.partition('-')[0]:<7}"


def _reasons(platform: Platform) -> list[str]:
    """One line for each method and reason, with failures before what was only skipped."""
    missing = [(c, o) for c, o in platform.outcomes.items() if not o.measured]
    missing.sort(key=lambda item: item[1].status == "skipped")
    groups = grouped(
        missing, lambda item: (platform.label(item[0]), item[1].status, item[1].reason)
    )
    lines = []
    for (label, status, reason), ((first, _), *others) in groups.items():
        more = f", and {format_number(len(others), 'more case')}" if others else ""
        lines.append(f"{label} ({first.problem}{more}), {status}: {reason}")
    rest = len(lines) - MOST_REASONS
    return (
        lines if rest <= 0 else [*lines[:MOST_REASONS], f"{rest} more are in the report (--out)."]
    )
