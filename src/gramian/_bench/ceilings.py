"""The fastest a device multiplies matrices, takes exponentials and writes memory."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from gramian._bench.measure import rounded
from gramian._bench.results import Ceiling
from gramian._bench.runtimes import JaxRuntime
from gramian._bench.timing import timed
from gramian._engines.threads import available_threads


def measure_ceiling(device: str, dtype: str) -> Ceiling:
    rates = _host_rates(dtype) if device == "cpu" else device_rates(device, dtype)
    return Ceiling(device, dtype, *rates)


def _rate(work: float, run: Callable[[], Any]) -> float:
    """A ceiling is the best that was seen, not the median."""
    return rounded(work / min(timed(run)[0] for _ in range(5)))


def _host_rates(dtype: str) -> tuple[float, float, float]:
    threads = available_threads()
    side, cached, passes = 1024 if threads < 8 else 4096, 2**16, 128
    square, product = np.ones((2, side, side), dtype)
    arguments = np.linspace(-8, 0, cached, dtype=dtype)
    # Larger than any cache.
    block = np.empty(2**28 // square.itemsize, dtype)

    def exponentiate(_: int) -> None:
        out = np.empty_like(arguments)
        for _ in range(passes):
            np.exp(arguments, out=out)

    with ThreadPoolExecutor(threads) as pool:
        parts = np.array_split(block, threads)
        exps = _rate(threads * passes * cached, lambda: [*pool.map(exponentiate, range(threads))])
        written = _rate(block.nbytes, lambda: [*pool.map(lambda part: part.fill(1), parts)])
    return _rate(2 * side**3, lambda: np.matmul(square, square, out=product)), exps, written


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
            rate(line.size * line.nbytes, lambda a: a[:, None] + a, line),
        )
