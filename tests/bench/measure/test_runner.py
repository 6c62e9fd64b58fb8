import contextlib
import dataclasses
import io
import sys

import pytest
from rich.console import Console

from gramian._bench import store
from gramian._bench.errors import BenchError, JobError
from gramian._bench.measure import runner
from gramian._bench.measure.sweep import Sweep
from gramian._bench.results import Ceiling, Outcome
from tests.bench.samples import MACHINE, add, problem

SWEEP = Sweep(axes={"sizes": [(9, 9)], "dims": [2], "dtypes": ["float32"]}, baselines=["numpy"])


class ScriptedWorker(contextlib.nullcontext):
    """Answers at once, or raises what `troubles` holds for the method."""

    def __init__(self, troubles):
        super().__init__(self)
        self.troubles, self.asked = troubles, []

    def run(self, timeout, job, *arguments):
        return getattr(self, job.__name__)(*arguments)

    def stop(self):
        pass

    def describe(self):
        return MACHINE

    def digest(self, find, name):
        return self.troubles.get("source", "first")

    def measure_ceiling(self, device, dtype):
        return Ceiling(device, dtype, 1.0, 1.0, 1.0)

    def measure(self, case, file):
        self.asked.append(case.method)
        if case.method in self.troubles:
            raise self.troubles[case.method]
        return Outcome("ok", time=0.5, error=0.0, limit=1e-5)

    def time_in_turns(self, outcomes, file, budget):
        if "turns" in self.troubles:
            raise self.troubles["turns"]
        return {
            c: dataclasses.replace(o, time=0.25, turns=(0.25,) * 3) for c, o in outcomes.items()
        }


@pytest.fixture
def sweep(monkeypatch, tmp_path):
    def run(chosen=SWEEP, devices=(), **troubles):
        worker = ScriptedWorker(troubles)
        monkeypatch.setattr(runner, "Worker", lambda: worker)
        _, finished = runner.run_sweep(chosen, devices, tmp_path, 1, Console(file=io.StringIO()))
        saved = {case.method: o for case, o in store.load(tmp_path)[0].outcomes.items()}
        return worker.asked, finished, saved

    return run


def test_a_crash_is_recorded_and_the_sweep_goes_on(sweep):
    _, finished, saved = sweep(cdist=JobError("crashed", "signal 11"))
    assert finished
    assert [outcome.status for outcome in saved.values()] == ["ok", "crashed", "ok", "ok"]
    assert saved["cdist"].reason == "signal 11"


def test_ctrl_c_keeps_what_was_measured_and_a_rerun_does_the_rest(sweep):
    _, finished, saved = sweep(cdist=JobError("timeout", "slow"), auto=KeyboardInterrupt())
    assert (finished, list(saved)) == (False, ["expansion", "cdist"])
    asked, finished, saved = sweep()
    assert (finished, asked) == (True, ["auto", "numpy", "cdist"])
    assert all(outcome.right for outcome in saved.values())
    assert sweep()[0] == []


@pytest.mark.parametrize("trouble", [KeyboardInterrupt(), JobError("crashed", "signal 11")])
def test_turns_that_did_not_end_lose_nothing_and_are_taken_on_resuming(sweep, trouble):
    assert [(o.status, o.time) for o in sweep(turns=trouble)[2].values()] == [("ok", 0.5)] * 4
    asked, _, saved = sweep()
    assert (asked, [outcome.turns for outcome in saved.values()]) == ([], [(0.25,) * 3] * 4)


def test_only_what_is_slow_and_far_behind_takes_no_turns(run):
    add(run, problem(), ["numpy"], expansion=1, cdist=3, auto=9, numpy=0.01, scipy=5)
    for budget, left_out in ((1, {"scipy"}), (200, set())):
        players = runner.contenders(run, problem(), budget)
        assert {case.method for case in run.outcomes if case not in players} == left_out


def test_what_the_machine_lacks_is_refused_before_measuring(sweep, tmp_path, no_compiler):
    with pytest.raises(BenchError, match="compiled engine cannot run here: llvmlite is away"):
        sweep(Sweep(axes={"engines": ["numpy", "compiled"]}))
    with pytest.raises(BenchError, match="Studies that cannot run here: tolerance"):
        sweep(Sweep(studies=["tolerance"], only_studies=True))
    with pytest.raises(BenchError, match="cuda12"):
        sweep(devices=["gpu"])
    with pytest.raises(BenchError, match="'torch' needs PyTorch"):
        sweep(Sweep(axes={"engines": ["torch"]}))
    with pytest.raises(BenchError, match="'gradient' needs JAX"):
        sweep(Sweep(axes={"operations": ["gradient"]}))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("changes", "datasets", "message"),
    [
        ({"cpu": "Other"}, {}, "cpu was Test CPU and is Other"),
        ({"threads": 1}, {}, "threads was 2 and is 1"),
        ({"source": "def"}, {}, "source was abc and is def"),
        ({"versions": {"numpy": "2.2"}}, {}, "numpy was 2.1 and is 2.2"),
        ({"versions": {"numpy": "2.1", "jax": "1"}}, {}, "jax was absent and is 1"),
        ({}, {"X.npy": "new"}, "X.npy was old and is new"),
    ],
)
def test_a_folder_never_mixes_machines_versions_or_data(tmp_path, changes, datasets, message):
    runner.open_run(tmp_path, MACHINE, {"X.npy": "old"})
    with pytest.raises(BenchError, match=message):
        runner.open_run(tmp_path, dataclasses.replace(MACHINE, **changes), datasets)


def test_a_folder_takes_another_data_set(tmp_path):
    runner.open_run(tmp_path, MACHINE, {"X.npy": "1"})
    assert runner.open_run(tmp_path, MACHINE, {"Y.npy": "2"}).datasets == {
        "X.npy": "1",
        "Y.npy": "2",
    }


@pytest.mark.parametrize(
    ("name", "axes", "reason"),
    [
        ("sklearn", {}, "sklearn is not installed"),
        ("numpy", {"kernels": ["matern32"]}, "only the RBF kernel"),
        ("numpy", {"operations": ["knn"]}, "has no knn"),
    ],
)
def test_a_named_baseline_that_cannot_run_is_recorded(sweep, monkeypatch, name, axes, reason):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    asked, _, saved = sweep(Sweep(axes=SWEEP.axes | axes, baselines=[name]))
    assert name not in asked
    assert saved[name].status == "skipped"
    assert reason in saved[name].reason


def test_a_function_that_hangs_is_not_given_larger_problems(sweep):
    sizes = {"sizes": [(9, 9), (20, 20), (5, 5)]}
    chosen = Sweep(axes=SWEEP.axes | sizes, baselines=["my:f"])
    asked, finished, _ = sweep(chosen, **{"my:f": JobError("timeout", "slow")})
    assert (asked.count("my:f"), asked.count("auto"), finished) == (2, 3, True)


def test_changed_code_is_tried_again_only_until_it_has_been_measured(sweep):
    chosen = Sweep(axes=SWEEP.axes, baselines=["my:f"])
    sweep(chosen, **{"my:f": JobError("failed", "a typo")})
    assert sweep(chosen, source="second")[0] == ["my:f"]
    with pytest.raises(BenchError, match="my:f was second and is third"):
        sweep(chosen, source="third")
