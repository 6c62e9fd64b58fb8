"""The interface of the ways to get a statistic's tiles."""

from typing import Any, Protocol

from gramian._core.job import Job
from gramian._engines.host.compiled.frames import Scratch
from gramian._engines.host.compiled.schedule import Appetite, Schedule


class Feed(Protocol):
    """A source, with one job's points."""

    def rows(self, span: slice) -> Any: ...

    def frame(self, rows: Any, span: slice, shape: tuple[int, int], scratch: Scratch) -> bytes:
        """The statistic's frame, for those rows against Y[span]. `shape` is one member's."""


class Source:
    appetite: Appetite
    formulation: str
    shared_bytes: int  # what it takes to prepare all of Y once, rather than for every strip
    note = ""
    uses_blas = False
    is_symmetric = False  # whether a pair gives the same bits either way round

    def scratch_size(self, rows: int, schedule: Schedule) -> int:
        return 0

    def feed(self, job: Job, schedule: Schedule, shares: bool, budget: int) -> Feed:
        raise NotImplementedError
