"""The interface of the ways to get a statistic's tiles."""

from typing import Any, Protocol

from gramian._core.job import Job
from gramian._engines.host.compiled.frames import Scratch
from gramian._engines.host.compiled.recipe import Ingredient
from gramian._engines.host.schedule import Appetite, Schedule


class Feed(Protocol):
    """A source, with one job's points."""

    def rows(self, span: slice) -> Any: ...

    def frame(self, rows: Any, span: slice, shape: tuple[int, int], scratch: Scratch) -> bytes:
        """The statistic's frame, for those rows against Y[span]. `shape` is one member's."""


class Source:
    """It belongs to one layout."""

    appetite: Appetite
    formulation: str
    note = ""
    uses_blas = False
    is_symmetric = False  # whether a pair gives the same bits either way round

    def reserve(self, schedule: Schedule) -> int:
        """How many numbers of scratch memory its frames will take."""
        return 0

    def feed(self, job: Job, ingredient: Ingredient, schedule: Schedule) -> Feed:
        raise NotImplementedError
