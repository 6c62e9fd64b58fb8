"""Σ cotangent ∘ result of a job, as the sum of one formula over all pairs.

Its gradients are row sums of other formulas, and its derivative in a direction is a total again. So
this gives every order of derivative, of a pair formula or of any other kernel.
"""

import math
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from gramian._core.expression import Unrecordable, recording
from gramian._core.formula import Expression, Formula, bindings_of
from gramian._core.job import Job
from gramian._core.pairs.gradients import along
from gramian._core.pairs.program import Program, Source, Trace, X, Y
from gramian._core.pairs.symbolic import Symbolic, lifted
from gramian._core.profiles import smooth
from gramian._core.reductions import Average, LogSumExp, Product, Reduction, VectorSum
from gramian._core.slots import with_leaves

# Arrays go by their slot in the job, or by one of these.
COTANGENT, PEAKS = "cotangent", "peaks"
_TINY_WEIGHT = 2.0**-64
_MOST_DERIVED_STEPS = 2000  # its gradient has several times as many, and compiles for seconds


class Total(NamedTuple):
    """Reads are of a `Source`, or of numbers."""

    program: Program
    is_doubled: bool  # each pair has its mirror image's term too, so rows stand for columns as well

    def along(self, directions: Mapping[Hashable, Hashable]) -> "Total":
        """Its derivative as each named array moves in the direction of another."""
        moves = [(s, s._replace(name=directions[s.name])) for s in self.sources(directions)]
        program = along(self.program, tuple(moves))
        if len(program.graph) > _MOST_DERIVED_STEPS:
            raise Unrecordable(f"has a derivative of more than {_MOST_DERIVED_STEPS:,} steps")
        return self._replace(program=program)

    def sources(self, names: Collection[Hashable]) -> list[Source]:
        read = dict.fromkeys(read.source for read in self.program.reads)
        return [source for source in read if isinstance(source, Source) and source.name in names]


class Outline(NamedTuple):
    """All that a total knows of its job. Parameters that move have made-up values."""

    kernel: Expression
    reduction: Reduction
    dtype: np.dtype
    widths: tuple[int, int]
    operand: tuple[int, ...] | None  # the shape of a row
    symmetric: bool

    @classmethod
    def of(cls, job: Job, moving: Collection[Hashable]) -> "Outline":
        leaves = enumerate(job.kernel._leaves())
        ones = {place: np.ones(np.shape(leaf)) for place, leaf in leaves if place in moving}
        operand = None if job.operand is None else job.operand.shape[1:]
        widths, kernel = (job.x.shape[1], job.y.shape[1]), with_leaves(job.kernel, ones)
        return cls(kernel, job.reduction, job.dtype, widths, operand, job.symmetric)

    @property
    def vectors(self) -> int:
        return math.prod(self.operand or ())


@np.errstate(all="ignore")
def total_of(job: Outline, moving: Collection[Hashable]) -> Total:
    """Or `Unrecordable`. Parameters that are not `moving` become constants.

    For `logsumexp` and `average`, the result is taken to be the sums below some fixed `PEAKS`.
    """
    if type(job.reduction) not in _TERMS:
        raise Unrecordable(f"is reduced by {type(job.reduction).__name__}")
    trace, leaves = Trace(job.dtype), job.kernel._leaves()

    def read(name: Hashable, side: str | None, *shape: int) -> Symbolic:
        return Symbolic.reading(trace, Source(name, side), shape)

    symbols = {p: read(p, None, *np.shape(leaves[p])) for p in moving if isinstance(p, int)}
    x, y = read(X, X, 1, job.widths[0]), read(X if job.symmetric else Y, Y, 1, job.widths[1])
    is_doubled = job.symmetric and type(job.reduction) is Product
    with recording():
        formula = Formula(with_leaves(job.kernel, symbols)._apart(), smooth)
        for statistic in formula.statistics:
            # A circle or a sphere needs more care than the chain rule takes.
            if statistic.embedding and statistic.embedding.copied_features(max(job.widths)) is None:
                raise Unrecordable("embeds its points")
        tiles = [s.paired(s.embed(x, np)[0], s.embed(y, np)[0], np) for s in formula.statistics]
        view = lifted(trace, job.reduction.view(formula, tiles, np))
    term = _TERMS[type(job.reduction)](job, view, read)
    total = Total(trace.program(term.pieces()), is_doubled)
    is_held = any(binding.holds_parameters for binding in bindings_of(job.kernel))
    if is_held and len(total.sources(symbols)) < len(symbols):
        raise Unrecordable("takes the value of a parameter as a plain number")
    return total


def _of_product(job: Outline, value: Symbolic, read: Callable[..., Symbolic]) -> Symbolic:
    def factor(own: str, other: str) -> Symbolic:
        return read(COTANGENT, own, job.vectors) @ read("operand", other, job.vectors)

    return value * (factor(X, Y) + factor(Y, X) if job.symmetric else factor(X, Y))


def _of_vectors(job: Outline, values: Symbolic, read: Callable[..., Symbolic]) -> Symbolic:
    return values @ read(COTANGENT, X, values.size)


def _of_shares(job: Outline, log: Symbolic, read: Callable[..., Symbolic]) -> Symbolic:
    reduction: Any = job.reduction
    operand = None
    if job.operand is not None:
        operand = read("operand", Y, 1, *job.operand)
    weights, vectors = reduction.split(operand)
    if weights is not None and reduction.logarithmic:
        log = log + weights[0]
    peak = read(PEAKS, X)
    below = log - np.maximum(peak, np.finfo(job.dtype).min)  # −inf, in a row without weight
    if weights is None or reduction.logarithmic:
        share = np.exp(below)
    else:
        # Once tiny weights are lifted, only a term without any can lie far above the peak.
        lift = np.where((weights[0] > 0) & (weights[0] < _TINY_WEIGHT), 1 / _TINY_WEIGHT, 1.0)
        highest = math.log(np.finfo(job.dtype).max) - 9
        share = weights[0] * lift * np.exp(np.minimum(below - np.log(lift), highest))
    cotangent = read(COTANGENT, X, 1 + (0 if vectors is None else vectors.size))
    return share * (cotangent[0] if vectors is None else cotangent[0] + cotangent[1:] @ vectors[0])


_TERMS: dict[type, Callable[..., Symbolic]] = {
    Product: _of_product,
    VectorSum: _of_vectors,
    LogSumExp: _of_shares,
    Average: _of_shares,
}
