"""The interface of the ways to get a statistic's tiles."""

from collections.abc import Callable
from typing import Any, NamedTuple

from gramian._core.job import Job
from gramian._engines.host.compiled.frames import Scratch
from gramian._engines.host.compiled.recipe import Ingredient
from gramian._engines.host.schedule import Appetite, Schedule


class Feed(NamedTuple):
    """A source, with one job's points."""

    rows: Callable[[slice], Any]
    # The statistic's frame, for those rows against a span of Y, given one member's shape.
    frame: Callable[[Any, slice, tuple[int, int], Scratch], bytes]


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
