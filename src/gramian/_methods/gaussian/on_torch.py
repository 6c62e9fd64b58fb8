"""A deviance of tensors, as one operation of autograd's whose values come from the host."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gramian._arrays.moving import to_host
from gramian._arrays.tensors import is_transformed
from gramian._engines.bridges.torch.operations import Composite, Places, Shortcut, Tensors, apply
from gramian._methods.gaussian import posterior
from gramian._methods.gaussian.fits import HostFit
from gramian._methods.gaussian.model import Model, with_memory
from gramian._methods.gaussian.slopes import Block, entries_within, ingredients, slope_of
from gramian._methods.gaussian.trend import Regression
from gramian._methods.solve import solve
from gramian._methods.solver.strategy import Strategy
from gramian._methods.solver.system import System
from gramian._methods.solver.tensors import SystemTemplate

_MOST_ENTRIES = 1 << 22


class TorchFit:
    """The operation's inputs are the noise, and the tensors of the product K @ columns."""

    def __init__(self, model: Model, strategy: Strategy) -> None:
        self._template, self._inputs = SystemTemplate.of(model.matrix, model.columns, model.noise)
        self._strategy, self._targets = strategy, model.targets.shape[1]
        self._last: tuple[Sequence[Tensor], HostFit] | None = None
        if not any(map(is_transformed, self._inputs)):  # so that a failure is raised now
            apply(Composite(self._fit_now), *(tensor.detach() for tensor in self._inputs))

    def _fit_now(self, *inputs: Tensor) -> Tensors:
        self._fitted(inputs)
        return (inputs[0].new_zeros(()),)

    @property
    def deviance(self) -> tuple[Tensor, Tensor]:
        value, error = apply(self, *self._inputs)
        return value, error.detach()

    @property
    def on_host(self) -> tuple[System, np.ndarray]:
        return self._fitted(self._inputs).on_host

    def _fitted(self, inputs: Sequence[Tensor]) -> HostFit:
        """Only `vmap` brings other values than the last."""
        if self._last is None or not all(map(torch.equal, inputs, self._last[0])):
            self._last, inputs = None, [tensor.detach() for tensor in inputs]
            self._last = inputs, HostFit(self._model(inputs), self._strategy)
        return self._last[1]

    def __call__(self, *inputs: Tensor) -> Tensors:
        return tuple(inputs[0].new_tensor(number) for number in self._fitted(inputs).deviance)

    def pulled(self, count: int, places: Places) -> Composite:
        return Composite(functools.partial(self._gradients, places))

    def _gradients(self, places: Places, *tensors: Tensor) -> Tensors:
        *inputs, cotangent, _ = tensors
        fit, lift = self._fitted(inputs), functools.partial(_lifted, like=cotangent)
        entries = entries_within(self._strategy.workspace, _MOST_ENTRIES)
        known, probes, probed = ingredients(fit.system, fit.evidence, entries)
        both = Shortcut(
            lambda *_: (lift(known), lift(fit.evidence.weights).clone()),
            Composite(functools.partial(self._solved_again, fit, probes)),
        )
        (solved, weights), probed = apply(both, *inputs), probed and probed.mapped(lift)
        slope = slope_of(solved, Regression.of(self._model(inputs).basis, weights), probed, entries)
        totals: dict[int, Any] = {0: slope.by_noise, self._template.at_rhs: slope.by_columns}
        in_matrix = tuple(place for place in places if place not in totals)
        for block in slope.blocks if in_matrix else ():
            given = [*inputs] if block.operand is None else [*inputs, block.operand]
            values = Composite(functools.partial(self._values, block._replace(weights=None)))
            parts = apply(values.pulled(len(given), in_matrix), *given, block.weights)
            for place, part in zip(in_matrix, parts, strict=True):
                totals[place] = totals.get(place, 0) + part
        return tuple(totals[place] * cotangent.to(totals[place].device) for place in places)

    def _values(self, block: Block, *tensors: Tensor) -> Tensors:
        if block.operand is not None:
            block, tensors = block._replace(operand=tensors[-1]), tensors[:-1]
        matrix = with_memory(self._model(tensors).matrix, self._strategy.engine_memory)
        return (block.values(matrix),)

    def _solved_again(self, fit: HostFit, probes: np.ndarray | None, *inputs: Tensor) -> Tensors:
        """Only for second derivatives."""
        matrix, columns, noise = self._template.filled(*inputs)
        rhs = _lifted(np.eye(len(noise)) if probes is None else probes, noise)
        both = solve(
            with_memory(matrix, None),
            torch.cat([rhs, columns], dim=1),
            noise,
            rtol=self._strategy.rtol,
            rank=None if fit.system.rungs[0].neighbours else fit.system.rungs[0].rank,
        )[0]
        return both[:, : rhs.shape[1]], both[:, rhs.shape[1] :]

    def _model(self, inputs: Sequence[Tensor]) -> Model:
        matrix, columns, noise = self._template.filled(*inputs)
        return Model(matrix, noise, *columns.tensor_split([self._targets], dim=1))


def solved_on_host(system: System, rhs: Tensor) -> Tensor:
    """A⁻¹ rhs for a constant A, with derivatives."""
    return apply(_Solved(system), rhs)[0]


class _Solved(NamedTuple):
    system: System

    def __call__(self, *tensors: Tensor) -> Tensors:
        return (_lifted(posterior.solved(self.system, to_host(tensors[0])), tensors[0]),)

    def pulled(self, count: int, places: Places) -> Composite:
        return Composite(lambda _, cotangent: apply(self, cotangent))


def _lifted(array: np.ndarray, like: Tensor) -> Tensor:
    return torch.from_numpy(array).to(like.device)
