import jax
import pytest


@pytest.fixture
def quick_compiles():
    """These tests spend their time in LLVM. XLA's own passes, which plan memory, still run."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
