import math

import pytest

from gramian._engines.bridges import jax_on_host


@pytest.fixture(autouse=True)
def _on_xla(monkeypatch):
    """XLA's engine is what GPUs run, so at every size these tests get what `backend="jax"` does."""
    monkeypatch.setattr(jax_on_host, "_FEWEST_PAIRS", math.inf)
