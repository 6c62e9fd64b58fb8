import csv
import dataclasses
import json
from pathlib import Path

import pytest

from gramian._bench import store
from gramian._bench.cases import Case
from gramian._bench.errors import BenchError
from gramian._bench.results import STATUSES, Ceiling, Outcome
from tests.bench.samples import VERSION_1, add, problem


def test_version_1_still_opens():
    cpu, gpu = store.load(VERSION_1)
    assert (cpu.machine.cpu, cpu.absent, gpu.machine.gpu) == (
        "Example CPU",
        ["keops"],
        "Example GPU",
    )
    assert cpu.ceiling("cpu", "float32").flops == 1e11
    assert cpu.ceiling("cpu", "float32").written_to_cache is None
    clustered = problem(data="clustered", n=1000, m=1000, d=2, lengthscale=1)
    outcome = cpu.outcomes[Case(clustered, "expansion", "numpy")]
    assert (outcome.status, outcome.time, outcome.error) == ("wrong", 0.001, 0.002)
    assert {outcome.status for outcome in cpu.outcomes.values()} == set(STATUSES)
    assert {outcome.device_bytes for outcome in gpu.outcomes.values()} == {4_000_000}


def test_saving_and_loading_loses_nothing(tmp_path):
    runs = store.load(VERSION_1)
    add(runs[0], problem(), engines=["compiled"], auto=1)
    runs[0].ceilings.append(Ceiling("cpu", "float64", 1.0, 2.0, 3.0, 4.0))
    store.save(runs, tmp_path)
    assert store.load(tmp_path) == runs


def test_an_interrupted_write_leaves_the_old_results(tmp_path, run, monkeypatch):
    store.save([run], tmp_path)
    write_text = Path.write_text

    def interrupted(path, text, **options):
        write_text(path, text[:50], **options)
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "write_text", interrupted)
    with pytest.raises(KeyboardInterrupt):
        store.save(store.load(VERSION_1), tmp_path)
    assert store.load(tmp_path) == [run]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"format": "gramian-bench", "ver', "not JSON"),
        (b"\x80\x04K\x01.", "not JSON"),
        (b"[]", "not written by"),
        (b'{"format": "gramian-bench", "version": 2}', "version 2.*Upgrade"),
        (b'{"format": "gramian-bench", "version": 1}', "missing required field `runs`"),
        (b'{"format": "gramian-bench", "version": 1, "runs": [3]}', "damaged"),
    ],
)
def test_unreadable_results_are_named(tmp_path, content, cause):
    (tmp_path / "results.json").write_bytes(content)
    with pytest.raises(BenchError, match=cause):
        store.load(tmp_path)


@pytest.mark.parametrize(
    ("column", "value"),
    [("time", "fast"), ("time", -1), ("time", 0), ("n", 0), ("method", "magic"), ("engine", "")],
)
def test_impossible_values_are_named(tmp_path, column, value):
    stored = json.loads((VERSION_1 / "results.json").read_text())
    first = stored["runs"][0]
    first["rows"][0][first["columns"].index(column)] = value
    (tmp_path / "results.json").write_text(json.dumps(stored))
    with pytest.raises(BenchError, match=f"damaged: .*{column}"):
        store.load(tmp_path)


def test_columns_may_come_in_any_order_but_none_of_the_first_may_be_missing(tmp_path):
    stored = json.loads((VERSION_1 / "results.json").read_text())
    lists = [own for run in stored["runs"] for own in (run["columns"], *run["rows"])]
    for own in lists:
        own.reverse()
    (tmp_path / "results.json").write_text(json.dumps(stored))
    store.save(store.load(tmp_path), tmp_path)
    assert store.load(tmp_path) == store.load(VERSION_1)
    for own in lists:
        own.pop()
    (tmp_path / "results.json").write_text(json.dumps(stored))
    with pytest.raises(BenchError, match="the column study is missing"):
        store.load(tmp_path)


def test_csv(tmp_path, run):
    chosen = problem(data="=1+1.npy", n=1000, m=1000)
    add(run, chosen, auto=0.004)
    run.outcomes[Case(chosen, "numpy")] = Outcome("skipped", reason="too large")
    store.save_csv([run], tmp_path)
    auto, skipped = csv.DictReader((tmp_path / "results.csv").read_text().splitlines())
    # A million exponentials take 1 ms at the ceiling, longer than the product or the write.
    assert (auto["pairs_per_second"], auto["share_of_limit"]) == ("250000000", "0.25")
    assert auto["data"] == "'=1+1.npy"
    assert (skipped["status"], skipped["time"], skipped["reason"]) == ("skipped", "", "too large")


def test_merging_keeps_each_run_once_and_loses_no_results(tmp_path, run):
    a, b, both = tmp_path / "a", tmp_path / "b", tmp_path / "both"
    other = dataclasses.replace(run, started="later", outcomes={})
    add(run, problem(), auto=1)
    add(other, problem(), auto=2)
    store.save([run], a)
    store.save([other], b)
    store.save(store.merge([a, b, a], both), both)
    assert store.load(both) == [run, other]
    add(run, problem(), cdist=3)
    store.save([run], a)
    assert store.merge([both, a], both) == [run, other]
    with pytest.raises(BenchError, match="would replace"):
        store.merge([a], b)


def test_merging_keeps_apart_runs_of_one_moment_on_different_data(tmp_path, run):
    add(run, problem(data="X.npy"), auto=1)
    for digest in "ab":
        store.save([dataclasses.replace(run, datasets={"X.npy": digest})], tmp_path / digest)
    merged = store.merge([tmp_path / "a", tmp_path / "b"], tmp_path / "both")
    store.save_csv(merged, tmp_path)
    rows = csv.DictReader((tmp_path / "results.csv").read_text().splitlines())
    assert [row["digest"] for row in rows] == ["a", "b"]
