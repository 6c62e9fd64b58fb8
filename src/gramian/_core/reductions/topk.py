import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from gramian._arrays.libraries import Array, Namespace
from gramian._core.formula import Formula
from gramian._core.reductions.base import Part, Partial, RowReduction


@dataclass(frozen=True)
class TopK(RowReduction):
    """The largest entries of each row. A partial is (scores, columns), best first."""

    count: int

    masked = -math.inf
    ranks = may_drop = True

    def view(self, formula: Formula, statistics: Sequence[Array], xp: Namespace) -> Array:
        return formula.scores(statistics, xp)

    def allowance(self, formula: Formula) -> tuple[float, float]:
        # By distance, engines rank the near-ties again, exactly.
        return (0, 100) if formula.ranks_by_distance else super().allowance(formula)

    def limited_to(self, columns: int) -> Self:
        return replace(self, count=columns) if columns < self.count else self

    def parts(self, vectors: int) -> tuple[Part, ...]:
        return Part((self.count,), -math.inf), Part((self.count,), None)

    def reduce(self, tile: Array, operand: Array | None, start: Array, xp: Namespace) -> Partial:
        order = self._best(tile, xp)
        return xp.take_along_axis(tile, order, axis=1), order + start

    def merge(self, a: Partial, b: Partial, xp: Namespace) -> Partial:
        scores, columns = (xp.concat(pair, axis=1) for pair in zip(a, b, strict=True))
        if hasattr(xp, "lexsort"):
            order = xp.lexsort((columns, -scores), axis=1)[:, : self.count]
        else:
            order = xp.argsort(columns, axis=1)
            best = self._best(xp.take_along_axis(scores, order, axis=1), xp)
            order = xp.take_along_axis(order, best, axis=1)
        return tuple(xp.take_along_axis(part, order, axis=1) for part in (scores, columns))

    def finish(self, partial: Partial, formula: Formula, xp: Namespace) -> tuple[Array, Array]:
        return formula.values_of_scores(partial[0], xp), partial[1]

    def floors(self, partial: Partial, formula: Formula, xp: Namespace) -> Array:
        return partial[0][:, -1:]

    def _best(self, scores: Array, xp: Namespace) -> Array:
        # A stable sort keeps the lowest column first among ties.
        return xp.argsort(-scores, axis=1, stable=True)[:, : min(self.count, scores.shape[1])]
