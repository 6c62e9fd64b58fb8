"""One fixture that runs a test on every engine, from NumPy input to a NumPy result."""

import importlib
import importlib.util
import os
import re
from dataclasses import dataclass

import numpy as np
import pytest

from gramian._core.options import overridden

# The private options that force each form of the JAX engine, on whatever device there is.
FORMS = {
    "xla": {"fusion": "never"},
    "xla-gpu": {"fusion": "never", "gpu_forms": True},
    "fused": {"fusion": "always"},
    "fused-interpret": {"fusion": "interpreted"},
}
HOST_ENGINES = "compiled", "compiled-tiled", "numpy", "numpy-tiled"
ENGINES = *HOST_ENGINES, "xla", "xla-gpu", "array_api_strict", "torch"


@dataclass(frozen=True)
class Engine:
    name: str

    def array(self, values):
        """The values in the engine's own library; read-only where that is NumPy."""
        if self.name in ("torch", "array_api_strict"):
            return importlib.import_module(self.name).asarray(np.array(values))
        array = np.array(values)
        array.flags.writeable = False
        return array

    @property
    def options(self):
        backend = {"compiled": "compiled", "numpy": "numpy", "xla": "jax"}.get(
            self.name.split("-")[0]
        )
        return {"backend": backend} if backend else {}

    def forcing(self, **fields):
        if self.name == "xla-gpu":
            fields |= FORMS[self.name]
        if self.name.endswith("-tiled"):  # small inputs would otherwise skip the tiled route
            fields.setdefault("tile", (16, 24))
        return overridden(**fields)

    def dense(self, kernel, x, y=None, **options):
        with self.forcing():
            y = None if y is None else self.array(y)
            return host(kernel(self.array(x), y, **self.options, **options))

    def lazy(self, kernel, x, y=None, tile=None, **options):
        with self.forcing(**({"tile": tile} if tile else {})):
            y = None if y is None else self.array(y)
            return kernel.lazy(self.array(x), y, **self.options, **options)


def host(array):
    is_numpy = isinstance(array, np.ndarray | np.generic)
    return array if is_numpy else np.from_dlpack(array, device="cpu")


def optional(name):
    """A library without which a test skips, unless `GRAMIAN_REQUIRE` lists it."""
    is_required = name in os.environ.get("GRAMIAN_REQUIRE", "").split()
    if importlib.util.find_spec(name) is None and not is_required:
        pytest.skip(f"{name} is not installed", allow_module_level=True)
    return importlib.import_module(name)


def require_imports(code):
    """Of an example."""
    for name in re.findall(r"^(?:import|from) (torch|gpytorch|statsmodels)\b", code, re.MULTILINE):
        optional(name)


def require_torch():
    return optional("torch")


def require_compiler():
    """Skips only where the environment says that llvmlite was left out on purpose."""
    if importlib.util.find_spec("llvmlite") is None and os.environ.get("GRAMIAN_WITHOUT_LLVMLITE"):
        pytest.skip("llvmlite is not installed")


@pytest.fixture(params=["compiled", "numpy"])
def host_backend(request):
    """Forces each host engine in turn on every matrix that the test makes."""
    if request.param == "compiled":
        require_compiler()
    with overridden(backend=request.param):
        yield request.param


@pytest.fixture(params=ENGINES)
def engine(request):
    if request.param == "torch":
        require_torch()
    if request.param.startswith("compiled"):
        require_compiler()
    return Engine(request.param)
