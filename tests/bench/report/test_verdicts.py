from gramian._bench.cases import Case
from gramian._bench.report.analysis import platforms
from gramian._bench.report.verdicts import verdicts
from gramian._bench.results import Outcome
from tests.bench.samples import add, problem


def answers(run):
    return [" ".join([v.answer, *v.details]) for v in verdicts(platforms([run])[0])]


def test_the_three_answers(run):
    add(run, problem(), expansion=2, cdist=1, auto=1, sklearn=6, numpy=4)
    wrong = ["expansion", "numpy"]
    add(run, problem(data="offset"), wrong, expansion=1, cdist=2, auto=2, sklearn=1, numpy=0.1)
    add(run, problem(data="sparse"), expansion=2, cdist=1, auto=2, sklearn=6)
    run.outcomes[Case(problem(), "faiss")] = Outcome("skipped", reason="absent")
    formulation, accuracy, standing = answers(run)
    assert formulation.startswith(
        "Keep auto: it was right, and not over 10% behind the fastest, in 2"
    )
    assert "cdist is faster at d = 3" in formulation
    assert accuracy == (
        "auto was always right; others were not. Wrong on offset data: expansion, numpy. "
        "No measurement in 1 case: faiss."
    )
    assert standing.startswith("auto was 3.00× as fast, at the median.")
    assert "often scikit-learn. It won 2, was level in 0 and lost 1 of 3 cases, by most" in standing


def test_a_wrong_auto_is_not_recommended_and_wins_nothing(run):
    add(run, problem(), ["auto"], expansion=2, cdist=3, auto=1, sklearn=6)
    formulation, accuracy, standing = answers(run)
    assert formulation.startswith("Try expansion")
    assert accuracy.startswith("auto was wrong in 1 of 1 case.")
    assert "as fast" not in standing


def test_a_run_with_nothing_wrong_and_no_baseline(run):
    add(run, problem(), cdist=1, auto=1)
    assert answers(run)[1:] == ["None of the 2 results was wrong.", "No baseline was measured."]
