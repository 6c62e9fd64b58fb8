"""One run of compiled code: a strip of rows against a piece of the columns."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gramian._core.job import Job
from gramian._engines.host.compiled import nest
from gramian._engines.host.compiled.frames import Scratch
from gramian._engines.host.compiled.jit import Routine
from gramian._engines.host.compiled.recipe import Recipe
from gramian._engines.host.compiled.schedule import Schedule
from gramian._engines.host.compiled.sources.base import Feed
from gramian._engines.threads import map_in_threads, raise_if_stopped


class Setting(NamedTuple):
    """All that the calls of one job have in common."""

    job: Job
    recipe: Recipe
    schedule: Schedule
    feeds: Sequence[Feed]
    routine: Routine
    scratch_bytes: int
    uses_blas: bool

    def map(self, function: Callable[[Any], Any], tasks: Sequence[Any]) -> list[Any]:
        return map_in_threads(function, tasks, self.schedule.threads, self.uses_blas)


class Strip:
    """Rows, prepared for each statistic."""

    def __init__(self, setting: Setting, span: slice) -> None:
        self.setting, self.span, self.stack = setting, span, setting.job.stack
        self.points = [feed.rows(span) for feed in setting.feeds]


class Call:
    """A reducer makes its frame from these attributes, and then calls this with it."""

    def __init__(self, strip: Strip, columns: slice) -> None:
        raise_if_stopped()
        self._strip, self.columns, setting = strip, columns, strip.setting
        self.shape = strip.span.stop - strip.span.start, columns.stop - columns.start
        self.points = strip.stack.points(strip.span, columns)  # the rows of Y
        self.dtype = setting.job.dtype
        self._scratch = Scratch(setting.scratch_bytes, self.dtype)

    def scratch(self, rows: int) -> tuple[int, int]:
        """A matrix field with room for a block of columns."""
        setting = self._strip.setting
        pitch = setting.schedule.block + setting.recipe.registers.step
        return self._scratch.take(rows * pitch), pitch

    def __call__(self, reducer_frame: bytes, upper: bool = False) -> None:
        """With `upper`, entries left of the matrix's diagonal may be left out."""
        job, recipe, schedule, feeds, routine, _, _ = self._strip.setting
        stack, span, skipped = self._strip.stack, self._strip.span, job.skipped_diagonal
        members, offset = stack.count(span), stack.shift(span, self.columns)
        shape = self.shape[0] // members, self.shape[1]
        if members > 1 and shape != (stack.rows, stack.columns):
            raise AssertionError(f"a call takes whole members of {stack}, got {self.shape}")
        frame = nest.FRAME.pack(
            members,
            *shape,
            schedule.block,
            schedule.chunk,
            offset if upper else nest.NO_DIAGONAL,
            offset if job.symmetric else nest.NO_DIAGONAL,
            nest.NO_DIAGONAL if skipped is None else offset + skipped,
        )
        frame += reducer_frame + recipe.constants
        for feed, rows in zip(feeds, self._strip.points, strict=True):
            frame += feed.frame(rows, self.points, shape, self._scratch)
        routine.run(frame)
