"""What the scheduler asks of a maker of tiles."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from gramian._arrays.libraries import spans
from gramian._core.formula import Formula
from gramian._core.job import Job
from gramian._core.reductions import Partial
from gramian._engines.host.schedule import Schedule
from gramian._engines.threads import map_in_threads

T = TypeVar("T")
Advance = Callable[[float], None]  # is told of each number of pairs done


class Strip(Protocol):
    """Some rows, ready to meet any columns. One thread uses it at a time."""

    def store(self, columns: slice, out: np.ndarray, mirror: np.ndarray | None) -> None:
        """With a `mirror`, only the right of the diagonal counts, and is transposed there too."""

    def reduce(self, pieces: Iterable[slice]) -> Partial:
        """The partial of these columns, which come in order."""

    def multiply(
        self, columns: slice, vectors: np.ndarray, own: np.ndarray, mirrored: np.ndarray | None
    ) -> np.ndarray:
        """tile @ vectors. If `mirrored` is given, ownᵀ @ tile is added to it."""


class Tiles:
    """Those of one run of one job."""

    job: Job
    formula: Formula
    schedule: Schedule
    uses_blas: bool

    def strip(self, rows: slice) -> Strip:
        raise NotImplementedError

    def map(self, function: Callable[[Any], T], tasks: Sequence[Any]) -> list[T]:
        return map_in_threads(function, tasks, self.schedule.threads, self.uses_blas)


def is_passable(array: np.ndarray, dtype: np.dtype) -> bool:
    """Whether BLAS and compiled code can use the array where it lies."""
    return (
        array.dtype == dtype
        and (array.strides[1] == dtype.itemsize or array.shape[1] <= 1)
        and array.flags.aligned
    )


def shared(prepare: Callable[[slice], T], job: Job, schedule: Schedule) -> Callable[[slice], T]:
    """`prepare` for pieces of the columns, done once for all strips if there is room for that."""
    if not schedule.shares:
        return prepare
    pieces = spans(job.shape[1], schedule.piece)
    prepared = map_in_threads(prepare, pieces, schedule.threads, uses_blas=False)
    known = {(piece.start, piece.stop): part for piece, part in zip(pieces, prepared, strict=True)}
    return lambda piece: known.get((piece.start, piece.stop)) or prepare(piece)
