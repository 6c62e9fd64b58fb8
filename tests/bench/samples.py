"""Small problems and made-up outcomes for the harness' tests."""

from pathlib import Path

import pytest

from gramian._bench.baselines import BUILT_IN
from gramian._bench.cases import Case, Problem, is_users, usual_engine
from gramian._bench.machine import Machine
from gramian._bench.results import Outcome
from gramian._engines.host.compiled import jit

# Made-up figures in the first format. Never regenerate it: every later release must open it.
VERSION_1 = Path(__file__).parent / "data" / "version1"
MACHINE = Machine("Test CPU", 2, 8, None, "Linux x86_64", 2, "openblas", {"numpy": "2.1"}, "abc")


needs_compiler = pytest.mark.skipif(isinstance(jit.host(), str), reason="needs llvmlite")


def problem(**fields):
    return Problem(
        **{"n": 40, "m": 30, "d": 3, "dtype": "float32", "lengthscale": 1.5**0.5} | fields
    )


def add(run, problem, wrong=(), engines=(), **times):
    for method, time in times.items():
        engine = (
            "" if method in BUILT_IN or is_users(method) else usual_engine(problem.device, engines)
        )
        status, error = ("wrong", 2e-3) if method in wrong else ("ok", 1e-7)
        outcome = Outcome(status, time=time, repeats=3, first_time=time, error=error, limit=1e-5)
        run.outcomes[Case(problem, method, engine)] = outcome
