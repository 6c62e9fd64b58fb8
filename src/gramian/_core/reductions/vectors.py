from dataclasses import dataclass

from gramian._arrays.libraries import Array, Namespace
from gramian._core.formula import Formula
from gramian._core.reductions.base import Part, Partial, RowReduction


@dataclass(frozen=True)
class VectorSum(RowReduction):
    """Σⱼ f(xᵢ, yⱼ), for a formula that gives each pair so many numbers."""

    length: int

    masked = 0.0
    is_sum = True

    @property
    def layers(self) -> tuple[int, ...]:
        return (self.length,)

    def parts(self, vectors: int) -> tuple[Part, ...]:
        return (Part((self.length,), 0),)

    def reduce(self, tile: Array, operand: Array | None, start: Array, xp: Namespace) -> Partial:
        return (xp.sum(tile, axis=2).T,)

    def merge(self, a: Partial, b: Partial, xp: Namespace) -> Partial:
        return (a[0] + b[0],)

    def finish(self, partial: Partial, formula: Formula, xp: Namespace) -> Array:
        return partial[0]
