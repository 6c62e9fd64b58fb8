from gramian._bench.cases import Case
from gramian._bench.report import findings
from gramian._bench.report.analysis import platforms
from gramian._bench.results import Outcome
from tests.bench.samples import add, problem


def answers(run):
    return [" ".join(own) for own in findings.answers(platforms([run])[0]).values()]


def test_the_three_answers(run):
    add(run, problem(), expansion=2, cdist=1, auto=1, sklearn=6, numpy=4)
    wrong = ["expansion", "numpy"]
    add(run, problem(data="offset"), wrong, expansion=1, cdist=2, auto=2, sklearn=1, numpy=0.1)
    add(run, problem(data="sparse"), expansion=2, cdist=1, auto=2, sklearn=6)
    run.outcomes[Case(problem(), "faiss")] = Outcome("skipped", reason="absent")
    formulation, accuracy, standing = answers(run)
    assert formulation.startswith(
        "Keep auto: auto was right, and not over 10% behind the fastest, in 2"
    )
    assert "cdist is faster at d = 3" in formulation
    assert accuracy == (
        "auto kept the accuracy promise in 3 of 3 cases. Wrong results on offset data: expansion "
        "in 1 of 1, numpy in 1 of 1. At worst expansion was off by 2e-3 where 1e-5 is allowed (RBF "
        "matrix on offset data, 40×30, d = 3, float32). 1 case gave no measurement (faiss): 1 "
        "skipped."
    )
    assert standing.startswith("auto was 3.00× as fast as the best baseline, at the median.")
    assert "often scikit-learn. At 0.50× to 4.00×, auto won 2, was level in 0" in standing
    assert "It lost by most to scikit-learn, at 0.50× (0.45–0.55) on the RBF" in standing


def test_a_wrong_auto_is_not_recommended_and_wins_nothing(run):
    add(run, problem(), ["auto"], expansion=2, cdist=3, auto=1, sklearn=6)
    formulation, accuracy, standing = answers(run)
    assert formulation.startswith("Try expansion")
    assert accuracy.startswith("auto was wrong in 1 of 1 case.")
    assert "as fast" not in standing


def test_a_run_with_nothing_wrong_and_no_baseline(run):
    add(run, problem(), cdist=1, auto=1)
    assert answers(run)[1:] == [
        "auto kept the accuracy promise in 1 of 1 case.",
        "No baseline could be compared.",
    ]
