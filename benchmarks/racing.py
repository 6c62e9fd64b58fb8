"""What the sections of targets.py share: gramian and a peer take turns, and make a row."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

from gramian._bench import data, machine
from gramian._bench.baselines import BASELINES
from gramian._bench.cases import Case, Problem
from gramian._bench.measure import oracle, timing
from gramian._bench.measure.calls import prepared
from gramian._bench.units import format_error, format_ratio, format_time


class Row(NamedTuple):
    case: str
    target: str
    measured: str
    detail: str
    met: bool


class Checked(NamedTuple):
    """A call of gramian's that is warm, with its error and what the promise allows."""

    run: Callable[[], Any]
    error: float
    limit: float

    @classmethod
    def of(cls, run, check, *arguments):
        """`check` is a function of exact.py, which gets the result and then `arguments`."""
        # A repeated call may take a shorter way than the first, so both are checked.
        return cls(run, *max(check(run(), *arguments) for _ in range(2)))

    @property
    def right(self):
        return self.error <= self.limit

    @property
    def note(self):
        return f"error {format_error(self.error)}{'' if self.right else ', WRONG'}"


class Goal(NamedTuple):
    """At least `factor` times as fast as the peer, or `within` that many times its time."""

    factor: float
    peer: str
    within: bool = False

    def __str__(self):
        if self.within:
            return f"≤ {self.factor:g}× the time of {self.peer}"
        return f"≥ {self.factor:g}× {self.peer}"

    def row(self, case, speedup, detail, right):
        ratio = 1 / speedup if self.within else speedup
        met = ratio <= self.factor if self.within else ratio >= self.factor
        return Row(str(case), str(self), format_ratio(ratio), detail, right and met)

    def unmeasured(self, case, reason):
        return Row(str(case), str(self), "not measured", reason, False)


class Sections:
    """Each public method of a subclass is a section, and yields its rows."""

    def __init__(self, device, rounds=5, shrink=1, files=(), runs=()):
        self.device, self.rounds, self.shrink = device, rounds, shrink
        self.files, self.runs = files, runs
        self.engine = machine.default_engine(device)
        self.first_calls = {}

    def _size(self, n):
        return max(n // self.shrink, min(n, 10))

    def _problem(self, n, d, dtype="float32", **fields):
        n = self._size(n)
        fields.setdefault("lengthscale", data.lengthscale_for(d))
        return Problem(n=n, m=n, d=d, dtype=dtype, device=self.device, **fields)

    @contextlib.contextmanager
    def _auto(self, problem, file=None):
        """gramian's call with default options, warm and checked, and its runtime."""
        inputs = data.inputs_for(problem, file)
        sample = oracle.sample(problem, inputs)
        with prepared(Case(problem, "auto", self.engine), inputs, force_engine=False) as call:
            first, result = timing.timed(call.run)
            self.first_calls.setdefault(problem, first)
            error = sample.error(call.runtime.take(result, sample.index))
            del result
            if self.device == "cpu":
                error = max(error, sample.error(call.runtime.take(call.run(), sample.index)))
            yield Checked(call.run, error, sample.limit), call.runtime

    def _duel(self, case, goal, ours, other, name):
        other()
        own, theirs = (t.median for t in timing.interleave([ours.run, other], self.rounds))
        detail = f"{format_time(own)}; {name} {format_time(theirs)}; {ours.note}"
        return goal.row(case, theirs / own, detail, ours.right)

    def _race(self, problem, goal, other, name, file=None):
        with self._auto(problem, file) as (ours, _):
            return self._duel(problem, goal, ours, other, name)

    def _against_case(self, case, goal, file=None):
        with prepared(case, data.inputs_for(case.problem, file)) as theirs:
            return self._race(case.problem, goal, theirs.run, case.label, file)

    def _against(self, problem, peer, factor, file=None):
        baseline = BASELINES[peer]
        goal = Goal(factor, baseline.title)
        if not baseline.installed:
            return goal.unmeasured(problem, f"{baseline.module} is absent")
        return self._against_case(Case(problem, peer), goal, file)
