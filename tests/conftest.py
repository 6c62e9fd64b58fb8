import gc
import importlib.metadata
import inspect
import os
import re
import sys
import zlib
from pathlib import Path

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from gramian._engines import threads
from gramian._engines.drivers import remembering
from tests import machine_code
from tests.engine_fixtures import engine, host_backend  # noqa: F401

# Sharding tests need several devices, and the count is fixed when JAX starts.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Users who set this must find gramian working, and it exposes accidental broadcasts.
os.environ.setdefault("JAX_NUMPY_RANK_PROMOTION", "raise")
# Compiling is most of the tests' time, so workers and runs share what they have compiled.
_CACHE = Path(os.environ.get("GRAMIAN_TEST_CACHE", Path(__file__).parents[1] / ".pytest_cache"))
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(_CACHE / "jax"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
# Idle threads of BLAS and OpenMP would otherwise spin, on the cores that the other workers need.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
gc.set_threshold(100_000)  # importing and tracing make many objects, and few cycles

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail if there is no GPU")
    parser.addoption(
        "--sample", type=int, default=1, help="run one test in so many, and all that use PyTorch"
    )


def uses_torch(item):
    named = re.search(r"torch|tensors", item.nodeid, re.IGNORECASE)
    return bool(named) or "torch" in inspect.getsource(item.function)


def repeats_xla(item):
    return "xla-gpu" in item.name and item.get_closest_marker("one_xla_form")


def pytest_collection_modifyitems(config, items):
    """A test's name decides whether it is in the sample, so every run takes the same ones."""
    items[:] = [item for item in items if not repeats_xla(item)]
    if (step := config.getoption("--sample")) > 1:
        items[:] = [t for t in items if zlib.crc32(t.nodeid.encode()) % step == 0 or uses_torch(t)]


def has_gpu():
    import jax

    return jax.default_backend() == "gpu"


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk all that the libraries have imported


@pytest.fixture(autouse=True, scope="session")
def _shared_machine_code():
    with machine_code.kept_in(_CACHE / "llvm"):
        yield


@pytest.fixture(autouse=True, scope="module")
def _serial_blas(request):
    """Threads of BLAS spin while they wait for each other, so a busy core slows them tenfold.

    Gramian's own threads, which would follow the limit, stay as many as they were.
    """
    if request.node.get_closest_marker("threaded_blas"):
        yield
        return
    allowed = threads.callers_blas_threads()
    with threadpool_limits(1, "blas"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(threads, "callers_blas_threads", lambda: allowed)
        yield


@pytest.fixture(autouse=True)
def _no_remembered_routes():
    """A test may patch what a driver or an engine decides by."""
    remembering._known.clear()


@pytest.fixture
def optimised():
    """For tests of XLA's rounding, which LLVM changes by fusing multiplications with additions."""
    import jax

    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


def pytest_configure(config):
    if not config.getoption("--require-gpu"):
        # LLVM's passes are a third of a JAX test's time. XLA's own rewrites still run.
        is_plain = os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1") == "1"
        if jax := sys.modules.get("jax"):  # by the conftest of a folder on the command line
            jax.config.update("jax_disable_most_optimizations", is_plain)
        # XLA's older emitters save another third. Later versions have none, and refuse the flag.
        if is_plain and importlib.metadata.version("jaxlib").startswith("0.10."):
            os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
    elif not has_gpu():
        raise pytest.UsageError("--require-gpu was given, but JAX finds no GPU")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs a GPU")
