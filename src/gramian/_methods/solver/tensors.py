"""Derivatives of a solve on tensors, by implicit differentiation: each is another solve."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from gramian._arrays.points import Points
from gramian._core.reductions import Product
from gramian._engines.bridges.torch.operations import Composite, Places, Tensors, apply
from gramian._engines.bridges.torch.template import Template, tensors_of
from gramian._engines.bridges.torch.trial import hides_tensors
from gramian._matrix.matrix import KernelMatrix

# From a matrix, right-hand sides and a ridge that have no derivatives, the solution and its info.
Solver: TypeAlias = Callable[[KernelMatrix, Tensor, Tensor], tuple[Tensor, Any]]


def solve(
    first: Solver, later: Solver, matrix: KernelMatrix, rhs: Tensor, ridge: Tensor
) -> tuple[Tensor, Any]:
    """`first` gives the solution, and `later` serves its derivatives."""
    infos = []  # one for each slice under `vmap`

    def recorded(*system: Any) -> tuple[Tensor, Any]:
        solution, info = first(*system)
        infos.append(info)
        return solution, info

    with matrix.job(Product(), operand=rhs) as job:
        if hides_tensors(job, rhs.device):
            raise TypeError(
                f"solve cannot differentiate a tensor that {job.kernel!r} reads from elsewhere; "
                "make it one of the kernel's parameters, or detach it"
            )
        solution = _Solution(Template(job, ridge), later).of(
            recorded, ridge, *tensors_of(job).values()
        )
    return solution, infos[0]._make(map(max, zip(*infos, strict=True)))


class _Solution:
    """An operation that hands on the solution it is given, beside the ridge and a job's tensors."""

    def __init__(self, template: Template, solver: Solver) -> None:
        self._template, self._solver = template, functools.partial(_unless_spoilt, solver)

    def of(self, solver: Solver, *system: Tensor) -> Tensor:
        def solved(ridge: Tensor, *tensors: Tensor) -> Tensors:
            return solver(*self._matrix_and_rhs(tensors), ridge)[:1]

        known = apply(Composite(solved), *(tensor.detach() for tensor in system))
        return apply(self, *known, *system)[0]

    def __call__(self, *tensors: Tensor) -> Tensors:
        return (tensors[0].clone(),)

    def pulled(self, count: int, places: Places) -> Composite:
        """Those of the residual at a fixed solution, for the cotangent (K + ridge I)⁻¹ g."""
        at = 1 + self._template.slots.index("operand")
        by_residual = Composite(self._residual).pulled(count, places)

        def gradients(known: Tensor, *tensors: Tensor) -> Tensors:
            *system, cotangent = tensors
            adjoint = self.of(self._solver, *system[:at], cotangent, *system[at + 1 :])
            return apply(by_residual, *apply(self, known, *system), *system, adjoint)

        return Composite(gradients)

    def _residual(self, solution: Tensor, ridge: Tensor, *tensors: Tensor) -> Tensors:
        matrix, rhs = self._matrix_and_rhs(tensors)
        return (rhs - matrix @ solution - ridge.reshape(-1, *[1] * (rhs.ndim - 1)) * solution,)

    def _matrix_and_rhs(self, tensors: Sequence[Tensor]) -> tuple[KernelMatrix, Any]:
        job = self._template.job(tensors)
        return KernelMatrix.between(job.kernel, Points._wrap(job.x), None, job.options), job.operand


def _unless_spoilt(
    solver: Solver, matrix: KernelMatrix, rhs: Tensor, ridge: Tensor
) -> tuple[Tensor, Any]:
    """A `GradScaler` lets gradients overflow, and looks for that afterwards."""
    if rhs.isfinite().all():
        return solver(matrix, rhs, ridge)
    return torch.full_like(rhs, math.nan), None
