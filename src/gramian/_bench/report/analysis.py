"""Comparisons between the methods that solved one problem."""

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from gramian._bench.cases import AUTO_MARGIN, FORMULATIONS, Case, Problem, is_users, usual_engine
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
    """One problem on one of gramian's engines, with the baselines that solved it too."""

    problem: Problem
    engine: str
    outcomes: dict[str, Outcome]
    baselines: dict[str, Outcome]

    @property
    def auto(self) -> Outcome | None:
        return self.measured("auto")

    def measured(self, method: str) -> Outcome | None:
        outcome = self.outcomes.get(method) or self.baselines.get(method)
        return outcome if outcome and outcome.measured else None

    def _fastest_right(self, methods: Iterable[str]) -> tuple[str, Outcome] | None:
        right = [(name, o) for name in methods if (o := self.measured(name)) and o.right]
        return min(right, key=lambda item: item[1].time, default=None)

    @property
    def winner(self) -> tuple[str, Outcome] | None:
        """Of expansion and cdist, the right one with the shorter time. They may be level."""
        return self._fastest_right(FORMULATIONS[:2])

    @property
    def best_baseline(self) -> tuple[str, Outcome] | None:
        return self._fastest_right(self.baselines)

    @property
    def lead(self) -> Ratio | None:
        """The time of cdist over that of the expansion, if both were right."""
        cdist, expansion = self.measured("cdist"), self.measured("expansion")
        if cdist and expansion and cdist.right and expansion.right:
            return cdist.over(expansion)
        return None

    @property
    def choice(self) -> str | None:
        """The formulation that is faster by its interval or alone is right, or else `LEVEL`."""
        if lead := self.lead:
            return {1: "expansion", 0: LEVEL, -1: "cdist"}[lead.side()]
        return self.winner[0] if self.winner else None

    @property
    def auto_gap(self) -> Ratio | None:
        """The time of "auto" over the winner's."""
        return self.auto.over(self.winner[1]) if self.auto and self.winner else None

    @property
    def auto_trails(self) -> bool:
        return self.auto_gap is not None and self.auto_gap.side(AUTO_MARGIN) > 0

    def speedup(self, method: str) -> Ratio | None:
        """How many times as fast as the method "auto" is."""
        other = self.measured(method)
        return other.over(self.auto) if self.auto and other else None


def lines_of(contests: Iterable[Contest]) -> dict[tuple[str, str], list[list[Contest]]]:
    """For each task and engine, lines along d: one for each dtype and size, the largest first."""
    both = [c for c in contests if c.measured("expansion") and c.measured("cdist")]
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
    """One device of one run. `users_baselines` are those of every run that is shown with it."""

    name: str
    run: Run
    device: str
    outcomes: dict[Case, Outcome]
    users_baselines: tuple[str, ...] = ()

    @functools.cached_property
    def usual_engine(self) -> str:
        """The engine that goes without saying. It follows from the results alone."""
        swept = [case for case in self.outcomes if case.problem.study == "sweep"]
        return usual_engine(self.device, {case.engine for case in swept or self.outcomes})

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

    def where(self, keep: Callable[[Case], bool]) -> "Platform":
        return replace(self, outcomes={c: o for c, o in self.outcomes.items() if keep(c)})

    def contests(self, study: str = "sweep") -> list[Contest]:
        contests = []
        cases = [case for case in self.outcomes if case.problem.study == study]
        for problem, same in grouped(cases, lambda case: case.problem).items():
            by_engine = {
                engine: {case.method: self.outcomes[case] for case in group}
                for engine, group in grouped(same, lambda case: case.engine).items()
            }
            baselines = by_engine.pop("", {})
            contests += [Contest(problem, *item, baselines) for item in by_engine.items()]
        return contests

    def measured(self, study: str = "sweep") -> list[tuple[Case, Outcome]]:
        return [(c, o) for c, o in self.outcomes.items() if o.measured and c.problem.study == study]


def platforms(runs: Sequence[Run]) -> list[Platform]:
    found = [
        (number, run, device, cases)
        for number, run in enumerate(runs, 1)
        for device, cases in grouped(run.outcomes, lambda case: case.problem.device).items()
    ]
    names = [run.machine.name(device) for _, run, device, _ in found]
    users = tuple(sorted({c.method for run in runs for c in run.outcomes if is_users(c.method)}))
    return [
        Platform(
            name if names.count(name) == 1 else f"{name} (run {number})",
            run,
            device,
            {case: run.outcomes[case] for case in cases},
            users,
        )
        for name, (number, run, device, cases) in zip(names, found, strict=True)
    ]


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
