import dataclasses

import pytest

from gramian._bench.report.analysis import platforms
from gramian._bench.report.findings import comparisons, crossovers, findings
from tests.bench.samples import add, problem


def said(run):
    return " ".join(findings(platforms([run])[0]))


def shaped(d, **fields):
    return problem(d=d, lengthscale=(d / 2) ** 0.5, **fields)


@pytest.mark.parametrize(
    ("times", "stretches", "crossover"),
    [
        (
            (1, 1.5, 2.1, 3),
            "cdist is faster from d = 2 to 4, and the two are level at d = 8, and expansion is "
            "faster at d = 16",
            "between d = 4 and 16",
        ),
        ((3, 1, 3, 3), "and cdist is faster at d = 4, and", "between d = 4 and 8"),
        ((1, 1, 1, 2), "the two are level at d = 16", "above d = 8"),
        ((2, 3, 3, 3), "expansion is faster from d = 4 to 16", "below d = 4"),
        ((1.9, 2.1, 1.9, 2.1), "the two are level from d = 2 to 16", None),
    ],
)
def test_the_crossover_is_a_range_for_each_size(run, times, stretches, crossover):
    for d, cdist in zip((2, 4, 8, 16), times, strict=True):
        add(run, shaped(d), expansion=2, cdist=9)
        add(run, shaped(d, n=99), expansion=2, cdist=cdist)
    large, small = crossovers(platforms([run])[0])
    assert "99×30" in large
    assert stretches in large
    assert large.partition("The crossover is ")[2] == (f"{crossover}." if crossover else "")
    assert small.endswith(
        "40×30, expansion is faster from d = 2 to 16. The crossover is below d = 2."
    )


@pytest.mark.parametrize(
    ("turns", "verdicts"),
    [
        ((1.3, 2.6, 1.3, 3.9, 1.3), ["cdist is faster", "won 0, was level in 0 and lost 1"]),
        ((1.3, 1.7, 0.8, 6.0, 1.9), ["the two are level", "won 0, was level in 1 and lost 0"]),
    ],
)
def test_the_turns_decide_and_not_the_medians(run, turns, verdicts):
    add(run, problem(), expansion=1.3, cdist=1, auto=1.3, numpy=1)
    for case, outcome in run.outcomes.items():
        own = turns if outcome.time > 1 else (1, 2, 1, 3, 1)
        run.outcomes[case] = dataclasses.replace(outcome, turns=own)
    assert all(verdict in said(run) for verdict in verdicts)


def test_a_wrong_result_wins_nothing(run):
    add(run, problem(), ["expansion", "numpy"], expansion=1, cdist=4, auto=4, numpy=1, scipy=12)
    text = said(run)
    assert "only cdist is right" in text
    assert "At worst expansion was off by 2e-3 where 1e-5 is allowed" in text
    assert "At worst it took 1.00× (0.91–1.10) the time of cdist" in text
    assert "At 3.00× (2.73–3.30), auto won 1" in text
    assert "Wrong results on normal data: expansion in 1 of 1, numpy in 1 of 1." in text


def test_the_worst_gap_and_the_losses_of_auto_are_stated(run):
    add(run, shaped(2), expansion=1, cdist=2, auto=1.05, sklearn=2.1)
    add(run, shaped(4), ["auto"], expansion=3, cdist=2, auto=3, sklearn=1.5)
    text = said(run)
    assert (
        "the fastest, in 1 of 2 cases. At worst it took 1.50× (1.36–1.65) the time of cdist" in text
    )
    assert "At 0.50× to 2.00×, auto won 1, was level in 0 and lost 1 of 2 cases." in text
    assert "It lost by most to scikit-learn" in text
    assert "auto was wrong in 1 of 2 cases" in text


def test_the_two_cpu_engines_are_kept_apart(run):
    add(run, problem(), ["numpy"], expansion=4, cdist=6, auto=4, sklearn=2, numpy=1)
    assert "engine" not in said(run)
    add(run, problem(), engines=["compiled"], expansion=2, cdist=1, auto=1)
    main, _, other = said(run).partition("The numpy engine: ")
    assert "40×30, cdist is faster" in main
    assert "40×30 on the numpy engine, expansion is faster" in main
    assert "At 2.00× (1.82–2.20), auto won 1" in main
    assert "numpy in 1 of 1" in main
    assert "At 0.50× (0.45–0.55), auto won 0" in other
    assert "of 2 cases" not in said(run).replace("accuracy promise in 2 of 2 cases", "")
    assert "numpy in 1 of 1" not in other


def test_studies(run):
    add(run, problem(study="points"), auto=6, points=2)
    add(run, shaped(2, study="features", kernel="poly2"), auto=2, features=1)
    add(run, shaped(16, study="features", kernel="poly2"), auto=2, features=8)
    text = said(run)
    assert "Points(Y) was 3.00× (2.73–3.30) as fast as plain Y" in text
    assert "map was 0.25× to 2.00× as fast as the kernel trick in 2 cases, at best on the" in text
    assert text.endswith("d = 2, float32.")


def test_the_tolerance_study_counts_only_right_results(run):
    study = {"study": "tolerance", "operation": "product", "tolerance": 1e-6}
    add(run, problem(**study), auto=8, tolerance=2, finufft=1)
    add(run, problem(n=50, **study), ["finufft"], auto=40, tolerance=4, finufft=40)
    add(run, problem(n=60, **study), ["tolerance"], auto=99, tolerance=1)
    text = said(run)
    assert "4.00× to 10× as fast as the exact product in 2 cases" in text
    assert "0.50× (0.45–0.55) as fast as FINUFFT in 1 case" in text
    assert "Wrong results in the tolerance study: finufft in 1 of 2, tolerance in 1 of 3." in text


def test_a_users_function_is_not_raced_without_saying_that_it_was_wrong(run):
    add(run, problem(), ["my:bad"], **{"auto": 2, "my:bad": 1, "my:good": 4})
    assert "Against my:bad, which was wrong in 1 of 1 case, auto was 0.50×" in said(run)
    assert "Against my:good, auto was 2.00×" in said(run)


def test_a_busy_machine_and_absent_baselines_are_mentioned(run):
    add(run, problem(), auto=1)
    assert "busy" not in said(run)
    run.absent = ["torch"]
    run.outcomes = {c: dataclasses.replace(o, load=0.5) for c, o in run.outcomes.items()}
    assert "other processes took 50%" in said(run)
    assert "absent (not installed): torch." in said(run)


def test_devices_are_compared_with_their_transfers(run):
    run.machine = dataclasses.replace(run.machine, gpu="Test GPU")
    for n, cpu in ((10, 1), (100, 4), (1000, 20)):
        add(run, problem(n=n), auto=cpu)
        add(run, problem(n=n, device="gpu"), auto=0.5)
    for case, outcome in run.outcomes.items():
        if case.problem.device == "gpu":
            run.outcomes[case] = dataclasses.replace(outcome, upload_time=0.5, download_time=1)
    (sentence,) = comparisons(platforms([run]))
    assert "Test GPU was 0.50× to 10× as fast as Test CPU" in sentence
    assert "every one from 100×30 up" in sentence
