"""One job's tiles from compiled code. A call runs it on a strip of rows and a piece of columns."""

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from gramian._arrays.libraries import fold_pairwise, host_block
from gramian._core.job import Job
from gramian._core.reductions import Partial
from gramian._engines.host.compiled import nest
from gramian._engines.host.compiled.frames import Frame, Scratch
from gramian._engines.host.compiled.recipe import Recipe
from gramian._engines.host.schedule import Schedule
from gramian._engines.host.tiles import Tiles
from gramian._engines.threads import raise_if_stopped

if TYPE_CHECKING:
    from gramian._engines.host.compiled.layout import Layout


class Setting(Tiles):
    """All that the calls of one job have in common."""

    def __init__(self, job: Job, recipe: Recipe, layout: "Layout") -> None:
        self.job, self.recipe, self.layout, self.formula = job, recipe, layout, recipe.formula
        self.schedule, self.uses_blas = layout.schedule, layout.uses_blas
        self.feeds = [
            source.feed(job, ingredient, layout.schedule)
            for source, ingredient in zip(layout.sources, recipe.ingredients, strict=True)
        ]

    def strip(self, rows: slice) -> "Strip":
        return Strip(self, rows)


class Strip:
    """Rows, prepared for each statistic. The layout's reducer decides which method they have."""

    def __init__(self, setting: Setting, span: slice) -> None:
        self.setting, self.span = setting, span
        self.points = [feed.rows(span) for feed in setting.feeds]
        self._reducer: Any = setting.layout.reducer

    def store(self, columns: slice, out: np.ndarray, mirror: np.ndarray | None) -> None:
        self._reducer.store(Call(self, columns), out, mirror)

    def reduce(self, pieces: Iterable[slice]) -> Partial:
        merge = functools.partial(self.setting.job.row_reduction.merge, xp=np)
        return fold_pairwise(merge, map(self._partial, pieces))

    def _partial(self, columns: slice) -> Partial:
        call, operand = Call(self, columns), self.setting.job.operand
        operand = None if operand is None else host_block(operand, call.points, call.dtype)
        return self._reducer.reduce(call, operand)

    def multiply(
        self, columns: slice, vectors: np.ndarray, own: np.ndarray, mirrored: np.ndarray | None
    ) -> np.ndarray:
        return self._reducer.reduce(Call(self, columns), vectors, own, mirrored)[0]


class Call:
    """A reducer makes its frame from these attributes, and then runs the call with it."""

    def __init__(self, strip: Strip, columns: slice) -> None:
        raise_if_stopped()
        self._strip, self.columns, rows, setting = strip, columns, strip.span, strip.setting
        self.shape = rows.stop - rows.start, columns.stop - columns.start
        self.dtype, stack = setting.job.dtype, setting.layout.stack
        self.points = stack.points(rows, columns)  # the rows of Y
        self._members, self._shift = stack.count(rows), stack.shift(rows, columns)
        self._shape = self.shape[0] // self._members, self.shape[1]
        if self._members > 1 and self._shape != (stack.rows, stack.columns):
            raise AssertionError(f"a call takes whole members of {stack}, got {self.shape}")
        self._scratch = Scratch(setting.layout.scratch_bytes, self.dtype)

    def scratch(self, rows: int) -> tuple[int, int]:
        """A matrix field with room for a block of columns."""
        pitch = self._strip.setting.layout.pitch
        return self._scratch.take(rows * pitch), pitch

    def filled(self, frame: Frame, *matrices: Any, **named: Any) -> bytes:
        """In its shapes, n counts the rows of X, m those of Y, and `width` a member's columns."""
        (n, width), m = self.shape, self.points.stop - self.points.start
        return frame.fill(self.dtype, *matrices, n=n, m=m, width=width, **named)

    def run(self, reducer_frame: bytes, upper: bool = False) -> None:
        """With `upper`, entries left of the matrix's diagonal may be left out."""
        strip, setting = self._strip, self._strip.setting
        sizes = self._members, *self._shape
        frame = head_of(setting.job, setting.schedule, sizes, self._shift, upper)
        frame += reducer_frame + setting.recipe.constants
        for feed, rows in zip(setting.feeds, strip.points, strict=True):
            frame += feed.frame(rows, self.points, self._shape, self._scratch)
        setting.layout.routine.run(frame)


def head_of(job: Job, schedule: Schedule, sizes: tuple[int, ...], shift: int, upper: bool) -> bytes:
    """The nest's frame, for so many members, rows and columns. (i, i + `shift`) is the diagonal."""
    skipped = job.skipped_diagonal
    return nest.FRAME.pack(
        *sizes,
        schedule.block,
        schedule.chunk,
        shift if upper else nest.NO_DIAGONAL,
        shift if job.symmetric else nest.NO_DIAGONAL,
        nest.NO_DIAGONAL if skipped is None else shift + skipped,
    )
