"""The interface of the ways to compute tiles of one statistic."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from gramian._arrays.libraries import FLOAT32, FLOAT64, Array
from gramian._core.accuracy import Allowance, allowance
from gramian._core.formula import Formula
from gramian._core.job import Job
from gramian._core.statistics import SquaredDistance, Statistic
from gramian._engines.host.numpy.workspace import Workspace

# Within these scales, squares of unscaled differences that matter stay normal numbers.
_MODERATE_SCALE = {FLOAT32: 1e6, FLOAT64: 1e60}


@dataclass(slots=True)
class Block:
    """Embedded points, and what a tiler derived from them; every array has a row per point."""

    points: Array
    operand: Any = None
    norms: Any = None
    largest_norm: float = 0.0

    def cut(self, span: slice) -> "Block":
        """Of an expansion's."""
        return Block(self.points[span], self.operand[span], self.norms[span], self.largest_norm)


@dataclass(frozen=True)
class Target:
    """Tiles are to hold `factor` × the statistic in `dtype`, distances capped at `ceiling`."""

    statistic: Statistic
    factor: float
    dtype: np.dtype
    ceiling: float
    features: int  # after embedding
    may_expand: bool = False
    allowed: Allowance | None = None  # if the expansion is guarded

    @classmethod
    def of(cls, job: Job, formula: Formula, index: int, factor: float) -> Self:
        statistic, formulation = formula.statistics[index], job.options.formulation
        expands = type(statistic) is SquaredDistance and formulation != "cdist"
        expands = expands and is_moderate(statistic, FLOAT64)
        guarded = expands and formulation == "auto"
        allowed = allowance(formula, index, job.reduction, job.dtype) if guarded else None
        ceiling, features = formula.ceiling(job.dtype), statistic.width(job.features)
        return cls(statistic, factor, job.dtype, ceiling, features, expands, allowed)

    @property
    def weights(self) -> np.ndarray | None:
        return None if self.statistic.is_isotropic else self.statistic.scale

    @property
    def gain(self) -> float:
        """The factor times a scalar scale: both apply once the features are summed."""
        scale = self.statistic.scale if self.statistic.is_isotropic else 1.0
        return self.factor * scale ** (self.statistic.scale_power or 0)


def is_moderate(statistic: Statistic, dtype: np.dtype) -> bool:
    """Whether the scale may be applied after squaring, in `dtype`."""
    scale, limit = statistic.scale, _MODERATE_SCALE[dtype]
    least, most = (scale, scale) if statistic.is_isotropic else (scale.min(), scale.max())
    return bool(1 / limit < least and most < limit)


class Tiler:
    formulation: ClassVar[str] = "cdist"
    takes_sparse: ClassVar[bool] = False
    note = ""
    nanoseconds = 1.0  # a rough cost per pair, which sets tile shapes and threads

    def __init__(self, target: Target) -> None:
        self.target = target

    def rows(self, points: Array) -> Block:
        return Block(points)

    def columns(self, points: Array) -> Block:
        return self.rows(points)

    def fill(self, rows: Block, columns: Block, out: np.ndarray, workspace: Workspace) -> float:
        """Write the tile into `out`, and return a bound on its magnitude."""
        raise NotImplementedError

    def _capped(self, tile: np.ndarray) -> float:
        if not self.target.statistic.is_distance:
            return math.inf
        ceiling = self.target.ceiling
        reach = float(tile.max() if self.target.factor > 0 else -tile.min())
        if reach > ceiling:
            tile.clip(-ceiling, ceiling, out=tile)
        return reach
