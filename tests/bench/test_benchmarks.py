"""The runner in benchmarks/."""

import dataclasses
import math
import os
import shutil
import textwrap

import numpy as np
import pytest

import gramian as gm
from benchmarks import __main__ as runner
from benchmarks import cases, catalogue, exact, page, points, races
from benchmarks.processes import in_fresh_process
from benchmarks.record import Record
from benchmarks.rows import faster, figure, within
from gramian._bench import machine, store
from gramian._bench.measure import timing
from tests.bench.samples import MACHINE, add, problem

TRIAL = '''
    """A trial

    Its text.
    """
    from benchmarks.rows import Row, figure

    def fine():
        yield figure("memory", 2, most=3, headline=True)
        yield Row("a race", "2× the time of SciPy", lost=True)

    def broken():
        yield figure("too much", 4, most=3)
        raise ValueError("a typo")

    def unrun():
        yield figure("never", 1)

    def _helper():
        yield
'''


class InThisProcess(runner.Worker):
    def run(self, timeout, job, *arguments):
        return job(*arguments)


@pytest.fixture
def trial(tmp_path, monkeypatch):
    """A project in `tmp_path`, whose only topic is the trial."""
    (tmp_path / "trial.py").write_text(textwrap.dedent(TRIAL), encoding="utf-8")
    shutil.copy(page.ROOT / "README.md", tmp_path)
    monkeypatch.setattr(cases, "__path__", [str(tmp_path)])
    monkeypatch.setattr(page, "ROOT", tmp_path)
    monkeypatch.setattr(page, "RESULTS", tmp_path / "results")
    monkeypatch.setattr(machine, "describe", lambda look_for_gpu=True: MACHINE)
    monkeypatch.setattr(runner, "Worker", InThisProcess)
    monkeypatch.setattr(os, "environ", dict(os.environ))


@pytest.fixture
def race(monkeypatch):
    """The row of a race in which the calls take these times, ours first."""

    def run(target, *seconds, error=0, **options):
        timings = [timing.Timing.of([[own]] * 5, 0) for own in seconds]
        monkeypatch.setattr(timing, "in_turns", lambda *_: timings)
        peers = dict.fromkeys("AB"[: len(seconds) - 1], list)
        return races.race("title", list, peers, target, lambda _: (error, 1e-5), **options)

    return run


@pytest.mark.parametrize(
    ("target", "seconds", "measured", "verdict", "lost"),
    [
        (faster(2), (1, 9, 3), "3.00× (2.85–3.15) as fast as B", "met", False),
        (faster(2), (1, 1.98), "1.98× (1.88–2.08) as fast as A", "level", False),
        (faster(2), (1, 1.5), "1.50× (1.43–1.58) as fast as A", "missed", False),
        (within(3), (2, 1), "2.00× (1.90–2.10) the time of A", "met", True),
        (None, (1.02, 1), "1.02× (0.97–1.07) the time of A", "", False),
    ],
)
def test_a_race_is_judged_against_its_fastest_peer(race, target, seconds, measured, verdict, lost):
    row = race(target, *seconds)
    assert (row.measured, row.verdict, row.lost) == (measured, verdict, lost)
    assert not race(target, *seconds, rival=False).lost


def test_a_wide_interval_hides_no_loss(monkeypatch):
    turns = [timing.Timing.of([[t] for t in own], 0) for own in ((1, 2, 4), (1, 1, 1))]
    monkeypatch.setattr(timing, "in_turns", lambda *_: turns)
    monkeypatch.setattr(races, "REMATCH", 0)
    row = races.race("title", list, {"A": list}, faster(1), lambda _: (0, 1))
    assert (row.verdict, row.lost) == ("level", True)
    assert row.measured == "2.00× (unsteady) the time of A"


def test_an_outlier_in_few_rounds_gets_more_rounds_and_hides_no_peer(monkeypatch):
    steady = {list: (1, 1, 1), dict: (3, 3, 3), set: (2, 2, 2)}
    first, raced = iter([steady | {set: (2, 60, 2)}]), []

    def in_turns(runs, *_):
        raced.append(runs)
        seconds = next(first, steady)
        return [timing.Timing.of([[t] for t in seconds[run]], 0) for run in runs]

    monkeypatch.setattr(timing, "in_turns", in_turns)
    monkeypatch.setattr(races, "REMATCH", math.inf)
    row = races.race("title", list, {"A": dict, "B": set}, faster(1), lambda _: (0, 1))
    assert (row.measured, row.verdict) == ("2.00× (1.90–2.10) as fast as B", "met")
    assert raced[1:] == [[list, set]]


@pytest.mark.parametrize("error", [1e-4, np.nan])
def test_a_wrong_result_meets_no_target(race, error):
    assert race(faster(1), 1, 9, error=error).verdict == "wrong"
    assert figure("an error", error, most=1e-5).fails


def test_a_race_of_one_run_goes_by_its_times(race, monkeypatch):
    seconds = iter([3, 1])
    monkeypatch.setattr(timing, "timed", lambda run: (next(seconds), None))
    row = race(within(2), 9, 9, once=True)
    assert (row.measured, row.verdict, row.lost) == (
        "3.00× (one run) the time of A",
        "missed",
        True,
    )


def test_a_baseline_that_is_wrong_is_named(monkeypatch):
    monkeypatch.setattr(races, "BUDGET", 0)
    monkeypatch.setattr(races, "REMATCH", 0)
    row = races.against(races.problem(40, 3, data="offset"), ["numpy", "scipy"], None)
    assert row.detail.partition("wrong: ")[2].split()[::3] == ["NumPy"]
    assert row.verdict == ""


def test_a_case_that_fails_keeps_its_rows_and_stops_no_other(trial, tmp_path):
    names, out = ["trial.broken", "trial.fine"], ["--out", str(tmp_path)]
    assert catalogue.chosen([]) == ["trial.fine", "trial.broken", "trial.unrun"]
    assert (runner.main([*names, *out]), runner.main(["trial.fine"])) == (1, 0)
    missed, failed = Record(tmp_path).rows("trial.broken")
    assert (missed.verdict, failed.verdict) == ("missed", "not measured")
    assert failed.detail == "ValueError: a typo"
    assert Record(tmp_path).rows("trial.fine")[0].verdict == "met"


def test_resuming_runs_only_what_gave_no_measurement(trial, tmp_path, capsys):
    arguments = ["trial.fine", "trial.broken", "--out", str(tmp_path), "--resume"]
    for fine in (True, False):
        runner.main(arguments)
        printed = capsys.readouterr().out
        assert ("trial.fine" in printed, "trial.broken" in printed) == (fine, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("dense", "no topic 'dense': use trial"),
        ("trial.fin", "use trial.fine, trial.broken"),
        ("--publish --shrink 10", "a trial run cannot be published"),
        ("--page", "holds no results"),
        ("trial.fine --out {}", "is from Other, 2 threads"),
    ],
)
def test_what_cannot_run_says_why(trial, tmp_path, arguments, message, capsys):
    Record(tmp_path, dataclasses.replace(MACHINE, cpu="Other")).add("trial.fine", [], 1)
    with pytest.raises(SystemExit, match="2"):
        runner.main([word.format(tmp_path) for word in arguments.split()])
    assert message in capsys.readouterr().err


def test_the_page_shows_every_loss_and_the_readme_the_headlines(trial, tmp_path, run):
    for d, cdist in ((2, 1), (8, 3)):
        add(run, problem(d=d, lengthscale=(d / 2) ** 0.5), expansion=2, cdist=cdist)
    store.save([run], page.RESULTS / "cpu")
    runner.main(["trial.fine", "trial.broken", "--publish"])
    text, readme, picture = (
        (tmp_path / name).read_text(encoding="utf-8")
        for name in ("docs/performance.md", "README.md", "docs/images/crossover.svg")
    )
    assert "## A trial\n\nIts text.\n\n| case |" in text
    assert "Test CPU, 2 threads" in text
    losses = text.partition("## Losses")[2].partition("##")[0].splitlines()
    titles = [line.split(" | ")[1] for line in losses if line.startswith("| [A trial](#a-trial)")]
    assert titles == ["a race", "too much", "trial.broken", "trial.unrun"]
    assert "| memory | 2 |\n\nOf 5 figures, another library is faster in 1, and 3 miss" in readme
    assert "between d = 2 and 8" in picture


def test_a_fresh_process_gives_its_result_or_its_error():
    assert in_fresh_process(os.getpid) != os.getpid()
    with pytest.raises(RuntimeError, match="status 1: ValueError: invalid literal"):
        in_fresh_process(int, "x")


def test_every_topic_imports_and_has_a_heading_and_a_case():
    for topic in catalogue.topics():
        assert catalogue.module_of(topic).__doc__
        assert catalogue.cases_of(topic)


def test_the_checks_tell_right_results_from_wrong_ones():
    x, y, v = points.normal(20, 3, "float64"), points.normal(300, 3, "float64", 1), np.ones(300)
    rbf = gm.RBF(lengthscale=2)
    values, columns = rbf.lazy(x, y).topk(6)
    best = values[:, :5], columns[:, :5]
    for check, right, wrong, *others in [
        (exact.rbf, rbf(x, y), rbf(x, y) + 1e-12, 2),
        (exact.rbf, rbf(x, y), rbf(x, y) * np.nan, 2),
        (exact.linear, x @ y.T, x @ y.T * (1 + 1e-12)),
        (exact.cosine, gm.Cosine()(x, y), x @ y.T),
        (exact.rbf_product, rbf(x, y) @ v, rbf(x, y) @ v * (1 + 1e-10), 2, v),
        (exact.rbf_average, rbf(x, y) @ y[:, 0] / rbf(x, y).sum(1), np.zeros(20), 2, y[:, 0]),
        (exact.rbf_topk, best, (values[:, 1:], columns[:, 1:]), 2),
        (exact.rbf_topk, best, (values[:, :5], columns[:, 1:]), 2),
    ]:
        (error, limit), (worse, _) = (check(result, x, y, *others) for result in (right, wrong))
        assert error <= limit < worse
