"""Before a fast route first runs on a device, it must get a small hard case right.

The fused kernels rest on an experimental interface of JAX, and the float16 product on how tensor
cores round. Either may differ on a version or a card that the tests never met.
"""

import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gramian._arrays.libraries import FLOAT32, Array, Namespace
from gramian._core.accuracy import TOLERANCE
from gramian._core.formula import Formula
from gramian._core.job import Job
from gramian._core.options import Options
from gramian._core.reductions import Dense, Product
from gramian._core.statistics import SquaredDistance
from gramian._engines.jax import fused, tensor_cores

Trial = Callable[[Any], float]  # the worst error on a device, over what is allowed

_lock = threading.Lock()
_verdicts: dict[tuple[str, str], str | None] = {}  # by route and kind of device


def fused_obstacle(device: Any) -> str | None:
    """Why nothing can fuse on this device, or None."""
    return fused.support.device_obstacle(device) or _failure("fused kernels", _fused, device)


def halves_obstacle(device: Any) -> str | None:
    """Why XLA must not multiply float16 halves on this device, or None."""
    if tensor_cores.runs_for(device) is None:
        return f"it is not known how the tensor cores of {device.device_kind} round"
    return _failure("float16 products", _halves, device)


def _failure(name: str, trial: Trial, device: Any) -> str | None:
    if not isinstance(device, jax.Device):  # a stand-in, for compiling where there is no GPU
        return None
    key = name, device.device_kind
    with _lock:
        is_first = key not in _verdicts
        if is_first:
            cause = _cause(trial, device)
            _verdicts[key] = cause and f"{name} failed their self-check: {cause}"
    if is_first and _verdicts[key]:
        message = f"On {device}, gramian's {_verdicts[key]}. A slower, safe route runs instead."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return _verdicts[key]


def _cause(trial: Trial, device: Any) -> str | None:
    # A new thread is outside the caller's jit, mesh and scoped settings.
    with ThreadPoolExecutor(1) as thread:
        try:
            excess = thread.submit(trial, device).result()
        except Exception as error:
            return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}"
    return None if excess <= 1 else f"the error was {excess:.3g} times what is allowed"


class _Gaussian(Formula):
    is_distance = False

    def __init__(self) -> None:
        self.statistics, self.terms = [SquaredDistance()], ()

    def log_slope(self, index: int) -> float:
        return 0.5

    def values(self, tiles: Sequence[Array], xp: Namespace) -> Array:
        return xp.exp(-0.5 * tiles[0])


def _hard_points(count: int, features: int) -> np.ndarray:
    """Of norms from 1 to 2. Each repeats one value, so that every step of a sum errs alike."""
    sizes = np.random.default_rng(0).uniform(1, 2, count) * (-1) ** np.arange(count)
    return np.outer(sizes, np.full(features, features**-0.5)).astype(FLOAT32)


def _squared_distances(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.square(x[:, None].astype(np.float64) - y).sum(axis=2)


def _fused(device: Any, options: Options = Options(fusion="always")) -> float:  # noqa: B008
    """Some tiles suit the tensor cores; the last hold a ragged edge and far-off close pairs."""
    points = _hard_points(400, 32)
    points[[-2, -1, 133]] += np.float32(300)
    x, y, v = points[:136], points[136:], np.linspace(1, 2, 264, dtype=FLOAT32)[:, None]

    def compute(x: Array, y: Array, v: Array) -> tuple[Array, Array]:
        kernel: Any = None  # the formula stands for it
        jobs = (
            Job(kernel, x, y, FLOAT32, Dense(), options),
            Job(kernel, x, y, FLOAT32, Product(), options, v),
        )
        return fused.run(jobs[0], _Gaussian()), fused.run(jobs[1], _Gaussian())[0]

    matrix, product = jax.device_get(jax.jit(compute)(*jax.device_put((x, y, v), device)))
    exact = np.exp(-0.5 * _squared_distances(x, y))
    errors = np.abs(matrix - exact).max(), np.abs(product / (exact @ v) - 1).max() / 10
    return float(np.max(errors)) / TOLERANCE[FLOAT32]


def _halves(device: Any) -> float:
    runs = tensor_cores.runs_for(device)
    assert runs is not None
    points = _hard_points(128, runs.longest)

    def compute(points: Array) -> Array:
        x, y = runs.pack(points, left=True), runs.pack(points, left=False)
        return tensor_cores.unscaled_products(x, y) * jnp.outer(x.scale, y.scale)

    products = jax.device_get(jax.jit(compute)(jax.device_put(points, device)))
    exact = points.astype(np.float64) @ points.T
    norms = np.add.outer(exact.diagonal(), exact.diagonal())
    return float(np.max(2 * np.abs(products - exact) / norms)) / runs.error(runs.longest)
