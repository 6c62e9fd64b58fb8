import dataclasses

import numpy as np
import pytest

from gramian._bench.cases import DTYPES, Case
from gramian._bench.measure import ceilings, vector_loops
from gramian._bench.results import Ceiling
from gramian._engines.host.compiled import jit
from tests.bench.samples import add, needs_compiler, problem


@pytest.fixture
def made_up_rates(monkeypatch):
    monkeypatch.setattr(ceilings, "_numpy_rates", lambda *_: (9, 2, 3))
    monkeypatch.setattr(ceilings, "_compiled_rates", lambda *_: (8, 5, 7))


@needs_compiler
def test_each_ceiling_is_the_better_codes(made_up_rates):
    assert ceilings.measure_ceiling("cpu", "float32") == Ceiling("cpu", "float32", 9, 5, 3, 7)


def test_without_a_compiler_the_ceilings_are_numpys(made_up_rates, no_compiler):
    assert ceilings.measure_ceiling("cpu", "float32") == Ceiling("cpu", "float32", 9, 2, 3)


def test_the_ceilings_of_a_jax_device_are_rates():
    assert all(1e3 < rate < 1e15 for rate in ceilings.device_rates("cpu", "float64", side=64))


@needs_compiler
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_loops_do_the_work_they_are_credited_with(dtype):
    arguments, target = np.linspace(0, 8, 256, dtype=dtype), jit.host()
    values = vector_loops.loop(arguments, 3, target, exponentiates=True)()
    np.testing.assert_allclose(values, np.exp(-arguments), rtol=100 * np.finfo(dtype).eps)
    assert (vector_loops.loop(arguments, 3, target, exponentiates=False)() == 1).all()
    with pytest.raises(ValueError, match="whole steps"):
        vector_loops.loop(arguments[1:], 3, target, exponentiates=False)


@pytest.mark.parametrize(("n", "share"), [(1000, 0.25), (10_000, 1)])
def test_only_a_small_matrix_is_held_to_the_caches_rate(run, n, share):
    run.ceilings = [dataclasses.replace(run.ceilings[0], written=1e9, written_to_cache=4e9)]
    add(run, problem(n=n, m=n), auto=4 * n * n / 1e9)
    assert run.share_of_limit(Case(problem(n=n, m=n), "auto", "numpy")) == pytest.approx(share)
