"""What becomes of the profile's values. Each reducer has its code and its Python side."""

from collections.abc import Callable
from typing import Any

from gramian._core.reductions import Average, Dense, LogSumExp, Product, Reduction, TopK, VectorSum
from gramian._engines.host.compiled.reducers.base import Reducer
from gramian._engines.host.compiled.reducers.dense import Store
from gramian._engines.host.compiled.reducers.generic import ByTiles
from gramian._engines.host.compiled.reducers.logsumexp import SumExponentials
from gramian._engines.host.compiled.reducers.product import MOST_COLUMNS, Multiply
from gramian._engines.host.compiled.reducers.topk import Select
from gramian._engines.host.compiled.reducers.vectors import AddVectors

_FAST_PATHS: dict[type, Callable[[Any, int], Reducer | None]] = {
    Dense: lambda reduction, outputs: Store(),
    Product: lambda reduction, outputs: Multiply(outputs) if outputs <= MOST_COLUMNS else None,
    LogSumExp: lambda reduction, outputs: SumExponentials(reduction),
    Average: lambda reduction, outputs: (
        SumExponentials(reduction, outputs - reduction.weighted)
        if outputs <= MOST_COLUMNS + reduction.weighted
        else None
    ),
    TopK: lambda reduction, outputs: Select(reduction.count),
    VectorSum: lambda reduction, outputs: AddVectors(reduction.length),
}


def reducer_for(reduction: Reduction, outputs: int) -> Reducer:
    """`outputs` is the number of columns of the operand."""
    fast = _FAST_PATHS.get(type(reduction))
    return (fast and fast(reduction, outputs)) or ByTiles(reduction, outputs)  # type: ignore[arg-type]
