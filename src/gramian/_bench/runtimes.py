"""How each array library moves arrays to a device, waits for it and counts its memory."""

import contextlib
from typing import Any

import numpy as np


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
        return self.fetch(array)[index]

    def device_bytes(self) -> tuple[int, int] | None:
        """Device memory in use now and at its peak so far, or None on the host."""
        return None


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
        if self.device.platform == "cpu":
            return super().take(array, index)
        return self.fetch(array[index])

    def device_bytes(self) -> tuple[int, int] | None:
        stats = self.device.memory_stats()
        return (stats["bytes_in_use"], stats["peak_bytes_in_use"]) if stats else None


class TorchRuntime(Runtime):
    def __init__(self, device: str) -> None:
        import torch

        self.torch = torch
        self.on_gpu = device == "gpu"
        if self.on_gpu:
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

    def take(self, array: Any, index: tuple[np.ndarray, ...]) -> np.ndarray:
        return self.fetch(array[index])

    def device_bytes(self) -> tuple[int, int] | None:
        if not self.on_gpu:
            return None
        return self.torch.cuda.memory_allocated(), self.torch.cuda.max_memory_allocated()
