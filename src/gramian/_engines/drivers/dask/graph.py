"""Builds the task graph of a job."""

import functools
import itertools
import operator
import uuid
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef

from gramian._arrays.libraries import Array, library_of, spans
from gramian._core.job import Job
from gramian._core.reductions import Product
from gramian._engines.drivers.dask.blocks import MERGED_AT_ONCE, cut
from gramian._engines.drivers.dask.tasks import Work, check_points, checked
from gramian._engines.interface import Route

Chunks: TypeAlias = tuple[int, ...]


class Graph:
    def __init__(self, job: Job, route: Route) -> None:
        self.job, self.blocks = job, cut(job)
        self._token = uuid.uuid4().hex
        self._nodes: dict[Any, Any] = {}
        self._sources: list[Array] = []
        self._work = Work(job, route, self.blocks.task_memory)
        x_check, y_check = (functools.partial(check_points, job.kernel, name=name) for name in "XY")
        self._x = self._load(job.x, "X", self.blocks.rows, x_check)
        columns = self.blocks.columns
        self._y = self._x if job.meets_itself else self._load(job.y, "Y", columns, y_check)
        self._operand: Sequence[TaskRef | None] = [None] * len(self._y)
        if job.operand is not None:
            check = job.row_reduction.check
            self._operand = self._load(job.operand, "operand", columns, check)

    def result(self) -> Any:
        if self.job.reduces_rows:
            return self._reduced()
        if self.job.reduction.pairs_rows:
            for i, (x, y) in enumerate(zip(self._x, self._y, strict=True)):
                self._add(("diagonal", i), self._work.entries, x, y)
            return self._array("diagonal", self.job.dtype)
        for i, j in itertools.product(range(len(self._x)), range(len(self._y))):
            if self.job.symmetric and j < i:
                self._add(("kernel", i, j), np.transpose, TaskRef(self._key("kernel", j, i)))
            else:
                self._add(("kernel", i, j), self._work.entries, *self._sides(i, j))
        return self._array("kernel", self.job.dtype, self.blocks.columns)

    def _reduced(self) -> Any:
        starts = [0, *itertools.accumulate(self.blocks.columns)]
        totals = [
            self._merge(i, [self._partial(i, j, starts[j]) for j in range(len(self._y))])
            for i in range(len(self._x))
        ]

        def finish(output: int | None, like: np.ndarray) -> Array:
            name, widths = f"result{output or ''}", like.shape[1:]
            for i, total in enumerate(totals):
                self._add((name, i, *[0] * len(widths)), self._work.finished, total, output)
            return self._array(name, like.dtype, *((width,) for width in widths))

        nothing = self.job.empty_result(0)
        if isinstance(nothing, tuple):
            return tuple(finish(output, like) for output, like in enumerate(nothing))
        return finish(None, nothing)

    def _partial(self, i: int, j: int, first_column: int) -> TaskRef:
        if i == j or not (self.job.symmetric and type(self.job.reduction) is Product):
            arguments = *self._sides(i, j), self._operand[j], first_column
            return self._add(("block", i, j), self._work.reduced, *arguments)
        if i < j:
            arrays = *self._sides(i, j), self._operand[i], self._operand[j]
            self._add(("mirrored", i, j), self._work.both_ways, *arrays)
        both = TaskRef(self._key("mirrored", min(i, j), max(i, j)))
        return self._add(("half", i, j), operator.getitem, both, int(i > j))

    def _merge(self, row: int, partials: list[TaskRef], level: int = 0) -> TaskRef:
        """A tree in the order of the columns, so that the result is the same on any cluster."""
        if len(partials) == 1:
            return partials[0]
        groups = [
            self._add(("merge", row, level, span.start), self._work.merged, *partials[span])
            for span in spans(len(partials), MERGED_AT_ONCE)
        ]
        return self._merge(row, groups, level + 1)

    def _sides(self, i: int, j: int) -> tuple[TaskRef, TaskRef | None]:
        return self._x[i], None if self.job.meets_itself and i == j else self._y[j]

    def _load(self, array: Array, name: str, chunks: Chunks, check: Any) -> list[TaskRef]:
        """One key per block of rows, each holding a checked host array."""
        edges = list(itertools.pairwise([0, *itertools.accumulate(chunks)]))
        if library_of(array) == "host":
            return self._embed(array, name, edges)
        array = array.rechunk((chunks, *array.shape[1:]))
        self._sources.append(array)
        blocks = [TaskRef((array.name, i, 0)[: array.ndim + 1]) for i in range(len(chunks))]
        return [
            self._add((name, i), checked, block, check, start)
            for i, (block, (start, _)) in enumerate(zip(blocks, edges, strict=True))
        ]

    def _embed(self, array: Array, name: str, edges: list[tuple[int, int]]) -> list[TaskRef]:
        if isinstance(array, np.ndarray) and array.strides[0] == 0:  # the ones behind K.sum
            shapes = enumerate(array[start:stop].shape for start, stop in edges)
            return [self._add((name, i), np.broadcast_to, array[:1].copy(), s) for i, s in shapes]
        # The result is lazy, and the caller may reuse a small array before it is computed.
        if isinstance(array, np.ndarray) and array.nbytes <= self.blocks.task_memory // 4:
            array = array.copy()
        keys = [self._key(name, i) for i in range(len(edges))]
        for key, (start, stop) in zip(keys, edges, strict=True):
            self._nodes[key] = DataNode(key, array[start:stop])
        return [TaskRef(key) for key in keys]

    def _key(self, name: str, *index: int) -> tuple[Any, ...]:
        return (f"gramian_{name}-{self._token}", *index)

    def _add(self, place: tuple[Any, ...], function: Callable[..., Any], *args: Any) -> TaskRef:
        key = self._key(*place)
        self._nodes[key] = Task(key, function, *args)
        return TaskRef(key)

    def _array(self, name: str, dtype: Any, *column_chunks: Chunks) -> Array:
        (name,), chunks = self._key(name), (self.blocks.rows, *column_chunks)
        graph = HighLevelGraph.from_collections(name, dict(self._nodes), self._sources)
        return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))
