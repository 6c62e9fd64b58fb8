import copy
import dataclasses
import json

import pytest

from gramian._bench import store
from gramian._bench.cases import Case
from gramian._bench.cli import main
from gramian._bench.results import Outcome
from tests.bench.samples import VERSION_1, add, problem


@pytest.fixture
def new(run):
    return copy.deepcopy(run)


@pytest.fixture
def compare(run, new, tmp_path, capsys, monkeypatch):
    """The exit status, and what was printed with single spaces."""
    monkeypatch.setenv("COLUMNS", "300")

    def call(*flags):
        store.save([run], tmp_path / "old")
        store.save([new], tmp_path / "new")
        status = main(["compare", str(tmp_path / "old"), str(tmp_path / "new"), *flags])
        return status, " ".join("".join(capsys.readouterr()).split())

    return call


def change(run, **fields):
    run.outcomes = {c: dataclasses.replace(o, **fields) for c, o in run.outcomes.items()}


def test_the_worst_case_comes_first(run, new, compare):
    for d, time in ((1, 0.5), (2, 1.3), (3, 1.02), (4, 2)):
        add(run, problem(d=d), auto=1)
        add(new, problem(d=d), auto=time)
    status, text = compare()
    rows = ["2.00× ±10% 1 s 2 s slower", "1.30×", "1.02× ±10% 1 s 1.02 s within noise", "faster"]
    assert sorted(rows, key=text.index) == rows
    assert status == 0
    assert "differ" not in text
    assert [compare("--fail-slower", limit)[0] for limit in ("15%", "99%", "101%")] == [1, 1, 0]


@pytest.mark.parametrize(("fields", "noise"), [({"spread": 0.3}, 30), ({"repeats": 1}, 20)])
def test_a_difference_within_the_noise_is_no_regression(run, new, compare, fields, noise):
    add(run, problem(), auto=1)
    add(new, problem(), auto=1.19)
    assert compare("--fail-slower", "0%")[0] == 1
    change(new, **fields)
    if "repeats" in fields:
        change(run, **fields)
    status, text = compare("--fail-slower", "0%")
    assert status == 0
    assert f"±{noise}% 1 s 1.19 s within noise" in text


@pytest.mark.parametrize(("turns", "status"), [((1.2,) * 5, 1), ((0.7, 1, 1.2, 1.6, 2), 0)])
def test_a_slowdown_counts_only_where_its_interval_says_so(run, new, compare, turns, status):
    add(run, problem(), auto=1)
    add(new, problem(), auto=1.2)
    change(run, turns=(1, 1.01, 0.99, 1, 3))
    change(new, turns=turns)
    assert compare("--fail-slower", "15%")[0] == status


@pytest.mark.parametrize(("scatter", "status"), [(1.01, 1), (1.2, 0)])
def test_baselines_that_scatter_show_how_noisy_the_machine_is(run, new, compare, scatter, status):
    for d in range(1, 9):
        add(run, problem(d=d), auto=1, numpy=1)
        add(new, problem(d=d), auto=1.3, numpy=scatter ** (-1) ** d)
    found, text = compare("--fail-slower", "15%")
    assert found == status
    assert ("15%: 8 slower, and 0 within" if status else "15%: 0 slower, and 12 within") in text


@pytest.mark.parametrize(
    ("ours", "baselines", "threads", "status"),
    [(1.5, 1.5, 2, 0), (2, 1.5, 2, 1), (1.3, 0.5, 2, 1), (1.5, 1.5, 1, 1)],
)
def test_a_machine_that_slowed_down_as_a_whole_is_no_regression(
    run, new, compare, ours, baselines, threads, status
):
    new.machine = dataclasses.replace(new.machine, threads=threads)
    for d in range(1, 9):
        add(run, problem(d=d), auto=1, numpy=1)
        add(new, problem(d=d), auto=ours, numpy=baselines)
    assert compare("--fail-slower", "15%")[0] == status


@pytest.mark.parametrize(
    ("outcome", "status", "verdict"),
    [
        (Outcome("wrong", time=0.1, error=1, limit=1e-5), 1, "now wrong"),
        (Outcome("crashed", reason="signal 11"), 1, "now fails"),
        (Outcome("skipped", reason="too large"), 0, "not timed"),
    ],
)
def test_a_result_that_is_lost(run, new, compare, outcome, status, verdict):
    add(run, problem(), ["expansion"], expansion=1, auto=1)
    add(new, problem(), ["expansion"], expansion=3)
    new.outcomes[Case(problem(), "auto", "numpy")] = outcome
    found, text = compare()
    assert found == status
    assert (text.index(verdict) < text.index("slower")) == bool(status)


def test_what_differs_between_the_runs_is_said(run, new, compare):
    for each, digest in ((run, "1"), (new, "2")):
        add(each, problem(data="X.npy"), auto=1, **{"my:f": 1})
        each.datasets = {"X.npy": digest, "my:f": digest}
    add(new, problem(data="X.npy", d=9), auto=1)
    new.machine = dataclasses.replace(new.machine, threads=8, versions={"numpy": "3"})
    text = compare()[1]
    assert "The machines differ, so a ratio is not the software's alone: threads was 2" in text
    assert "numpy was 2.1 and is 3" in text
    assert "The data differ: X.npy" in text
    assert "The module of my:f was changed" in text
    assert "1 case that only the new run has" in text


def test_default_engines_match_each_other_but_not_beside_a_second_one(run, new, compare):
    add(run, problem(), auto=4)
    add(new, problem(), engines=["compiled"], auto=1)
    text = compare()[1]
    assert "0.25×" in text
    assert "old run's numpy engine is set against the new run's compiled engine" in text
    add(new, problem(), auto=2)
    text = compare()[1]
    assert "Of 1 case: 1 faster. The median took 0.50×" in text


def test_runs_with_nothing_in_common_do_not_pass(run, new, compare):
    add(run, problem(), auto=1)
    add(new, problem(data="offset"), auto=1)
    status, text = compare("--fail-slower", "15%")
    assert status == 2
    assert "the old run has normal, and the new one offset" in text


def test_version_1_compares_whole(capsys):
    assert main(["compare", str(VERSION_1), str(VERSION_1), "--fail-slower", "0%"]) == 0
    text = capsys.readouterr().out
    stored = json.loads((VERSION_1 / "results.json").read_text("utf-8"))
    assert f"Of {sum(len(run['rows']) for run in stored['runs'])} cases" in text
    assert "Left out" not in text


def test_a_limit_must_be_a_percentage(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["compare", "a", "b", "--fail-slower", "0.15"])
    assert "such as 15%" in capsys.readouterr().err
