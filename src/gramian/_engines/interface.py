"""What an engine or a driver answers when it is asked to prepare a job, and who is asked next."""

import dataclasses
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from gramian._arrays.libraries import Array
from gramian._core.job import Job
from gramian._core.plan import Plan
from gramian._core.slots import Gradients


class Refusal(NamedTuple):
    """An engine cannot or should not run a job."""

    reason: str = ""  # a note for the plan, if it needs one
    read_values: bool = False  # of the job's arrays, so other values may be taken


class Obstacle(Exception):
    """A refusal's reason, raised from deep inside the `prepare` that then refuses."""


class Prepared(NamedTuple):
    """What an engine decided about a job, with all that it worked out.

    Unless it `read_values`, `run` also takes any job that differs from that one only in the numbers
    that x, y, the operand and `out` hold. Only `plan` may then refer to the first job's arrays.

    `again` prepares a job whose kernel may have other parameters too, or gives up with None. Only
    an engine offers it, and a driver that wraps the run or adds a note drops it.
    """

    run: Callable[[Job], Any]
    plan: Callable[[], Plan]
    read_values: bool = False
    again: "Callable[[Job], Prepared | None] | None" = None

    def noting(self, note: str, read_values: bool = False) -> "Prepared":
        def plan() -> Plan:
            own = self.plan()
            return dataclasses.replace(own, notes=(*own.notes, note))

        return Prepared(self.run, plan if note else self.plan, self.read_values or read_values)


class Backward(NamedTuple):
    """The prepared backward pass of one job."""

    run: Callable[[Array], Gradients]  # from the cotangent of its result
    memory: int  # bytes beyond the inputs and their gradients
    way: str = "compiled loops"


Engine: TypeAlias = Callable[[Job], Prepared]
# It is handed the rest of its route, for the jobs that it makes of this one.
Driver: TypeAlias = Callable[[Job, "Route"], Prepared | Refusal]


class Route:
    """Drivers in order, and the engine that takes whatever they all refuse."""

    def __init__(self, *drivers: Driver, engine: Engine) -> None:
        self._engine = engine
        self._steps: list[tuple[Driver, Route]] = []
        if drivers:
            rest = Route(*drivers[1:], engine=engine)
            self._steps = [(drivers[0], rest), *rest._steps]

    def prepare(self, job: Job) -> Prepared:
        answer, refusals = self.ask_drivers(job)
        prepared = answer or self._engine(job)
        for refusal in refusals:
            prepared = prepared.noting(*refusal)
        return prepared

    def prepare_instead(self, job: Job) -> Prepared:
        """For a job that stands in for the one that was asked for, with the same result."""
        prepared = self.prepare(job)
        return Prepared(lambda _: prepared.run(job), prepared.plan, read_values=True)

    def prepare_unless(
        self, job: Job, mended: Callable[[Job], Prepared | None]
    ) -> Prepared | Refusal:
        """For a driver that steps in only on rare values. It looks at those of each run."""
        if (prepared := mended(job)) is not None:
            return prepared
        if not job.finish:  # a block, which runs once
            return Refusal(read_values=True)
        plain, first = self.prepare(job), weakref.ref(job)
        usual = plain.run  # without the plan, which may hold the first job's arrays

        def run(job: Job) -> Any:
            rare = None if job is first() else mended(job)
            return usual(job) if rare is None else rare.run(job)

        return plain._replace(run=run, again=None)

    def ask_drivers(self, job: Job) -> tuple[Prepared | None, list[Refusal]]:
        """The first to take the job, and the refusals before it that have something to say."""
        refusals: list[Refusal] = []
        for driver, rest in self._steps:
            answer = driver(job, rest)
            if isinstance(answer, Prepared):
                return answer, refusals
            if any(answer):
                refusals.append(answer)
        return None, refusals

    def run(self, job: Job) -> Any:
        return self.prepare(job).run(job)
