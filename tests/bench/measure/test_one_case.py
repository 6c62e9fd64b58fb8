import itertools
import mmap
import time

import numpy as np
import pytest

from gramian._bench.baselines import APPROXIMATIONS, BASELINES, strips
from gramian._bench.cases import EUCLIDEAN, KERNELS, OPERATIONS, Case
from gramian._bench.errors import reason_for
from gramian._bench.measure import calls, memory
from gramian._bench.measure.one_case import measure, questions, time_in_turns
from gramian._bench.runtimes import Runtime
from gramian._core.options import overridden
from gramian._engines.host import compiled
from gramian._engines.host import numpy as numpy_engine
from tests.bench.samples import add, needs_compiler, problem
from tests.engine_fixtures import require_torch

on_host_engines = pytest.mark.parametrize(
    "name", [pytest.param("compiled", marks=needs_compiler), "numpy"]
)


def measured(method, engine="", **fields):
    return measure(Case(problem(**fields), method, engine), None)


@pytest.mark.parametrize(
    ("name", "operation"),
    [(n, o) for n, b in BASELINES.items() if n != "jax-default" for o in b.operations],
)
def test_baselines_are_right_in_ragged_strips(name, operation, monkeypatch):
    baseline = BASELINES[name]
    if not baseline.installed:
        pytest.skip(f"needs {baseline.module}")
    monkeypatch.setitem(strips.STRIP_ENTRIES, "cpu", 17 * 30)
    assert measured(name, operation=operation, dtype=baseline.dtypes[-1], r=2).status == "ok"


@pytest.mark.parametrize(
    "method", [pytest.param("tolerance", marks=needs_compiler), *APPROXIMATIONS]
)
def test_an_approximation_is_held_to_its_tolerance(method):
    peer = APPROXIMATIONS.get(method)
    if peer and not peer.installed:
        pytest.skip(f"needs {peer.module}")
    fields = {"n": 3000, "m": 2000, "d": 2, "dtype": "float64", "operation": "product"}
    fields |= {"kernel": peer.kernel if peer else "rbf", "tolerance": 1e-4}
    with overridden(approximation="grid"):
        outcome = measured(method, "" if peer else "compiled", **fields)
    assert 1e-14 < outcome.error <= outcome.limit == pytest.approx(1e-4)


@pytest.mark.parametrize(
    ("engine", "operation"),
    [
        *itertools.product(["numpy", "xla"], ["logsumexp", "knn"]),
        ("xla", "gradient"),
        *(("torch", operation) for operation in OPERATIONS),
    ],
)
def test_operations_on_each_library(engine, operation):
    if engine == "torch":
        require_torch()
    kernel = EUCLIDEAN if operation == "knn" else "matern32"
    assert measured("auto", engine, operation=operation, kernel=kernel).status == "ok"


@pytest.mark.parametrize(("method", "engine"), [("auto", "numpy"), ("scipy", "")])
def test_knn_of_fewer_rows_than_neighbours(method, engine):
    assert measured(method, engine, operation="knn", kernel=EUCLIDEAN, m=1).status == "ok"


@on_host_engines
@pytest.mark.parametrize("kernel", KERNELS)
def test_gramian_is_given_the_oracles_kernel(kernel, name):
    outcome = measured("cdist", name, kernel=kernel, operation="product")
    assert (outcome.status, outcome.plan) == ("ok", f"{name} cdist")
    assert outcome.upload_time is None


@pytest.mark.parametrize(
    ("method", "fields"),
    [("points", {}), ("sparse", {"data": "sparse", "d": 200}), ("features", {"kernel": "poly3"})],
)
@on_host_engines
def test_studies(method, fields, name):
    assert measured(method, name, study=method, **fields).status == "ok"


@on_host_engines
@pytest.mark.parametrize("n", [3, 300])
def test_the_recorded_engine_is_the_one_that_runs(name, n, monkeypatch):
    other = numpy_engine if name == "compiled" else compiled.Loops
    monkeypatch.delattr(other, "prepare" if name == "compiled" else "run")
    assert measured("auto", name, n=n).status == "ok"


def test_a_result_that_goes_wrong_when_repeated_is_marked(monkeypatch):
    solver, scales = calls._solver, iter([1])

    def fading(*arguments):
        return lambda *arrays: solver(*arguments)(*arrays) * next(scales, 0)

    monkeypatch.setattr(calls, "_solver", fading)
    assert measured("auto", "numpy").status == "wrong"


def test_a_fast_wrong_result_is_marked():
    wrong, right = measured("numpy", data="offset"), measured("auto", "numpy", data="offset")
    assert (wrong.status, right.status) == ("wrong", "ok")
    assert wrong.error > wrong.limit == 1e-5 > right.error


def test_a_case_too_large_is_skipped_before_any_array_is_made():
    outcome = measured("auto", "numpy", n=10**7, m=10**7)
    assert outcome.status == "skipped"
    assert "400.0 TB of host memory" in outcome.reason


def test_peak_memory_counts_temporaries():
    host, device = memory.peak_bytes(lambda: np.ones(10**6).sum(), Runtime())
    assert 8e6 <= host < 16e6
    assert device is None


def test_peak_memory_counts_what_numpy_did_not_allocate():
    def run():
        with mmap.mmap(-1, 20_000_000) as block:
            np.frombuffer(block, np.uint8).fill(1)
            time.sleep(0.2)
        return np.zeros(1)

    assert memory.peak_bytes(run, Runtime())[0] > 15e6


@pytest.mark.parametrize(("peak_before", "expected"), [(100, 800), (5000, 200)])
def test_an_older_peak_of_the_device_is_not_this_calls(peak_before, expected):
    class Device(Runtime):
        state = (100, peak_before)

        def device_bytes(self):
            return self.state

    def run():
        Device.state = (300, max(900, peak_before))
        return np.zeros(1)

    assert memory.peak_bytes(run, Device())[1] == expected


def test_rounds_go_to_what_a_report_says_of_right_results(run):
    add(run, problem(), ["numpy"], expansion=1, cdist=1, auto=1, numpy=1, scipy=1)
    add(run, problem(), engines=["compiled"], auto=1)
    expected = {(1, 0, 1), (2, 0, 1.1), (2, 1, 1.1), (2, 4, 1), (5, 4, 1)}
    assert set(questions(run.outcomes)) == expected


def test_turns_change_only_the_times():
    cases = [Case(problem(), "auto", "numpy"), Case(problem(), "scipy")]
    before = {case: measure(case, None) for case in cases}
    for case, outcome in time_in_turns(before, None, budget=0).items():
        assert outcome.time == sorted(outcome.turns)[1]
        assert (outcome.error, outcome.first_time) == (before[case].error, before[case].first_time)


def test_reasons_hold_no_path():
    error = OSError("no '/home/ann/lib.so' or C:\\Users\\ann\\lib.dll,\nso 1/2 failed")
    assert reason_for(error) == "OSError: no '<path>' or <path> so 1/2 failed"
