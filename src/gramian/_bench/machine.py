"""The hardware and software a run is measured on, with nothing that names a host or a user."""

import hashlib
import importlib.metadata
import importlib.util
import platform
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import threadpoolctl

from gramian import __version__
from gramian._bench.cases import usual_engine
from gramian._bench.errors import BenchError
from gramian._engines.host.compiled import jit
from gramian._engines.threads import available_threads

PACKAGES = (
    "numpy",
    "scipy",
    "llvmlite",
    "jax",
    "jaxlib",
    "scikit-learn",
    "torch",
    "pykeops",
    "faiss",
    "faiss-cpu",
)
# JAX would otherwise take most of the GPU's memory at start, and leave PyTorch none.
SHARED_GPU_ENVIRONMENT = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


@dataclass(frozen=True)
class Machine:
    """Results may share a run only if all of this is equal."""

    cpu: str
    cores: int
    memory_gb: int
    gpu: str | None
    system: str
    threads: int
    blas: str
    versions: dict[str, str]
    source: str

    def name(self, device: str) -> str:
        if device == "gpu" and self.gpu:
            return self.gpu
        return f"{self.cpu}, {self.threads} thread{'s' * (self.threads > 1)}"

    @property
    def devices(self) -> tuple[str, ...]:
        return ("cpu", "gpu") if self.gpu else ("cpu",)

    @property
    def software(self) -> str:
        return ", ".join(f"{package} {version}" for package, version in self.versions.items())


def describe(look_for_gpu: bool = True) -> Machine:
    gpus = [device for device in jax_devices() if device.platform == "gpu"] if look_for_gpu else []
    return Machine(
        cpu=_cpu_model(),
        cores=psutil.cpu_count() or 1,
        memory_gb=round(psutil.virtual_memory().total / 1e9),
        gpu=gpus[0].device_kind if gpus else None,
        system=f"{platform.system()} {platform.machine()}",
        threads=available_threads(),
        blas=_blas(),
        versions={"python": platform.python_version(), "gramian": __version__, **_versions()},
        source=_source_digest(),
    )


def jax_devices() -> list[Any]:
    """JAX's CPU devices, then its accelerators; none without JAX."""
    if importlib.util.find_spec("jax") is None:
        return []
    import jax

    return jax.devices() if jax.default_backend() == "cpu" else jax.devices("cpu") + jax.devices()


def require_gpu(machine: Machine) -> None:
    if machine.gpu is None:
        raise BenchError(
            "A GPU was asked for, but JAX finds none. With an NVIDIA GPU, install gramian's "
            "cuda12 or cuda13 extra; `gramian info` shows what is found."
        )


def default_engine(device: str) -> str:
    """The engine that a call with no options gets here. Stored results must not depend on it."""
    return usual_engine(device, () if isinstance(jit.host(), str) else ("compiled",))


def _cpu_model() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text(encoding="utf-8") if cpuinfo.exists() else ""
    model = re.search(r"^model name\s*:\s*(.+)$", text, re.MULTILINE)
    return model[1] if model else platform.processor() or platform.machine()


def _blas() -> str:
    pools = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
    names = {f"{p['internal_api']} {p['version']} (threads: {p['num_threads']})" for p in pools}
    return ", ".join(sorted(names)) or "unknown"


def _versions() -> dict[str, str]:
    return {
        package: found.version
        for package in PACKAGES
        if (found := next(iter(importlib.metadata.distributions(name=package)), None))
    }


def _source_digest() -> str:
    """Tells apart two checkouts that carry the same version number."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]
