"""The fastest a device multiplies matrices, takes exponentials and writes memory."""

import functools
import operator
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import gramian as gm
from gramian._bench.measure.one_case import rounded
from gramian._bench.measure.timing import settle, timed
from gramian._bench.measure.vector_loops import loop
from gramian._bench.results import Ceiling
from gramian._bench.runtimes import JaxRuntime
from gramian._engines.host.compiled import jit
from gramian._engines.host.compiled.target import Target
from gramian._engines.threads import available_threads

PRODUCT_FEATURES = (256, 784)


def measure_ceiling(device: str, dtype: str) -> Ceiling:
    if device != "cpu":
        return Ceiling(device, dtype, *device_rates(device, dtype))
    threads, target = available_threads(), jit.host()
    flops, exps, written = _numpy_rates(np.dtype(dtype), threads)
    if isinstance(target, str):
        return Ceiling(device, dtype, flops, exps, written)
    own_flops, own_exps, cached = _compiled_rates(np.dtype(dtype), threads, target)
    return Ceiling(device, dtype, max(flops, own_flops), max(exps, own_exps), written, cached)


def _rate(work: float, run: Callable[[], Any], repeats: int = 5) -> float:
    """A ceiling is the best that was seen, not the median."""
    settle()
    return rounded(work / min(timed(run)[0] for _ in range(repeats)))


def _rate_together(work_each: float, runs: Sequence[Callable[[], Any]], repeats: int = 5) -> float:
    """With a thread for each run."""
    with ThreadPoolExecutor(len(runs)) as pool:
        return _rate(len(runs) * work_each, lambda: [*pool.map(operator.call, runs)], repeats)


def _product_rate(multiply: Callable[..., Any], side: int, d: int, dtype: np.dtype) -> float:
    x, y = np.random.default_rng(0).standard_normal((2, side, d), dtype)
    return _rate(2 * side * side * d, lambda: multiply(x, y))


def _product_side(threads: int) -> int:
    return 1536 if threads < 8 else 4096


def _numpy_rates(dtype: np.dtype, threads: int) -> tuple[float, float, float]:
    side, cached, passes = _product_side(threads), 2**16, 128
    arguments, product = np.linspace(-8, 0, cached, dtype=dtype), np.empty((side, side), dtype)
    # Larger than any cache.
    parts = np.empty((threads, 2**28 // threads // dtype.itemsize), dtype)

    def multiply(x: np.ndarray, y: np.ndarray) -> None:
        np.matmul(x, y.T, out=product)

    def exponentiate() -> None:
        out = np.empty_like(arguments)
        for _ in range(passes):
            np.exp(arguments, out=out)

    exps = _rate_together(passes * cached, [exponentiate] * threads)
    written = _rate_together(parts[0].nbytes, [functools.partial(p.fill, 1) for p in parts])
    flops = max(_product_rate(multiply, side, d, dtype) for d in (*PRODUCT_FEATURES, side))
    return flops, exps, written


def _compiled_rates(dtype: np.dtype, threads: int, target: Target) -> tuple[float, float, float]:
    """Flops, exponentials, and bytes written to a cache."""
    # Calls of some milliseconds, on blocks that stay in the L1 and in the L2 cache.
    arguments, exp_passes = np.linspace(0, 8, (8 << 10) // dtype.itemsize, dtype=dtype), 1 << 14
    block, fill_passes = np.ones((256 << 10) // dtype.itemsize, dtype), 1 << 11
    exponentials = [loop(arguments, exp_passes, target, exponentiates=True) for _ in range(threads)]
    fills = [loop(block, fill_passes, target, exponentiates=False) for _ in range(threads)]
    exps = _rate_together(exp_passes * arguments.size, exponentials, repeats=15)
    written = _rate_together(fill_passes * block.nbytes, fills, repeats=10)
    linear, side = functools.partial(gm.Linear(), backend="compiled"), _product_side(threads)
    return max(_product_rate(linear, side, d, dtype) for d in PRODUCT_FEATURES), exps, written


def device_rates(device: str, dtype: str, side: int = 8192) -> tuple[float, float, float]:
    import jax
    import jax.numpy as jnp

    runtime, passes = JaxRuntime(device), 64

    def exponentiate(values: Any) -> Any:
        # A chain that XLA keeps in registers, so that memory is not what is measured.
        for _ in range(passes):
            values = jnp.exp(-values)
        return values

    def rate(work: float, function: Callable[[Any], Any], argument: Any) -> float:
        compiled = jax.jit(function)
        return _rate(work, lambda: runtime.wait(compiled(argument)))

    with runtime.scope(dtype):
        square = runtime.put(np.ones((side, side), dtype))
        line = runtime.put(np.ones(2 * side, dtype))
        return (
            rate(2 * side**3, lambda a: a @ a, square),
            rate(passes * side**2, exponentiate, square),
            rate(line.size * line.nbytes, lambda a: a[:, None] + a[None], line),
        )
