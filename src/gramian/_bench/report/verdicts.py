"""The three answers that open the report, each a headline and the figures behind it."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from gramian._bench.baselines import baseline
from gramian._bench.cases import AUTO_MARGIN, FORMULATIONS
from gramian._bench.report import findings
from gramian._bench.report.analysis import Platform, grouped
from gramian._bench.units import format_number

MOST_DATASETS = 3


class Verdict(NamedTuple):
    question: str
    answer: str
    details: list[str]


def verdicts(platform: Platform) -> list[Verdict]:
    return [
        Verdict("Which formulation to use where", *_formulation(platform.main)),
        Verdict("What is wrong on this data", *_accuracy(platform)),
        Verdict("gramian against the best peer", *_standing(platform.main)),
    ]


def _formulation(platform: Platform) -> tuple[str, list[str]]:
    contests = [contest for contest in platform.contests() if contest.auto and contest.winner]
    if not contests:
        return "No problem has both auto and a right formulation to set it against.", []
    others = Counter(
        contest.winner[0]
        for contest in contests
        if contest.auto and contest.winner and (contest.auto_trails or not contest.auto.right)
    )
    close = len(contests) - others.total()
    share = f"right, and not over {AUTO_MARGIN - 1:.0%} behind the fastest, in {close} of "
    share += format_number(len(contests), "case")
    if 2 * close >= len(contests):
        answer = f"Keep auto: it was {share}."
    else:
        answer = f"Try {others.most_common(1)[0][0]}: auto was {share}."
    return answer, list(findings.crossovers(platform))[:1]


def _accuracy(platform: Platform) -> tuple[str, list[str]]:
    measured = platform.measured()
    own = [outcome.right for case, outcome in measured if case.method == "auto"]
    wrong = grouped([c for c, outcome in measured if not outcome.right], lambda c: c.problem.data)
    if not measured:
        answer = "Nothing was measured."
    elif not all(own):
        answer = f"auto was wrong in {own.count(False)} of {format_number(len(own), 'case')}."
    elif wrong:
        answer = "auto was always right; others were not." if own else "Some results were wrong."
    else:
        answer = f"None of the {len(measured)} results was wrong."
    worst_first = sorted(wrong, key=lambda data: -len(wrong[data]))
    details = [
        f"Wrong on {data} data: {_listed([case.method for case in wrong[data]])}."
        for data in worst_first[:MOST_DATASETS]
    ]
    if rest := worst_first[MOST_DATASETS:]:
        details.append(f"Some were also wrong on {_listed(rest)} data.")
    lost = [c.method for c, o in platform.outcomes.items() if not o.measured]
    if lost:
        details.append(f"No measurement in {format_number(len(lost), 'case')}: {_listed(lost)}.")
    return answer, details


def _standing(platform: Platform) -> tuple[str, list[str]]:
    contests = platform.contests()
    races = findings.races(contests)
    users = list(findings.against_users(contests))
    if not races:
        ran = any(case.method not in FORMULATIONS for case, _ in platform.measured())
        reason = "was right where auto was" if ran else "was measured"
        return f"No baseline {reason}.", users
    ratios = [race.speedup for race in races]
    rival = baseline(Counter(race.peer for race in races).most_common(1)[0][0]).title
    answer = f"auto was {findings.median_of(ratios)} as fast, at the median."
    details = [
        f"That is against the fastest right baseline of each case, most often {rival}.",
        findings.standing(races),
    ]
    return answer, details + users


def _listed(names: Sequence[str]) -> str:
    return ", ".join(dict.fromkeys(names))
