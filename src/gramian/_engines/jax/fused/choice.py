"""Decides, before anything runs, whether a job fuses."""

import math
from typing import Any

import jax.numpy as jnp

from gramian._arrays.libraries import FLOAT32
from gramian._arrays.memory import format_bytes
from gramian._core.formula import Formula
from gramian._core.job import Job
from gramian._core.plan import Plan
from gramian._core.reductions import Dense, LogSumExp, Product
from gramian._core.statistics import BUILT_IN, SquaredDistance
from gramian._engines.jax.fused import support
from gramian._engines.jax.fused.blocking import (
    MOST_EXPANDED_FEATURES,
    MOST_FEATURES_IN_REGISTERS,
    TILE_COLUMNS,
    Blocking,
    Method,
    can_expand,
    choose_blocking,
    choose_methods,
    dense_shape,
    sliced_blocking,
    widths_of,
    working_memory,
)
from gramian._engines.jax.fused.elementwise import Program
from gramian._engines.jax.fused.requests import Derivatives

_MOST_POINTS = 2**30  # indices and their differences are 32 bits wide
_MOST_FEATURES = 256  # a longer sum, taken term by term, would lose too much
_MOST_STATISTICS = 4  # a tile of each is in registers at once
_MOST_GRADIENT_VECTORS = 16
_MOST_GRADIENT_SUMS = 24
_MOST_EXPANDED_GRADIENT_SUMS = 8


def obstacle(job: Job, device: Any, formula: Formula | None = None) -> str | None:
    """Why the job must run on XLA, or None if it fuses. Only its shapes and kernel are read."""
    reason = _setting_obstacle(job, device)
    if reason is not None:
        return reason
    formula = formula or Formula(job.kernel)
    program = Program(
        lambda tiles: [job.reduction.view(formula, tiles, jnp)], len(formula.statistics)
    )
    return _size_obstacle(job, formula) or _speed_obstacle(job, formula) or program.obstacle


def _setting_obstacle(job: Job, device: Any) -> str | None:
    fusion = job.options.fusion
    if fusion == "never":
        return "the XLA engine was asked for"
    reason = (
        support.software_obstacle() if fusion == "interpreted" else support.device_obstacle(device)
    )
    if reason is not None:
        return reason
    if job.dtype != FLOAT32:
        return f"only float32 fuses, and this is {job.dtype}"
    if type(job.reduction) not in (Dense, Product, LogSumExp):
        return "only the dense matrix, products, sums and logsumexp fuse"
    return None


def _size_obstacle(job: Job, formula: Formula) -> str | None:
    if unknown := [type(s).__name__ for s in formula.statistics if type(s) not in BUILT_IN]:
        return f"only the built-in statistics fuse, and this kernel has {unknown[0]}"
    width = max(widths_of(job, formula))
    if max(job.shape) > _MOST_POINTS:
        return f"at most {_MOST_POINTS:,} points a side fuse, and this has {max(job.shape):,}"
    if width > _MOST_FEATURES:
        return f"at most {_MOST_FEATURES} features fuse, and this has {width}"
    if len(formula.statistics) > _MOST_STATISTICS:
        return (
            f"at most {_MOST_STATISTICS} different distances and dot products fuse, "
            f"and this kernel has {len(formula.statistics)}"
        )
    needed = working_memory(job, formula, choose_blocking(job, formula))
    if needed > (job.options.max_memory or math.inf):
        return f"the fused kernel needs {format_bytes(needed)}, which is more than max_memory"
    return None


def _speed_obstacle(job: Job, formula: Formula) -> str | None:
    if job.options.fusion != "auto":
        return None
    for statistic, method in zip(formula.statistics, choose_methods(job, formula), strict=True):
        if method is Method.LOOPED and can_expand(statistic, job):
            return f"XLA is expected to be faster above {MOST_EXPANDED_FEATURES} features"
    if job.reduction.stores_matrix and dense_shape(job.shape) != job.shape:
        return (
            f"XLA is expected to be faster on a dense matrix as thin as {TILE_COLUMNS}, "
            "or with columns that are not a multiple of 4"
        )
    return None


def plan(job: Job, device: Any, formula: Formula | None = None) -> Plan:
    formula = formula or Formula(job.kernel)
    blocking = choose_blocking(job, formula)
    expands = Method.EXPANDED in blocking.methods
    notes = []
    if expands:
        repair = "; tiles with close pairs are redone" if job.options.formulation == "auto" else ""
        notes.append(f"float16 halves on tensor cores{repair}")
    if blocking.parts > 1:
        notes.append(f"each row's columns are split over {blocking.parts} blocks")
    return Plan(
        engine="fused",
        device=str(device),
        formulation="expansion" if expands else "cdist",
        tile=(blocking.rows, blocking.columns),
        memory=working_memory(job, formula, blocking),
        notes=tuple(notes),
    )


def gradient_obstacle(
    job: Job, device: Any, formula: Formula, derivatives: Derivatives, stretch: bool = True
) -> str | None:
    """Why `gradient_pass` cannot take this job, or None."""
    reason = obstacle(job, device, formula)
    if reason is not None:
        return reason
    if type(job.reduction) is not Product or job.arrays[2].shape[1] > _MOST_GRADIENT_VECTORS:
        return f"only gradients of products with up to {_MOST_GRADIENT_VECTORS} columns fuse"
    if not all(type(statistic) is SquaredDistance for statistic in formula.statistics):
        return "only gradients of kernels of the Euclidean distance fuse"
    program = Program(derivatives, len(formula.statistics))
    methods, sums = _gradient_methods(job, formula), _sums(job, formula, len(program), stretch)
    expands = methods == (Method.EXPANDED,)
    if not expands and sum(widths_of(job, formula)) > MOST_FEATURES_IN_REGISTERS:
        return f"direct gradients fuse with at most {MOST_FEATURES_IN_REGISTERS} features"
    if sums > (_MOST_EXPANDED_GRADIENT_SUMS if expands else _MOST_GRADIENT_SUMS):
        return f"the gradient needs {sums} sums for each row, more than fit in registers"
    return program.obstacle


def _gradient_methods(job: Job, formula: Formula) -> tuple[Method, ...]:
    methods, (first, *_) = choose_methods(job, formula), formula.statistics
    per_feature = not first.is_isotropic and 2 * first.width(job.features) <= _MOST_GRADIENT_SUMS
    if methods == (Method.EXPANDED,) and not per_feature:
        return methods
    return (Method.UNROLLED,) * len(methods)


def _sums(job: Job, formula: Formula, derivatives: int, stretch: bool) -> int:
    """How many row sums a gradient pass keeps, besides those of K @ V."""
    expands = _gradient_methods(job, formula) == (Method.EXPANDED,)
    sums = derivatives - len(formula.statistics)
    for statistic, width in zip(formula.statistics, widths_of(job, formula), strict=True):
        sums += (1 if expands else width) + stretch * (1 if statistic.is_isotropic else width)
    return sums


def gradient_blocking(
    job: Job, formula: Formula, derivatives: Derivatives, product: bool, stretch: bool
) -> Blocking:
    methods, vectors = _gradient_methods(job, formula), job.arrays[2].shape[1]
    if methods == (Method.EXPANDED,):
        return Blocking(job.shape, methods, TILE_COLUMNS, TILE_COLUMNS, vectors)
    sums = _sums(job, formula, len(Program(derivatives, len(methods))), stretch)
    inputs = sum(widths_of(job, formula)) + vectors
    return sliced_blocking(job, methods, inputs, sums + product * vectors)
