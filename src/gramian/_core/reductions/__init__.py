"""What becomes of each tile: it is stored, or reduced along its rows."""

from gramian._core.reductions.average import Average
from gramian._core.reductions.base import Dense, Paired, Part, Partial, Reduction, RowReduction
from gramian._core.reductions.logsumexp import LogSumExp
from gramian._core.reductions.product import Product
from gramian._core.reductions.topk import TopK
from gramian._core.reductions.vectors import VectorSum

__all__ = [
    "Average",
    "Dense",
    "LogSumExp",
    "Paired",
    "Part",
    "Partial",
    "Product",
    "Reduction",
    "RowReduction",
    "TopK",
    "VectorSum",
]
