import pytest

from gramian._bench.results import Ceiling, Run
from gramian._engines.host.compiled import jit
from tests.bench.samples import MACHINE


@pytest.fixture
def no_compiler(monkeypatch):
    monkeypatch.setattr(jit, "host", lambda: "llvmlite is away")


@pytest.fixture
def run():
    """A run with no case yet."""
    return Run(
        MACHINE, "2026-01-01T00:00:00+00:00", ceilings=[Ceiling("cpu", "float32", 1e11, 1e9, 1e10)]
    )
