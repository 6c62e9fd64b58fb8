"""Runs a host engine on each row leaf and the column leaves that it needs."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gramian._arrays.libraries import even_step, length, spans
from gramian._core.formula import Formula
from gramian._core.job import Job
from gramian._core.plan import Plan
from gramian._core.progress import no_progress, progress_bar
from gramian._core.reductions import Partial, Product
from gramian._engines import host as engine
from gramian._engines.drivers.skipping.layout import Layout
from gramian._engines.drivers.skipping.leaves import feature_weights, sort_into_leaves
from gramian._engines.drivers.skipping.selection import BYTES_PER_BOUND, Selector
from gramian._engines.threads import available_threads, map_in_threads

_PAIRS_WORTH_A_SAMPLE = 1.5e7  # so that a sample that finds nothing costs a few percent at most
_SORTING_PAIRS = 1500  # sorting a point and selecting for it take as long as this many pairs
_LONGEST_PIECE = 1 << 16
_PIECES_PER_THREAD = 32
_BOUNDS_AT_ONCE = 1 << 15

Piece = tuple[int, np.ndarray]  # one call of the engine: a row leaf, and ascending column leaves


def overhead(job: Job, layout: Layout) -> float:
    """What sorting and selecting cost, as a share of computing every tile."""
    rows, columns = job.shape
    points = rows if job.symmetric else rows + columns
    pairs = rows * columns / (2 if _mirrors(job) else 1)
    # Sorting and sampling take one thread, while the plain engine would take them all.
    threads = job.options.threads or available_threads()
    if pairs < _PAIRS_WORTH_A_SAMPLE * threads * (4 + job.features):
        return 1.0
    return (points * _SORTING_PAIRS * threads + rows * layout.nearest * layout.leaf) / pairs


def worth_finishing(job: Job) -> float:
    """The share of tiles up to which sorted points are faster: gathering makes each one dearer."""
    return 0.6


def plan(job: Job, layout: Layout) -> Plan:
    size, step = layout.leaf, math.ceil(job.shape[1] / _LONGEST_PIECE)
    rows = job.x[:: math.ceil(job.shape[0] / size)]
    operand = None if job.operand is None else job.operand[::step]
    local = Job(job.kernel, rows, job.y[::step], job.dtype, job.reduction, job.options, operand)
    return dataclasses.replace(engine.prepare(local).plan(), tile=(size, size))


def _mirrors(job: Job) -> bool:
    return job.symmetric and type(job.reduction) is Product


class SortedJob:
    def __init__(self, job: Job, formula: Formula, layout: Layout) -> None:
        self.job = job
        self.formula = formula
        self.layout = layout
        self.reduction = job.row_reduction
        self.threads = job.options.threads or available_threads()
        self.mirrors = _mirrors(job)
        weights = feature_weights(formula, job.features)
        self.rows, self.columns = layout.sides(
            job, weights, None, lambda side: sort_into_leaves(side, layout.leaf, weights, job.dtype)
        )
        self.operand, self.vectors = job.operand, job.vectors
        if job.operand is not None:  # as (leaves, size, ...), in the order of the columns
            self.operand = np.ascontiguousarray(job.operand[self.columns.order], job.dtype)
        # Half of the memory for the engines, and half for what goes in and out of them.
        share = layout.spare_memory // 2 // self.threads
        per_leaf = 8 * layout.leaf * (2 * job.features + 2 * self.vectors + 4)
        self.leaves_per_piece = max(1, min(share // 2 // per_leaf, _LONGEST_PIECE // layout.leaf))
        results = self.leaves_per_piece * self.vectors + max(2, job.partial_size)
        waiting = max(1, min(share // 2 // (8 * layout.leaf * results), _PIECES_PER_THREAD))
        self.wave = self.threads * waiting
        alone = job.with_options(max_memory=share, threads=1, progress=False, tile=None)
        # No piece is symmetric: its columns are gathered, and may be put in another order.
        self.whole = dataclasses.replace(alone, symmetric=False, kernel_cache={})

    def select(self, margin: float = 0) -> np.ndarray:
        """The mask of the leaf pairs to compute, with floors that are lower by `margin` in logs."""
        job = self.job
        flat = None if self.operand is None else self.operand.reshape(-1, *self.operand.shape[2:])
        selector = Selector(self.formula, self.reduction, self.columns, job.shape[1], flat, np)
        magnitudes: Any = self.reduction.without_cancelling(self.operand, np)
        shape = len(self.rows.order), len(self.columns.order)
        bounds = min(_BOUNDS_AT_ONCE, self.layout.spare_memory // BYTES_PER_BOUND)
        batches = spans(shape[0], max(1, bounds // shape[1]))
        kept = np.zeros(shape, bool)

        def add_needed(partial: Partial, most_per_leaf: float = math.inf) -> bool:
            floors = selector.row_floors(partial).astype(self.job.dtype) - margin
            floors = np.minimum.reduceat(floors, np.arange(0, len(floors), self.layout.leaf))
            for batch in batches:
                kept[batch] |= selector.needed(self.rows.boxes.select(batch), floors[batch])
                if np.count_nonzero(kept[batch]) > most_per_leaf * length(batch):
                    return False
            return True

        if self.mirrors and self.job.skipped_diagonal is None:
            # The diagonal is a floor too. If it leaves few tiles, a first pass could not pay.
            zeros = [np.zeros(1, self.job.dtype) for _ in self.formula.statistics]
            own_terms = magnitudes.reshape(-1, self.vectors)[: job.shape[0]]
            if add_needed((own_terms * self.formula.values(zeros, np),), 2 * self.layout.nearest):
                return kept | kept.T
        for batch in batches:
            own = np.arange(batch.start, batch.stop) if self.job.symmetric else None
            kept[batch] = selector.nearest(self.rows.boxes.select(batch), own, self.layout.nearest)
        add_needed(self._reduce(kept, magnitudes, False, no_progress))
        return kept | kept.T if self.mirrors else kept

    def result(self, kept: np.ndarray) -> Any:
        """Overwrites `kept`, which is too large to copy."""
        job = self.job
        if self.mirrors:
            for leaf, mask in enumerate(kept):
                mask[:leaf] = False
        with progress_bar(job.options.progress, int(kept.sum()), "tiles") as advance:
            partial = self._reduce(kept, self.operand, self.mirrors, advance)
        partial = tuple(
            p.astype(job.dtype if p.dtype.kind == "f" else p.dtype, copy=False) for p in partial
        )
        places = np.empty(job.shape[0], np.intp)
        places[self.rows.order.reshape(-1)[: job.shape[0]]] = np.arange(job.shape[0])
        return job.conclude(tuple(part[places] for part in partial), self.formula, np)

    def _pieces(self, kept: np.ndarray) -> Iterator[Piece]:
        # To name columns a piece reorders them, which keeps the diagonal only in a lone leaf.
        own_apart = self.reduction.names_columns and self.job.skipped_diagonal is not None
        for leaf, mask in enumerate(kept):
            chosen = np.flatnonzero(mask)
            if own_apart:
                yield leaf, np.array([leaf])
                chosen = chosen[chosen != leaf]
            for span in spans(len(chosen), even_step(len(chosen), self.leaves_per_piece)):
                yield leaf, chosen[span]

    def _reduce(
        self, kept: np.ndarray, operand: Any, mirrored: bool, advance: Callable[[float], None]
    ) -> Partial:
        """The partial of the sorted rows. Merging in a fixed order keeps it repeatable."""
        size, job, pieces = self.layout.leaf, self.job, self._pieces(kept)
        total = self.reduction.empty(self.rows.order.size, self.vectors, np.float64, np.intp, np)
        compute = functools.partial(self._compute, operand=operand, mirrored=mirrored)
        while wave := list(itertools.islice(pieces, self.wave)):
            results = map_in_threads(compute, wave, self.threads)
            for (leaf, others), (partial, mirror) in zip(wave, results, strict=True):
                so_far = tuple(part[leaf * size :][: len(partial[0])] for part in total)
                merged = self.reduction.merge(so_far, partial, np)
                for part, update in zip(so_far, merged, strict=True):
                    part[...] = update
                if mirror is not None:
                    own = int(others[0] == leaf)  # counted already, from its rows
                    for place, other in enumerate(others[own:].tolist(), own):
                        part = mirror[place * size : (place + 1) * size]
                        total[0][other * size : other * size + len(part)] += part
                advance(len(others))
            del results
        return tuple(part[: job.shape[0]] for part in total)

    def _compute(
        self, piece: Piece, operand: Any, mirrored: bool
    ) -> tuple[Partial, np.ndarray | None]:
        job, size, (leaf, others) = self.job, self.layout.leaf, piece
        rows = min(size, job.shape[0] - leaf * size)
        columns = (len(others) - 1) * size + min(size, job.shape[1] - others[-1] * size)

        def gather(by_leaf: np.ndarray) -> np.ndarray:
            return by_leaf.take(others, axis=0).reshape(-1, *by_leaf.shape[2:])[:columns]

        own = np.flatnonzero(others == leaf).tolist() if job.skipped_diagonal is not None else []
        x, y = self.rows.points[leaf, :rows], gather(self.columns.points)
        vectors = None if operand is None else gather(operand)
        shift = own[0] * size if own else None
        if self.reduction.names_columns:
            # In the caller's order, the engine's lowest column on ties is the caller's too.
            names = gather(self.columns.order)
            ranks = np.argsort(names)
            local = self.whole.holding(
                x, y[ranks], None if vectors is None else vectors[ranks], shift
            )
            best = engine.prepare(local).run(local)
            return self.reduction.renumbered(best, lambda at: names[ranks[at]]), None
        local = self.whole.holding(x, y, vectors, shift)
        if not mirrored:
            return engine.prepare(local).run(local), None
        forward, backward = engine.both_ways(local, operand[leaf, :rows])
        return (forward,), backward
