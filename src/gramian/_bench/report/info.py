"""`gramian info`: what is installed, and which engines can run."""

import importlib.util
from collections.abc import Iterator

from rich.console import Console
from rich.table import Table
from rich.text import Text

from gramian._bench import machine
from gramian._bench.baselines import BASELINES
from gramian._engines.host.compiled import jit


def print_info(console: Console) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    for name, value in _facts():
        table.add_row(name, Text(value))
    console.print(table)


def _facts() -> Iterator[tuple[str, str]]:
    described = machine.describe()
    devices = machine.jax_devices()
    yield "versions", described.software
    yield "system", f"{described.system}, {described.memory_gb} GB"
    yield "cpu", f"{described.cpu}, {described.cores} logical cores"
    yield "threads", str(described.threads)
    yield "blas", described.blas
    yield "devices", ", ".join(f"{d} ({d.device_kind})" for d in devices) or "cpu"
    if isinstance(target := jit.host(), str):
        yield "compiled engine", f"not usable: {target}"
    else:
        yield "compiled engine", f"usable with {target.instruction_set}"
    yield "numpy engine", "usable"
    yield "array api engine", "usable"
    if devices:
        from gramian._engines.jax import trial

        yield "xla engine", "usable"
        for device in [d for d in devices if d.platform != "cpu"] or devices[:1]:
            yield "fused engine", _verdict(device, trial.fused_obstacle(device))
            if device.platform == "gpu":
                yield "float16 products", _verdict(device, trial.halves_obstacle(device))
    else:
        yield "xla engine", "not usable: JAX is not installed; install the jax extra"
        yield "fused engine", "not usable: JAX is not installed; install the cuda12 or cuda13 extra"
    has_dask = importlib.util.find_spec("dask")
    yield "dask engine", "usable" if has_dask else "not usable: install the dask extra"
    yield (
        "baselines",
        ", ".join(n if b.installed else f"{n} (absent)" for n, b in BASELINES.items()),
    )


def _verdict(device: object, obstacle: str | None) -> str:
    return f"not usable on {device}: {obstacle}" if obstacle else f"usable on {device}"
