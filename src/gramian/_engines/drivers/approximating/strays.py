"""Sets apart the points that lie very far from the rest, as fill values do.

One grid or tree around them all would be too coarse for the rest. So the matrix is cut into four
blocks, and each gets a method of its own.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gramian._arrays.libraries import spans
from gramian._core.accuracy import sample_step
from gramian._engines.drivers.approximating import tree
from gramian._engines.drivers.approximating.boxes import DEPTHS
from gramian._engines.drivers.approximating.method import Accuracy, Advance, Method, Problem, Side
from gramian._engines.threads import map_in_threads

_LEVELS_FOR_THE_REST = 13  # of a tree's depth
_ENTRIES_AT_ONCE = 1 << 21


class Block(NamedTuple):
    rows: np.ndarray
    columns: np.ndarray
    problem: Problem
    is_across: bool  # between the strays and the rest


def blocks(problem: Problem) -> list[Block]:
    """No blocks if there are no strays."""
    x, y, units = problem.x, problem.y, problem.kernel.metric.units
    sample = np.hstack([side.points[:, :: sample_step(len(side))] for side in (x, y)])
    gaps = (np.abs(sample[:, None] - sample[:, :, None]) / units[:, None, None]).max(axis=0)
    radii = np.sort(gaps)[:, (len(gaps) - 1) // 2]  # that hold half of the sample
    centre = sample[:, radii.argmin()]
    reach = units * max(1, radii.min()) * 2.0 ** (DEPTHS[len(units)] - _LEVELS_FOR_THE_REST)
    if (np.maximum(problem.high - centre, centre - problem.low) <= reach).all():
        return []

    def groups(side: Side) -> list[tuple[bool, np.ndarray, Side]]:
        is_near = (np.abs(side.points - centre[:, None]) <= reach[:, None]).all(axis=0)
        places = ((kind, np.flatnonzero(is_near == kind)) for kind in (True, False))
        axes = range(len(units))
        return [(k, at, Side(side.points.take(at, axis=1).T, axes)) for k, at in places if at.size]

    rows = groups(x)
    pairs = itertools.product(rows, rows if x is y else groups(y))
    found = [
        Block(i, j, _near_zero(problem._replace(x=a, y=b)), kind != other)
        for (kind, i, a), (other, j, b) in pairs
    ]
    return found if len(found) > 1 else []


def _near_zero(problem: Problem) -> Problem:
    """Moved along each axis where that rounds nothing, since a tree's corners have few digits."""
    low, high = problem.low, problem.high
    origin = np.where(high - low <= np.minimum(abs(low), abs(high)), low, 0)
    if not origin.any():
        return problem
    x, y = (Side(side.points.T - origin, range(len(origin))) for side in (problem.x, problem.y))
    return problem._replace(x=x, y=x if problem.x is problem.y else y)


class Blockwise:
    def __init__(
        self,
        whole: Problem,
        blocks: list[Block],
        accuracy: Accuracy,
        search: Callable[[Accuracy, Problem], Method | None],
    ) -> None:
        def method_for(block: Block) -> Method:
            problem, direct = block.problem, _Direct(block.problem)
            # The top of a tree settles these far sooner than usual, unless strays have strays.
            across = (
                tree.cheapest(problem, accuracy, direct.nanoseconds) if block.is_across else None
            )
            return across or search(accuracy, problem) or direct

        self._whole, self._parts = whole, [(block, method_for(block)) for block in blocks]
        methods = [method for _, method in self._parts]
        main = max(self._parts, key=lambda part: part[0].problem.entries * bool(part[1].name))[1]
        self.name, self.nanoseconds = main.name, sum(method.nanoseconds for method in methods)
        self.description = f"{main.description}; the points far from the rest are summed apart"
        self.vector_memory = 16 * whole.points + max(method.vector_memory for method in methods)
        copies = 8 * (whole.kernel.features + 1) * whole.points
        self.memory = copies + 16 * whole.points + sum(method.memory for method in methods)

    def multiply(self, vectors: np.ndarray, advance: Advance) -> np.ndarray:
        sums = np.zeros((len(vectors), len(self._whole.x)))
        for (rows, columns, *_), method in self._parts:
            share = method.nanoseconds / self.nanoseconds
            part = vectors.take(columns, axis=1)
            sums[:, rows] += method.multiply(part, lambda done, share=share: advance(done * share))  # type: ignore[misc]
        return sums


class _Direct:
    name, description, memory, vector_memory = "", "", 0, 0

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.nanoseconds = problem.entries * problem.kernel.direct.nanoseconds

    def multiply(self, vectors: np.ndarray, advance: Advance) -> np.ndarray:
        kernel, x, y, threads, _ = self._problem
        sums, everything = np.zeros((len(vectors), len(x))), np.array([[0, len(y)]])

        def add(rows: slice) -> None:
            run = np.array([[rows.start, rows.stop, 0, 1]])
            kernel.direct.add(sums, (x.points, y.points), vectors, run, everything)

        pieces = spans(len(x), max(16, _ENTRIES_AT_ONCE // len(y)))
        map_in_threads(add, pieces, threads, uses_blas=False)
        advance(len(vectors))
        return sums
