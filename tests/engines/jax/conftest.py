import math

import jax
import pytest

from gramian._engines.bridges import jax_on_host


@pytest.fixture(autouse=True)
def _on_xla(monkeypatch):
    """XLA's engine is what GPUs run, so at every size these tests get what `backend="jax"` does."""
    monkeypatch.setattr(jax_on_host, "_FEWEST_PAIRS", math.inf)


@pytest.fixture
def quick_compiles():
    """These tests spend their time in LLVM. XLA's own passes, which plan memory, still run."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
