"""What callers pass to the fused engine, and get back, besides a job."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from gramian._arrays.libraries import Array

# From a tile of each statistic: the kernel's slope in each, then any other tiles to be summed.
Derivatives: TypeAlias = Callable[[list[Array]], Sequence[Array]]


class Visits(NamedTuple):
    """Rows and columns come in leaves, and row leaf b meets only `table[b, :counts[b]]`."""

    table: Array
    counts: Array
    leaf: int  # a multiple of 256


class RowGradients(NamedTuple):
    """Sums over j with the weights cᵢⱼ = Uᵢ·Vⱼ, where g is the kernel's slope in a statistic."""

    product: Array | None  # K @ V
    pulls: list[Array]  # Σ c g (xᵢ − yⱼ) for each statistic, embedded but not scaled
    stretches: list[Array]  # Σ c g r² for each; split by feature if its scale is
    sums: list[Array]  # Σ c h for each further result h of the derivatives
