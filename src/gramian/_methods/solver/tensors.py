"""Derivatives of a solve on tensors, by implicit differentiation: each is another solve."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeAlias

import torch
from torch import Tensor

from gramian._core.reductions import Product
from gramian._engines.bridges.torch.operations import Composite, Places, Tensors, apply
from gramian._engines.bridges.torch.template import Template, tensors_of
from gramian._engines.bridges.torch.trial import hides_tensors
from gramian._matrix.matrix import KernelMatrix

# From a matrix, right-hand sides and a ridge that have no derivatives, the solution and its info.
Solver: TypeAlias = Callable[[KernelMatrix, Tensor, Tensor], tuple[Tensor, Any]]


class SystemTemplate(NamedTuple):
    """K + ridge I and right-hand sides, with the ridge and the other tensors taken out."""

    product: Template

    @classmethod
    def of(cls, matrix: KernelMatrix, rhs: Tensor, ridge: Tensor) -> tuple[Self, Tensors]:
        """And those inputs."""
        with matrix.job(Product(), operand=rhs) as job:
            if hides_tensors(job, rhs.device):
                raise TypeError(
                    f"a tensor that {job.kernel!r} reads from elsewhere cannot be differentiated "
                    "here; make it one of the kernel's parameters, or detach it"
                )
            return cls(Template(job, ridge)), (ridge, *tensors_of(job).values())

    @property
    def at_rhs(self) -> int:
        return 1 + self.product.slots.index("operand")

    def filled(self, ridge: Tensor, *tensors: Tensor) -> tuple[KernelMatrix, Any, Tensor]:
        """The matrix, the right-hand sides and the ridge that such inputs make."""
        job = self.product.job(tensors)
        matrix = KernelMatrix.between(job.kernel, job.x, None, job.options)
        return matrix, job.operand, ridge


def solve(
    first: Solver, later: Solver, matrix: KernelMatrix, rhs: Tensor, ridge: Tensor
) -> tuple[Tensor, Any]:
    """`first` gives the solution, and `later` serves its derivatives."""
    infos = []  # one for each slice under `vmap`

    def recorded(*system: Any) -> tuple[Tensor, Any]:
        solution, info = first(*system)
        infos.append(info)
        return solution, info

    template, inputs = SystemTemplate.of(matrix, rhs, ridge)
    solution = _Solution(template, later).of(recorded, *inputs)
    return solution, infos[0]._make(map(max, zip(*infos, strict=True)))


class _Solution:
    """An operation that hands on the solution it is given, beside a template's inputs."""

    def __init__(self, template: SystemTemplate, solver: Solver) -> None:
        self._template, self._solver = template, functools.partial(_unless_spoilt, solver)

    def of(self, solver: Solver, *system: Tensor) -> Tensor:
        solved = Composite(lambda *plain: solver(*self._template.filled(*plain))[:1])
        known = apply(solved, *(tensor.detach() for tensor in system))
        return apply(self, *known, *system)[0]

    def __call__(self, *tensors: Tensor) -> Tensors:
        return (tensors[0].clone(),)

    def pulled(self, count: int, places: Places) -> Composite:
        """Those of the residual at a fixed solution, for the cotangent (K + ridge I)⁻¹ g."""
        at, by_residual = self._template.at_rhs, Composite(self._residual).pulled(count, places)

        def gradients(known: Tensor, *tensors: Tensor) -> Tensors:
            *system, cotangent = tensors
            adjoint = self.of(self._solver, *system[:at], cotangent, *system[at + 1 :])
            return apply(by_residual, *apply(self, known, *system), *system, adjoint)

        return Composite(gradients)

    def _residual(self, solution: Tensor, *system: Tensor) -> Tensors:
        matrix, rhs, ridge = self._template.filled(*system)
        return (rhs - matrix @ solution - ridge.reshape(-1, *[1] * (rhs.ndim - 1)) * solution,)


def _unless_spoilt(
    solver: Solver, matrix: KernelMatrix, rhs: Tensor, ridge: Tensor
) -> tuple[Tensor, Any]:
    """A `GradScaler` lets gradients overflow, and looks for that afterwards."""
    if rhs.isfinite().all():
        return solver(matrix, rhs, ridge)
    return torch.full_like(rhs, math.nan), None
