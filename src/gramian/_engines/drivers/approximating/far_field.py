"""The tree's translated pairs: moments pass up the tree and across it, and series pass down.

Both passes go depth first through runs of boxes. So whole levels hold only the moments that their
own translations read, which at the bottom of a tree are few.
"""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from gramian._arrays.libraries import even_step, rounded_up, spans
from gramian._engines.drivers.approximating import chebyshev
from gramian._engines.drivers.approximating.boxes import Level
from gramian._engines.drivers.approximating.method import Problem
from gramian._engines.drivers.approximating.traversal import Stage
from gramian._engines.host.compiled.indexed import COLUMN_STEP, add_products
from gramian._engines.host.compiled.stencils import WIDTH_STEP, Groups, Stencil
from gramian._engines.threads import map_in_threads

_NUMBERS_AT_ONCE = 1 << 16  # in the blocks that a thread works on
_RUN_NUMBERS = 1 << 20  # in the series of a run of boxes, for each thread
_FEWEST_BOXES_A_RUN = 256
_FEWEST_TERMS_FOR_BLAS = 200  # where copying the rows no longer matters
THREAD_BYTES = 8 * 4 * _NUMBERS_AT_ONCE


class FarField:
    """Moments and series have the shape (boxes, vectors, terms)."""

    def __init__(self, problem: Problem, stages: list[Stage]) -> None:
        first = next((at for at, stage in enumerate(stages) if stage.far), len(stages))
        self._stages, self._threads = stages[first:], problem.threads
        self._features, self._target = problem.kernel.features, problem.kernel.target
        self.order = max(stage.order for stage in stages)
        self._listed = chebyshev.degrees(self.order, self._features).T
        self._pitch = rounded_up(max(self._listed.shape[1], 1), COLUMN_STEP)
        self._width = rounded_up(self.order, WIDTH_STEP)
        self._run = problem.threads * max(_FEWEST_BOXES_A_RUN, _RUN_NUMBERS // self._pitch)
        self.memory = 8 * 2**self._features * self._pitch**2
        self._kept_terms = [chebyshev.term_count(s.order, self._features) for s in self._stages]
        self.vector_memory = 0
        for stage, terms in zip(self._stages, self._kept_terms, strict=True):
            sources, targets = len(stage.sources.counts), len(stage.targets.counts)
            run = min(self._run, max(sources, targets))
            self.vector_memory += 8 * (sources * terms + run * self._pitch)
        self.nanoseconds = problem.points * (10 + self._width**self._features / 12)

    def add(self, sums: np.ndarray, vectors: np.ndarray) -> None:
        """Both are in the order of their curves."""
        kept = [
            np.empty((len(stage.sources.counts), len(vectors), terms))
            for stage, terms in zip(self._stages, self._kept_terms, strict=True)
        ]
        for top in self._stages[:1]:
            for run in self._runs(0, len(top.sources.counts)):
                self._rise(0, run, vectors, kept)
            for run in self._runs(0, len(top.targets.counts)):
                self._descend(0, run, self._zeros(run, len(vectors)), sums, kept)

    def _rise(
        self, depth: int, run: slice, vectors: np.ndarray, kept: list[np.ndarray]
    ) -> np.ndarray:
        """The moments of those boxes, in full."""
        level, moments = self._stages[depth].sources, self._zeros(run, len(vectors))

        def spread(leaves: np.ndarray, groups: Groups) -> None:
            for index, vector in enumerate(vectors):
                tensors = self._tensors(len(leaves))
                self._stencil.spread(tensors, vector, groups)
                moments[leaves, index, : self._listed.shape[1]] = tensors[:, *self._listed]

        self._at_leaves(spread, level, run)
        for children, links in self._broods(level, run):
            self._pass_on(moments, self._rise(depth + 1, children, vectors, kept), links, up=True)
        kept[depth][run] = moments[..., : kept[depth].shape[2]]
        return moments

    def _descend(
        self, depth: int, run: slice, series: np.ndarray, sums: np.ndarray, kept: list[np.ndarray]
    ) -> None:
        """`series` is what those boxes inherit."""
        stage = self._stages[depth]

        def translate(span: slice) -> None:
            bounds = np.array([span.start, span.stop], np.int32) + run.start
            for offset, pairs in stage.far.items():
                if (pairs := pairs[:, slice(*pairs[0].searchsorted(bounds))]).size:
                    factors = stage.translations.factors(offset)
                    self._add(series, kept[depth], pairs - [[run.start], [0]], *factors)

        def gather(leaves: np.ndarray, groups: Groups) -> None:
            tensors = self._tensors(len(leaves))
            for index, values in enumerate(sums):
                tensors[:, *self._listed] = series[leaves, index, : self._listed.shape[1]]
                self._stencil.gather(tensors, values, groups)

        self._share(translate, len(series))
        self._at_leaves(gather, stage.targets, run)
        for children, links in self._broods(stage.targets, run):
            inherited = self._zeros(children, len(sums))
            self._pass_on(inherited, series, links, up=False)
            self._descend(depth + 1, children, inherited, sums, kept)
            del inherited

    def _broods(self, level: Level, run: slice) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of those boxes' children, each with rows of its children's parents and corners."""
        split = slice(*level.split.searchsorted([run.start, run.stop]))
        parents, corners = np.nonzero(level.children[split] >= 0)
        if len(parents):
            first = int(level.children[split.start, corners[0]])
            links = np.stack([level.split[split][parents] - run.start, corners])
            for children in self._runs(first, len(parents)):
                yield children, links[:, children.start - first : children.stop - first]

    def _pass_on(self, out: np.ndarray, given: np.ndarray, links: np.ndarray, up: bool) -> None:
        halvings, (parents, corners) = chebyshev.halvings(self.order, self._features), links

        def add(span: slice) -> None:
            ours = (parents >= parents[0] + span.start) & (parents < parents[0] + span.stop)
            for corner, halving in enumerate(halvings):
                children = np.flatnonzero(ours & (corners == corner))
                pairs = [parents[children], children] if up else [children, parents[children]]
                self._add(out, given, np.stack(pairs), halving.T if up else halving)

        self._share(add, int(parents[-1] - parents[0]) + 1)

    def _add(
        self, out: np.ndarray, given: np.ndarray, pairs: np.ndarray, *factors: np.ndarray
    ) -> None:
        """For pairs of boxes, out += given @ factors."""
        vectors, terms = out.shape[1], len(factors[0])
        pairs = (pairs[..., None] * vectors + np.arange(vectors)).reshape(2, -1)
        out, given = (array.reshape(-1, array.shape[2]) for array in (out, given))
        if len(factors) == 1 and terms < _FEWEST_TERMS_FOR_BLAS:
            return add_products(out, given, pairs, factors[0], self._target)
        for span in spans(pairs.shape[1], _NUMBERS_AT_ONCE // terms):
            targets, sources = pairs[:, span]
            out[targets, :terms] += functools.reduce(np.matmul, factors, given[sources, :terms])

    def _at_leaves(
        self, function: Callable[[np.ndarray, Groups], None], level: Level, run: slice
    ) -> None:
        """Calls it with some leaves at a time, counted from the start of the run."""
        leaves = np.flatnonzero(np.isin(np.arange(run.start, run.stop), level.split, invert=True))
        scale = 2 / level.curve.root.widths_at(level.number)

        def call(span: slice) -> None:
            boxes = leaves[span] + run.start
            centres, scales = level.centres(boxes), np.tile(scale, (len(boxes), 1))
            function(leaves[span], Groups(level.curve.points, level.bounds[boxes], centres, scales))

        pieces = spans(len(leaves), _NUMBERS_AT_ONCE // self._width**self._features)
        map_in_threads(call, pieces, self._threads, uses_blas=False)

    def _share(self, function: Callable[[slice], None], boxes: int) -> None:
        """Each thread takes a span of the boxes, so that none adds to another's."""
        pieces = spans(boxes, max(64, -(-boxes // self._threads)))
        map_in_threads(function, pieces, self._threads)

    def _runs(self, first: int, count: int) -> list[slice]:
        pieces = spans(count, even_step(count, self._run))
        return [slice(first + piece.start, first + piece.stop) for piece in pieces]

    def _zeros(self, run: slice, vectors: int) -> np.ndarray:
        return np.zeros((run.stop - run.start, vectors, self._pitch))

    def _tensors(self, count: int) -> np.ndarray:
        return np.zeros((count, *[self._width] * self._features))

    @property
    def _stencil(self) -> Stencil:
        return Stencil(chebyshev.powers_table(self._width), False, self._target)
