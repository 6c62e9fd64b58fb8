"""How each array library moves arrays to a device, waits for it and counts its memory."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from gramian._bench.errors import JobError

# A solver maps (x, y, u, v), already on the device, to the result.
Solver = Callable[[Any, Any, Any, Any], Any]


def parts_of(result: Any) -> tuple[Any, ...]:
    """A result's arrays: knn has two."""
    return result if isinstance(result, tuple) else (result,)


class Runtime:
    """NumPy on the host, where there is nothing to move or to wait for."""

    def scope(self, dtype: str) -> contextlib.AbstractContextManager[Any]:
        """The settings under which arrays of this dtype are made and used."""
        return contextlib.nullcontext()

    def put(self, array: np.ndarray) -> Any:
        return array

    def wait(self, result: Any) -> Any:
        return result

    def fetch(self, array: Any) -> np.ndarray:
        return np.asarray(array)

    def take(self, array: Any, index: tuple[np.ndarray, ...]) -> np.ndarray:
        return self.fetch(array[index])

    def device_bytes(self) -> tuple[int, int] | None:
        """Device memory in use now and at its peak so far, or None on the host."""
        return None

    def gradient(self, objective: Callable[..., Any], parameters: dict[str, Any]) -> Solver:
        """Computes `objective(x, y, u, v, **parameters)` and its gradients in x, y and those.

        It returns the one in x.
        """
        raise NotImplementedError


class JaxRuntime(Runtime):
    def __init__(self, device: str) -> None:
        import jax

        self.jax = jax
        self.device = jax.devices(device)[0]

    def scope(self, dtype: str) -> contextlib.AbstractContextManager[Any]:
        return self.jax.enable_x64(dtype == "float64")

    def put(self, array: np.ndarray) -> Any:
        return self.wait(self.jax.device_put(array, self.device))

    def wait(self, result: Any) -> Any:
        return self.jax.block_until_ready(result)

    def take(self, array: Any, index: tuple[np.ndarray, ...]) -> np.ndarray:
        # JAX would compile the indexing, which is worth it only where it spares a transfer.
        return super().take(self.fetch(array) if self.device.platform == "cpu" else array, index)

    def device_bytes(self) -> tuple[int, int] | None:
        stats = self.device.memory_stats()
        return (stats["bytes_in_use"], stats["peak_bytes_in_use"]) if stats else None

    def gradient(self, objective: Callable[..., Any], parameters: dict[str, Any]) -> Solver:
        def value(x: Any, y: Any, values: dict[str, Any], u: Any, v: Any) -> Any:
            return objective(x, y, u, v, **values)

        compiled = self.jax.jit(self.jax.value_and_grad(value, argnums=(0, 1, 2)))
        return lambda x, y, u, v: self.wait(compiled(x, y, parameters, u, v))[1][0]


class TorchRuntime(Runtime):
    def __init__(self, device: str) -> None:
        import torch

        self.torch = torch
        self.on_gpu = device == "gpu"
        if self.on_gpu:
            if not torch.cuda.is_available():
                raise JobError("skipped", "this build of PyTorch finds no GPU")
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()

    def put(self, array: np.ndarray) -> Any:
        return self.wait(self.torch.from_numpy(array).to("cuda" if self.on_gpu else "cpu"))

    def wait(self, result: Any) -> Any:
        if self.on_gpu:
            self.torch.cuda.synchronize()
        return result

    def fetch(self, array: Any) -> np.ndarray:
        return array.cpu().numpy()

    def device_bytes(self) -> tuple[int, int] | None:
        if not self.on_gpu:
            return None
        return self.torch.cuda.memory_allocated(), self.torch.cuda.max_memory_allocated()

    def gradient(self, objective: Callable[..., Any], parameters: dict[str, Any]) -> Solver:
        @functools.cache
        def leaves(dtype: Any, device: Any) -> dict[str, Any]:
            options = {"dtype": dtype, "device": device, "requires_grad": True}
            return {name: self.torch.tensor(value, **options) for name, value in parameters.items()}

        def solve(x: Any, y: Any, u: Any, v: Any) -> Any:
            x, y = x.detach().requires_grad_(), y.detach().requires_grad_()
            values = leaves(x.dtype, x.device)
            total = objective(x, y, u, v, **values)
            return self.torch.autograd.grad(total, [x, y, *values.values()], allow_unused=True)[0]

        return solve
