"""Functions of tensors that know their own derivatives, and the one `autograd.Function` over them.

An operation's derivative is another operation, so every order keeps nothing but its inputs.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import torch
from torch import Tensor

from gramian._arrays.tensors import require_eager, uncompiled, without_autocast

Tensors: TypeAlias = tuple[Tensor, ...]
Places: TypeAlias = tuple[int, ...]


class Operation(Protocol):
    def __call__(self, *tensors: Tensor) -> Tensors:
        """The tensors are plain ones, outside of every transformation."""

    def pulled(self, count: int, places: Places) -> "Operation":
        """From the `count` inputs and each output's cotangent, the gradients at those places."""


class Composite(NamedTuple):
    """A function that autograd differentiates, by running it again."""

    function: Callable[..., Tensors]

    def __call__(self, *tensors: Tensor) -> Tensors:
        return self.function(*tensors)

    def pulled(self, count: int, places: Places) -> "Composite":
        return Composite(functools.partial(gradients_of, self.function, count, places))


class Shortcut(NamedTuple):
    """A faster way to the values of `reference`, and perhaps to its gradients."""

    function: Callable[..., Tensors]
    reference: Operation
    backward: Callable[[Places], Callable[..., Tensors]] | None = None

    def __call__(self, *tensors: Tensor) -> Tensors:
        return self.function(*tensors)

    def pulled(self, count: int, places: Places) -> Operation:
        reference = self.reference.pulled(count, places)
        return reference if self.backward is None else Shortcut(self.backward(places), reference)


def gradients_of(
    function: Callable[..., Tensors], count: int, places: Places, *tensors: Tensor
) -> Tensors:
    inputs, is_nested = list(tensors[:count]), torch.is_grad_enabled()
    with torch.enable_grad():
        for place in places:  # each its own node, though one tensor be given twice
            given = inputs[place]
            inputs[place] = given[...] if given.requires_grad else given.detach().requires_grad_()
        pairs = zip(function(*inputs), tensors[count:], strict=True)
        moving = [(output, cotangent) for output, cotangent in pairs if output.requires_grad]
        wanted = [inputs[place] for place in places]
        if not moving:
            return tuple(map(torch.zeros_like, wanted))
        outputs, cotangents = zip(*moving, strict=True)
        return torch.autograd.grad(
            outputs, wanted, cotangents, create_graph=is_nested, materialize_grads=True
        )


@uncompiled
def apply(operation: Operation, *tensors: Tensor) -> Tensors:
    require_eager()
    return _Applied.apply(operation, *tensors)


class _Applied(torch.autograd.Function):
    @staticmethod
    def forward(operation: Operation, *tensors: Tensor) -> Tensors:
        with without_autocast(tensors[0]):
            return operation(*(tensor.detach() for tensor in tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Tensors) -> None:
        ctx.operation, ctx.outputs = inputs[0], [(t.shape, t.dtype, t.device) for t in output]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs[1:])
        ctx.save_for_forward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        inputs, needs = ctx.saved_tensors, ctx.needs_input_grad
        places = tuple(place for place, is_needed in enumerate(needs[1:]) if is_needed)
        pulled = ctx.operation.pulled(len(inputs), places)
        gradients = iter(apply(pulled, *inputs, *_or_zeros(ctx, cotangents)))
        return tuple(next(gradients) if is_needed else None for is_needed in needs)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> Tensors:
        """A gradient is linear in the cotangent, and the transpose of that map is forward mode.

        Nothing is computed outside `apply`, where an enclosing `jvp` would not see it.
        """
        inputs, zeros = ctx.saved_tensors, _or_zeros(ctx, [None] * len(ctx.outputs))
        moving = {place: t for place, t in enumerate(tangents) if t is not None}
        count, total = len(inputs), len(inputs) + len(zeros)
        pushed = ctx.operation.pulled(count, tuple(moving)).pulled(total, (*range(count, total),))
        return apply(pushed, *inputs, *zeros, *moving.values())

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], operation: Operation, *tensors: Tensor) -> Any:
        pairs = list(zip(tensors, axes[1:], strict=True))
        results = [
            apply(operation, *(t if axis is None else t.select(axis, index) for t, axis in pairs))
            for index in range(info.batch_size)
        ]
        return tuple(map(torch.stack, zip(*results, strict=True))), 0


def _or_zeros(ctx: Any, cotangents: Sequence[Tensor | None]) -> list[Tensor]:
    return [
        torch.zeros((), dtype=dtype, device=device).expand(shape) if given is None else given
        for given, (shape, dtype, device) in zip(cotangents, ctx.outputs, strict=True)
    ]
