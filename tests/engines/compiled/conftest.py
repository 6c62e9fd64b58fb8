import pytest

from gramian._engines.drivers import remembering
from gramian._engines.host.compiled import jit, loops, recipe
from gramian._engines.host.compiled.registers import Registers
from gramian._matrix import calls
from tests.engine_fixtures import require_compiler
from tests.engines.compiled.targets import TARGETS


@pytest.fixture(autouse=True)
def _compiler():
    require_compiler()


def forget_plans():
    recipe._remembered.cache_clear()
    loops._remembered.cache_clear()
    calls._dense_calls.clear()
    remembering._known.clear()


@pytest.fixture(params=["this machine", "AVX-512", "NEON"])
def shapes(request, monkeypatch):
    """Runs another target's loops here: LLVM fits vectors of any width to this machine."""
    if request.param in TARGETS:
        other, of = TARGETS[request.param], Registers.of
        monkeypatch.setattr(Registers, "of", lambda target, dtype: of(other, dtype))
        monkeypatch.setattr(type(other), "adds_beside_multiplying", False)
    forget_plans()
    yield
    forget_plans()


@pytest.fixture
def compilations(monkeypatch):
    """The modules compiled from here on, starting from an empty cache."""
    modules, build = [], jit.Routine.__init__
    monkeypatch.setattr(jit, "_kept", type(jit._kept)())
    monkeypatch.setattr(
        jit.Routine, "__init__", lambda self, m, target: modules.append(m) or build(self, m, target)
    )
    forget_plans()
    yield modules
    forget_plans()
