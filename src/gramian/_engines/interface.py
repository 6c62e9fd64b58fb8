"""What an engine or a driver is, and how one is chosen."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol, TypeAlias

from gramian._core.job import Job
from gramian._core.plan import Plan


class Refusal(NamedTuple):
    """An engine cannot or should not run a job."""

    reason: str = ""  # a note for the plan, if it needs one
    read_values: bool = False  # of the job's arrays, so other values may be taken


class Prepared(NamedTuple):
    """What an engine decided about a job, with all that it worked out.

    Unless it `read_values`, `run` also takes any job that differs from that one only in the numbers
    that x, y, the operand and `out` hold.
    """

    run: Callable[[Job], Any]
    plan: Callable[[], Plan]
    read_values: bool = False


# What a driver is handed, to prepare its sub-jobs.
Route: TypeAlias = Callable[[Job], Prepared]


class Engine(Protocol):
    """A module with these functions is one. What they share about a job goes in `job.memo`."""

    def obstacle(self, job: Job, /) -> str | None:
        """Why it cannot or should not run the job: a note for the plan, or "" if none is needed."""

    def plan(self, job: Job, /) -> Plan: ...

    def run(self, job: Job, /) -> Any: ...


class Choice(NamedTuple):
    engine: Engine
    job: Job
    notes: tuple[str, ...]  # from the engines before it

    def plan(self) -> Plan:
        plan = self.engine.plan(self.job)
        return dataclasses.replace(plan, notes=(*plan.notes, *self.notes))

    def run(self) -> Any:
        return self.engine.run(self.job)


def first_able(engines: Iterable[Engine], job: Job) -> Choice:
    notes: tuple[str, ...] = ()
    for engine in engines:
        obstacle = engine.obstacle(job)
        if obstacle is None:
            return Choice(engine, job, notes)
        notes += (obstacle,) * bool(obstacle)
    raise AssertionError(f"no engine takes the job: {notes}")
