"""Products with any kernel of the distance, by a fast multipole method with Chebyshev series."""

import numpy as np

from gramian._arrays.cache import remembered
from gramian._engines.blas import serial_blas
from gramian._engines.drivers.approximating.boxes import Curve, Root
from gramian._engines.drivers.approximating.far_field import THREAD_BYTES, FarField
from gramian._engines.drivers.approximating.method import Accuracy, Advance, Problem
from gramian._engines.drivers.approximating.translations import Translations
from gramian._engines.drivers.approximating.traversal import Stage, TooCostly, Traversal
from gramian._engines.threads import map_in_threads

# What a first product usually takes, by the number of features: at least, and for each point.
_USUAL_NANOSECONDS = {1: (7e7, 80), 2: (8e7, 400), 3: (4e8, 4000)}
_SORTING_NANOSECONDS = 100
_SEARCH_BYTES = {1: 1 << 20, 2: 2 << 20, 3: 32 << 20}
_ENTRIES_AT_ONCE = 1 << 21


def usual_nanoseconds(problem: Problem) -> float:
    least, each = _USUAL_NANOSECONDS[problem.kernel.features]
    return least + each * problem.points


def cheapest(problem: Problem, accuracy: Accuracy, most_nanoseconds: float) -> "Tree | None":
    """None unless a tree is found, and multiplies, in that time."""
    x, y, kernel = problem.x, problem.y, problem.kernel
    sorted_points = len(x) if x is y else problem.points
    fixed = _SEARCH_BYTES[kernel.features] + problem.threads * THREAD_BYTES
    fixed += 8 * (kernel.features + 3) * sorted_points
    if fixed > problem.memory or sorted_points * _SORTING_NANOSECONDS > most_nanoseconds / 12:
        return None
    root = Root.of(problem)
    tables: dict[int, Translations] = remembered(
        y.cache, __name__, (kernel.key, accuracy, root.widths), dict
    )

    def translations(level: int) -> Translations:
        return tables.setdefault(level, Translations(kernel, accuracy, root.widths_at(level)))

    curves = Curve.of(x, root, problem.threads), Curve.of(y, root, problem.threads)
    try:
        rest = problem._replace(memory=problem.memory - fixed)
        with serial_blas():  # the matrices are small
            tree = Tree(problem, Traversal(rest, curves, translations, most_nanoseconds), fixed)
    except TooCostly:
        return None
    return tree if tree.memory <= problem.memory else None


class Tree:
    name = "tree"

    def __init__(self, problem: Problem, traversal: Traversal, fixed_bytes: int) -> None:
        self._problem, self._stages = problem, (stages := traversal.stages)
        self._far = far = FarField(problem, stages)
        self.vector_memory = far.vector_memory + 8 * problem.points
        boxes = sum(len(stage.sources.counts) + len(stage.targets.counts) for stage in stages)
        self.memory = fixed_bytes + traversal.bytes + 80 * boxes + far.memory + self.vector_memory
        self.nanoseconds = traversal.nanoseconds + far.nanoseconds
        direct = sum(float(s.entries.sum()) for s in stages) / len(problem.x) / len(problem.y)
        self.description = (
            f"a tree of {len(stages)} levels with series of order {far.order}, "
            f"and {direct:.2%} of the entries computed"
        )

    def multiply(self, vectors: np.ndarray, advance: Advance) -> np.ndarray:
        top, sums = self._stages[0], np.zeros((len(vectors), len(self._problem.x)))
        ordered = top.sources.curve.ordered(vectors, self._problem.threads)
        self._far.add(sums, ordered)
        advance(len(vectors) / 2)
        for stage in self._stages:
            self._add_near(sums, ordered, stage)
            advance(len(vectors) / 2 / len(self._stages))
        del ordered
        return top.targets.curve.restored(sums, self._problem.threads)

    def _add_near(self, sums: np.ndarray, vectors: np.ndarray, stage: Stage) -> None:
        sides = stage.targets.curve.points, stage.sources.curve.points
        cuts = np.flatnonzero(np.diff(np.cumsum(stage.entries) // _ENTRIES_AT_ONCE, prepend=-1))

        def add(span: slice) -> None:
            self._problem.kernel.direct.add(sums, sides, vectors, stage.runs[span], stage.ranges)

        pieces = list(map(slice, cuts, [*cuts[1:], None]))
        map_in_threads(add, pieces, self._problem.threads, uses_blas=False)
