"""Asks whether a job fuses, and hands it to the fused kernels."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gramian._arrays.libraries import is_tracer
from gramian._core.job import Job
from gramian._core.plan import Plan
from gramian._core.reductions import LogSumExp, Reduction
from gramian._engines.jax import fused, trial
from gramian._engines.jax.blocks import varying_axes
from gramian._engines.jax.formula import DeviceFormula
from gramian._engines.jax.layout import Layout
from gramian._engines.jax.tiles import Problem


def plan(job: Job, formula: DeviceFormula, shape: tuple[int, int], device: Any) -> Plan | str:
    """How the job fuses once it is padded to `shape`, or why it must run on XLA."""
    if job.options.gpu_forms:
        return "the XLA engine was asked for"
    leaves, structure = jax.tree.flatten(formula)
    pairs = zip((*shape, shape[1]), job.arrays, strict=False)
    arrays = tuple((size, *array.shape[1:]) for size, array in pairs)
    skipped = None if job.skipped_diagonal is None else 0
    settings = job.dtype, job.reduction, job.options, job.symmetric, skipped
    answer = _plan(structure, tuple(leaf.shape for leaf in leaves), arrays, settings, device)
    if isinstance(answer, str):
        return answer
    if varying_axes(list(filter(is_tracer, [*job.arrays, *job.kernel._leaves()]))):
        return "fused kernels run inside a caller's shard_map only with check_vma=False"
    return answer if job.options.fusion == "interpreted" else trial.fused_obstacle(device) or answer


@functools.lru_cache(maxsize=256)
def _plan(structure: Any, parameters: Any, arrays: Any, settings: Any, device: Any) -> Plan | str:
    """From shapes alone, so that it can be remembered: finding out means tracing the profile."""
    dtype, reduction, options, symmetric, skipped = settings
    formula = structure.unflatten(np.ones(shape, dtype) for shape in parameters)
    x, y, operand, *_ = *(jax.ShapeDtypeStruct(shape, dtype) for shape in arrays), None
    job = Job(formula.kernel, x, y, dtype, reduction, options, operand, symmetric, skipped)
    return fused.obstacle(job, device, formula) or fused.plan(job, device, formula)


def run(layout: Layout, problem: Problem) -> Any:
    job = job_of(layout, problem)
    operand = weighing_no_padding(job.reduction, problem)
    return fused.run(
        dataclasses.replace(job, operand=operand), problem.formula, diagonal=problem.extent.diagonal
    )


def weighing_no_padding(reduction: Reduction, problem: Problem) -> Any:
    """The operand, for fused kernels, which see padded columns. Zeros serve all but `LogSumExp`."""
    if type(reduction) is not LogSumExp or not (problem.operand is None or reduction.logarithmic):
        return problem.operand
    real = jnp.arange(len(problem.y)) < problem.extent.columns
    return (
        real.astype(problem.y.dtype)
        if problem.operand is None
        else jnp.where(real, problem.operand, -jnp.inf)
    )


def job_of(layout: Layout, problem: Problem) -> Job:
    assert layout.fused is not None
    return Job(
        problem.formula.kernel,
        problem.x,
        problem.y,
        problem.x.dtype,
        layout.reduction,
        layout.fused.options,
        problem.operand,
        layout.symmetric,
        problem.extent.skipped,
        finish=False,
    )
