"""GPyTorch kernels that never store their matrix, in place of `gpytorch.kernels.keops`.

Importing this needs GPyTorch.
"""

import math
from typing import Any, Self

import gpytorch
import torch
from linear_operator import LinearOperator
from torch import Tensor

import gramian
from gramian._arrays.devices import has_float64

__all__ = ["MaternKernel", "PeriodicKernel", "RBFKernel"]

_FARTHEST_IN_FLOAT32 = 16  # lengthscales from the centre, where rounding is still well within 1e-5


class _Lazy(gpytorch.kernels.Kernel):
    """A stationary kernel of GPyTorch's, with its arguments and parameters, computed by gramian."""

    def _kernel(self) -> gramian.Kernel:
        """With 1 for each of the `_settings`."""
        raise NotImplementedError

    def _settings(self) -> dict[str, Tensor]:
        """By gramian's names. Each has shape (…, 1, 1) or (…, 1, features)."""
        return {"lengthscale": self.lengthscale}

    def _embedded(self, offsets: Tensor, **settings: Tensor) -> tuple[gramian.Kernel, Tensor]:
        """A kernel with fixed parameters, and the points on which it gives the same values."""
        return self._kernel(), offsets / settings["lengthscale"]

    def forward(
        self, x1: Tensor, x2: Tensor, diag: bool = False, last_dim_is_batch: bool = False, **_: Any
    ) -> "LinearOperator | Tensor":
        is_tracked = torch.is_grad_enabled() and (x1.requires_grad or x2.requires_grad)
        is_symmetric = x1 is x2 or (not is_tracked and torch.equal(x1, x2))
        sides, settings = [x1] if is_symmetric else [x1, x2], self._settings()
        if last_dim_is_batch:
            sides = [side.mT[..., None] for side in sides]
            settings = {name: value.mT[..., None] for name, value in settings.items()}
        batch = torch.broadcast_shapes(*(t.shape[:-2] for t in (*sides, *settings.values())))
        dtype = torch.promote_types(torch.result_type(x1, x2), self.lengthscale.dtype)
        like = x1.new_empty(0, dtype=dtype)
        if all(value.shape[:-2].numel() == 1 for value in settings.values()):
            kernel, settings = self._kernel(), {k: v.squeeze() for k, v in settings.items()}
        else:  # gramian's parameters have no batch axes, so these move onto the points
            wide = torch.float64 if has_float64(x1) else dtype
            centre = sides[0].detach().to(wide).nanmean(-2, keepdim=True).nan_to_num()
            for at, side in enumerate(sides):
                kernel, sides[at] = self._embedded(side.to(wide) - centre, **settings)
            settings = {}
            if any((side.abs() > _FARTHEST_IN_FLOAT32).any() for side in sides):
                dtype = wide
        points = (side.to(dtype).expand(*batch, -1, -1) for side in sides)
        operator = _Operator(*points, kernel=kernel, like=like, **settings)
        return operator._diagonal() if diag else operator


class RBFKernel(_Lazy, gpytorch.kernels.RBFKernel):
    """exp(−r²/2ℓ²), with the arguments of `gpytorch.kernels.RBFKernel`."""

    def _kernel(self) -> gramian.Kernel:
        return gramian.RBF(lengthscale=1.0)


class MaternKernel(_Lazy, gpytorch.kernels.MaternKernel):
    """The Matérn kernel, with the arguments of `gpytorch.kernels.MaternKernel`."""

    def _kernel(self) -> gramian.Kernel:
        return gramian.Matern(nu=self.nu, lengthscale=1.0)


class PeriodicKernel(_Lazy, gpytorch.kernels.PeriodicKernel):
    """exp(−2 Σᵢ sin²(π(xᵢ − yᵢ)/p)/λ), with the arguments of `gpytorch.kernels.PeriodicKernel`.

    As there, its `lengthscale` is λ: the square of that of `gramian.Periodic`.
    """

    def _kernel(self) -> gramian.Kernel:
        return gramian.Periodic(period=1.0, lengthscale=1.0)

    def _settings(self) -> dict[str, Tensor]:
        return {"lengthscale": self.lengthscale.sqrt(), "period": self.period_length}

    def _embedded(self, offsets: Tensor, **settings: Tensor) -> tuple[gramian.Kernel, Tensor]:
        angles = 2 * math.pi * offsets / settings["period"]
        halves = [half / settings["lengthscale"] for half in (angles.cos(), angles.sin())]
        return gramian.RBF(lengthscale=1.0), torch.cat(halves, dim=-1)


class _Operator(LinearOperator):
    """k(X) or k(X, Y), with the same batch axes. GPyTorch rebuilds it from its tensors."""

    def __init__(
        self, *sides: Tensor, kernel: gramian.Kernel, like: Tensor, **settings: Tensor
    ) -> None:
        super().__init__(*sides, kernel=kernel, like=like, **settings)
        self._sides, self._template, self._like, self._settings = sides, kernel, like, settings

    @property
    def dtype(self) -> torch.dtype:
        """That of the results. The points may be wider."""
        return self._like.dtype

    def _lazy(self, *sides: Tensor) -> gramian.KernelMatrix:
        return self._template.replace(**self._settings).lazy(*sides)

    def _between(self, *sides: Tensor) -> Self:
        return type(self)(*sides, kernel=self._template, like=self._like, **self._settings)

    def _size(self) -> torch.Size:
        return torch.Size([*self._sides[0].shape[:-1], self._sides[-1].shape[-2]])

    def _matmul(self, rhs: Tensor) -> Tensor:
        return (self._lazy(*self._sides) @ rhs).to(self.dtype)

    def to_dense(self) -> Tensor:
        return self._lazy(*self._sides).to_dense().to(self.dtype)

    def _diagonal(self) -> Tensor:
        return self._lazy(*self._sides).diagonal().to(self.dtype)

    def _transpose_nonbatch(self) -> Self:
        return self._between(*reversed(self._sides))

    def _expand_batch(self, batch_shape: Any) -> Self:
        return self._between(*(side.expand(*batch_shape, -1, -1) for side in self._sides))

    def _getitem(self, row_index: Any, col_index: Any, *batch_indices: Any) -> Self:
        x = self._sides[0][*batch_indices, row_index, :]
        are_slices = isinstance(row_index, slice) and isinstance(col_index, slice)
        if len(self._sides) == 1 and are_slices and row_index == col_index:
            return self._between(x)
        return self._between(x, self._sides[-1][*batch_indices, col_index, :])

    def _get_indices(self, row_index: Tensor, col_index: Tensor, *batch_indices: Tensor) -> Tensor:
        x, y = torch.broadcast_tensors(
            self._sides[0][*batch_indices, row_index], self._sides[-1][*batch_indices, col_index]
        )
        pairs = self._between(*(side.reshape(-1, side.shape[-1]) for side in (x, y)))
        return pairs._diagonal().reshape(x.shape[:-1])
