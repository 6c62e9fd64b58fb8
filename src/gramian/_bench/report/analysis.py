"""Comparisons between the methods that solved one problem."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from gramian._bench.cases import FORMULATIONS, Case, Problem, is_users, usual_engine
from gramian._bench.data import SYNTHETIC
from gramian._bench.intervals import Ratio
from gramian._bench.results import Outcome, Run

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)
LEVEL = "level"


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


@dataclass(frozen=True)
class Contest:
    """One problem on one of gramian's engines. `outcomes` also has the baselines that solved it."""

    problem: Problem
    engine: str
    outcomes: dict[str, Outcome]
    baselines: Sequence[str]

    def is_right(self, method: str) -> bool:
        return method in self.outcomes and self.outcomes[method].right

    def ratio(self, over: str, under: str) -> Ratio | None:
        """The time of one method over that of another, if both were measured."""
        a, b = self.outcomes.get(over), self.outcomes.get(under)
        return a.over(b) if a and b and a.measured and b.measured else None

    def fastest(self, methods: Iterable[str]) -> str:
        """Of those that were right, though it may be level with others; empty if none was."""
        return min(filter(self.is_right, methods), key=lambda m: self.outcomes[m].time, default="")

    @property
    def winner(self) -> str:
        return self.fastest(FORMULATIONS[:2])

    @property
    def lead(self) -> Ratio | None:
        """The time of cdist over that of the expansion, if both were right."""
        both = self.is_right("cdist") and self.is_right("expansion")
        return self.ratio("cdist", "expansion") if both else None

    @property
    def choice(self) -> str:
        """The formulation that is faster by its interval or alone is right, or else `LEVEL`."""
        if lead := self.lead:
            return {1: "expansion", 0: LEVEL, -1: "cdist"}[lead.side()]
        return self.winner

    @property
    def auto_gap(self) -> Ratio | None:
        return self.ratio("auto", self.winner)


def lines_of(contests: Iterable[Contest]) -> dict[tuple[str, str], list[list[Contest]]]:
    """For each task and engine, lines along d: one for each dtype and size, the largest first."""
    both = [c for c in contests if c.ratio("cdist", "expansion")]
    found = {}
    for key, same in grouped(both, lambda c: (setting(c.problem), c.engine)).items():
        same.sort(key=lambda c: (c.problem.dtype, -c.problem.pairs, c.problem.d))
        found[key] = list(grouped(same, lambda c: (c.problem.dtype, c.problem.size)).values())
    return found


def crossover(line: Sequence[Contest]) -> str | None:
    """The range of d in which the expansion overtakes cdist for good, if the line shows one."""
    raced = [(contest.problem.d, contest.choice) for contest in line if contest.lead]
    low = max((d for d, choice in raced if choice == "cdist"), default=0)
    high = min((d for d, choice in raced if choice == "expansion" and d > low), default=0)
    if len(raced) < 2 or not (low or high):
        return None
    if low and high:
        return f"between d = {low} and {high}"
    return f"above d = {low}" if low else f"below d = {high}"


@dataclass(frozen=True)
class Platform:
    """One device of one run, or some of its cases.

    `usual_engine` goes without saying, and follows from the results alone. `users_baselines` are
    those of every run that is shown with it.
    """

    name: str
    run: Run
    device: str
    outcomes: dict[Case, Outcome]
    usual_engine: str
    users_baselines: Sequence[str]

    def label(self, case: Case) -> str:
        return case.method if case.engine == self.usual_engine else case.label

    def is_unusual(self, case: Case) -> bool:
        """Whether the case ran on an engine that was asked for by name."""
        return case.engine not in ("", self.usual_engine) and case.problem.operation != "gradient"

    @property
    def main(self) -> "Platform":
        """Without the engines that were asked for by name, unless there is no other."""
        usual = self.where(lambda case: not self.is_unusual(case))
        return usual if usual.contests() else self

    @property
    def problems(self) -> list[Problem]:
        return list(dict.fromkeys(case.problem for case in self.outcomes))

    def where(self, keep: Callable[[Case], bool]) -> "Platform":
        return replace(self, outcomes={c: o for c, o in self.outcomes.items() if keep(c)})

    def split(self, key: Callable[[Case], K]) -> dict[K, "Platform"]:
        groups = grouped(self.outcomes.items(), lambda item: key(item[0]))
        return {name: replace(self, outcomes=dict(items)) for name, items in groups.items()}

    def measured(self, study: str = "sweep") -> "Platform":
        return self.where(lambda case: self.outcomes[case].measured and case.problem.study == study)

    def contests(self, study: str = "sweep") -> list[Contest]:
        contests = []
        cases = [case for case in self.outcomes if case.problem.study == study]
        for problem, same in grouped(cases, lambda case: case.problem).items():
            by_engine = grouped(same, lambda case: case.engine)
            peers = by_engine.pop("", [])
            for engine, own in by_engine.items():
                outcomes = {case.method: self.outcomes[case] for case in own + peers}
                contests.append(Contest(problem, engine, outcomes, [c.method for c in peers]))
        return contests


def platforms(runs: Sequence[Run]) -> list[Platform]:
    users = sorted({c.method for run in runs for c in run.outcomes if is_users(c.method)})
    devices = [grouped(run.outcomes, lambda case: case.problem.device) for run in runs]
    names = [run.machine.name(d) for run, own in zip(runs, devices, strict=True) for d in own]
    found = []
    for at, run in enumerate(runs):
        for device, cases in devices[at].items():
            name = run.machine.name(device)
            name += f" (run {at + 1})" if names.count(name) > 1 else ""
            swept = [case for case in cases if case.problem.study == "sweep"]
            engine = usual_engine(device, {case.engine for case in swept or cases})
            outcomes = {case: run.outcomes[case] for case in cases}
            found.append(Platform(name, run, device, outcomes, engine, users))
    return found


def told_apart(runs: Sequence[Run]) -> list[Run]:
    """The runs, with a digest added to each name that stands for different contents in them."""
    shared = {name for run in runs for other in runs for name in run.differing_inputs(other)}

    def renamed(run: Run, case: Case) -> Case:
        def name(plain: str) -> str:
            known = plain in shared and plain in run.datasets
            return f"{plain} #{run.datasets[plain][:6]}" if known else plain

        problem = case.problem
        problem = replace(problem, data=name(problem.data), kernel=name(problem.kernel))
        return Case(problem, name(case.method), case.engine)

    return [
        replace(run, outcomes={renamed(run, case): o for case, o in run.outcomes.items()})
        for run in runs
    ]


def setting(problem: Problem) -> str:
    """The task in words, with the lengthscale unless it is the default for synthetic data."""
    usual = problem.data in SYNTHETIC and abs(problem.gamma * problem.d - 1) < 1e-4
    if usual or not problem.has_lengthscale:
        return problem.task
    return f"{problem.task} (lengthscale {problem.lengthscale:.4g})"
