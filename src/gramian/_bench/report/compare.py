"""`gramian compare`: each case's time in one run against its time in another."""

import functools
import math
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gramian._bench.baselines import BASELINES
from gramian._bench.cases import Case
from gramian._bench.errors import BenchError
from gramian._bench.report.analysis import Platform, platforms, setting
from gramian._bench.report.findings import disturbance
from gramian._bench.report.table import print_item
from gramian._bench.results import LEAST_NOISE, Outcome, Run, differences
from gramian._bench.units import format_number, format_ratio, format_time

FEWEST_CONTROLS = 8
HARDWARE = ("cpu", "cores", "memory_gb", "gpu", "system", "threads")
# Worst first.
STYLES = {
    "now wrong": "red",
    "now fails": "red",
    "slower": "yellow",
    "within noise": "",
    "faster": "green",
    "now right": "green",
    "not timed": "dim",
}


@dataclass(frozen=True)
class Change:
    """The times of unchanged code scattered by `drift` between the runs, about a ratio `shift`."""

    label: str
    old: Outcome
    new: Outcome
    drift: float = 0.0
    shift: float = 1.0

    @property
    def ratio(self) -> float | None:
        return self.new.over(self.old).value if self.old.measured and self.new.measured else None

    @property
    def noise(self) -> float:
        scatter = max(math.expm1(self.new.over(self.old).width), self.drift, LEAST_NOISE)
        # A machine that slowed down explains a slower case, but not a faster one.
        explained = self.shift if (self.ratio or 1) > 1 else 1 / self.shift
        return scatter if explained <= 1 else (1 + scatter) * explained - 1

    @property
    def verdict(self) -> str:
        if self.old.right and self.new.status == "wrong":
            return "now wrong"
        if self.old.measured and not self.new.measured and self.new.status != "skipped":
            return "now fails"
        if self.ratio is None:
            return "not timed"
        if self.ratio > 1 + self.noise:
            return "slower"
        if self.new.right and not self.old.right:
            return "now right"
        return "faster" if 1 / self.ratio > 1 + self.noise else "within noise"

    def fails(self, allowed: float) -> bool:
        too_slow = self.verdict == "slower" and (self.ratio or 0) > 1 + allowed
        return too_slow or self.verdict in ("now wrong", "now fails")


@dataclass(frozen=True)
class Comparison:
    """One device in both runs."""

    old: Platform
    new: Platform

    @functools.cached_property
    def matches(self) -> dict[Case, Case]:
        """The old case of each new one that has one."""
        alone = not any(
            platform.is_unusual(case) and case.problem.study == "sweep"
            for platform in (self.old, self.new)
            for case in platform.outcomes
        )
        found = {}
        for case in self.new.outcomes:
            if case in self.old.outcomes:
                found[case] = case
            elif alone and case.engine == self.new.usual_engine:
                found[case] = replace(case, engine=self.old.usual_engine)
        return {new: old for new, old in found.items() if old in self.old.outcomes}

    @functools.cached_property
    def controls(self) -> tuple[float, float] | None:
        """The scatter and the median ratio of the built-in baselines, whose code is not ours."""
        peers = [case for case in self.matches if case.method in BASELINES]
        pairs = [(self.old.outcomes[case], self.new.outcomes[case]) for case in peers]
        logs = [math.log(b.time / a.time) for a, b in pairs if a.measured and b.measured]
        if len(logs) < FEWEST_CONTROLS:
            return None
        middle = statistics.median(logs)
        # Three standard deviations, by an estimate that a few real changes do not move.
        scatter = 3 * 1.4826 * statistics.median(abs(log - middle) for log in logs)
        return math.expm1(scatter), math.exp(middle)

    @property
    def other_hardware(self) -> str:
        machines = self.old.run.machine, self.new.run.machine
        return differences(*({key: vars(m)[key] for key in HARDWARE} for m in machines))

    def changes(self) -> list[Change]:
        """The worst first."""
        changes, (drift, shift) = [], self.controls or (0.0, 1.0)
        if self.other_hardware:
            shift = 1.0  # it is then no noise, but the very thing that is compared
        for new, old in self.matches.items():
            problem = new.problem
            label = f"{self.new.label(new)}: {setting(problem)}, {problem.n}×{problem.m}"
            label += f", d = {problem.d}, {problem.dtype}"
            outcomes = self.old.outcomes[old], self.new.outcomes[new]
            changes.append(Change(label, *outcomes, drift, shift))
        return sorted(changes, key=lambda c: (list(STYLES).index(c.verdict), -(c.ratio or 0)))

    def notes(self) -> Iterator[str]:
        old, new, matches = self.old.run.machine, self.new.run.machine, self.matches
        if hardware := self.other_hardware:
            yield f"The machines differ, so a ratio is not the software's alone: {hardware}."
        software = ({**m.versions, "BLAS": m.blas, "gramian's code": m.source} for m in (old, new))
        yield f"Software: {differences(*software) or 'the same in both runs'}."
        files = {case.problem.data for case in self.new.outcomes}
        for name in self.new.run.differing_inputs(self.old.run):
            if name in files:
                yield f"The data differ: {name} has other contents in each run."
            else:
                yield f"The module of {name} was changed between the runs."
        before, after = ({c.problem.data for c in p.outcomes} for p in (self.old, self.new))
        if before != after:
            names = (", ".join(sorted(names)) for names in (before, after))
            yield "The data differ: the old run has {}, and the new one {}.".format(*names)
        if any(case != match for case, match in matches.items()):
            engines = self.old.usual_engine, self.new.usual_engine
            yield "The old run's {} engine is set against the new run's {} engine.".format(*engines)
        for age, platform in (("old", self.old), ("new", self.new)):
            yield from (f"In the {age} run: {sentence}" for sentence in disturbance(platform))
            if left := len(platform.outcomes) - len(matches):
                yield f"Left out: {format_number(left, 'case')} that only the {age} run has."
        if self.controls:
            yield (
                f"The baselines took {format_ratio(self.controls[1])} their old time at the "
                f"median, and their scatter makes a noise of ±{self.controls[0]:.0%}."
            )
        else:
            yield (
                "Too few baselines match to show how the machine drifted between the runs, so the "
                "noise may be larger than stated."
            )


def paired(old: Sequence[Run], new: Sequence[Run]) -> tuple[list[Comparison], list[str]]:
    """Each new device with the likeliest old one, and the names of those that are left over."""

    def likeness(pair: Comparison) -> tuple[bool, bool, bool, int, bool]:
        a, b, device, common = pair.old.run, pair.new.run, pair.new.device, len(pair.matches)
        same_name = a.machine.name(device) == b.machine.name(device)
        return common > 0, same_name, not a.differing_inputs(b), common, a.started == b.started

    before, pairs, unpaired = platforms(old), [], []
    for platform in platforms(new):
        if candidates := [Comparison(p, platform) for p in before if p.device == platform.device]:
            pairs.append(max(candidates, key=likeness))
        else:
            unpaired.append(f"{platform.name} of the new run")
    left = [p for p in before if not any(pair.old is p for pair in pairs)]
    return pairs, unpaired + [f"{platform.name} of the old run" for platform in left]


def print_comparison(
    old: Sequence[Run], new: Sequence[Run], allowed: float, console: Console
) -> bool:
    """Whether no result went wrong, and none is slower by more than the share `allowed`."""
    pairs, unpaired = paired(old, new)
    every: list[Change] = []
    for pair in pairs:
        console.print(Text(f"\n{pair.new.name}\n", "bold underline"))
        if changes := pair.changes():
            console.print(_table(changes), "")
        for note in pair.notes():
            print_item(note, console)
        every += changes
    for name in unpaired:
        print_item(f"Left out: {name}, which has no counterpart.", console)
    if all(change.verdict == "not timed" for change in every):
        raise BenchError(
            "The two runs measured no case in common. Give `gramian bench` the same flags and "
            "data for both."
        )
    counts = Counter(change.verdict for change in every)
    summary = ", ".join(f"{counts[verdict]} {verdict}" for verdict in STYLES if counts[verdict])
    median = statistics.median([change.ratio for change in every if change.ratio] or [0])
    typical = f" The median took {format_ratio(median)} its old time." if median else ""
    print_item(f"Of {format_number(len(every), 'case')}: {summary}.{typical}", console)
    if math.isfinite(allowed):
        past = Counter(c.verdict for c in every if (c.ratio or 0) > 1 + allowed)
        print_item(
            f"Past the limit of {100 * allowed:g}%: {past['slower']} slower, and "
            f"{past['within noise']} within noise, which cannot be judged.",
            console,
        )
    return not any(change.fails(allowed) for change in every)


def _table(changes: list[Change]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for header in ("new÷old", "noise", "old", "new"):
        table.add_column(header, justify="right", no_wrap=True)
    table.add_column("verdict", no_wrap=True)
    table.add_column("case", overflow="fold")
    for change in changes:
        times = [format_time(o.time) if o.measured else o.status for o in (change.old, change.new)]
        ratio = [format_ratio(change.ratio), f"±{change.noise:.0%}"] if change.ratio else ["-", "-"]
        verdict = Text(change.verdict, STYLES[change.verdict])
        table.add_row(*ratio, *times, verdict, Text(change.label))
    return table
