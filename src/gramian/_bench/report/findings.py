"""What the results say, in sentences."""

import dataclasses
import itertools
import math
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence

from gramian._bench.baselines import baseline
from gramian._bench.cases import AUTO_MARGIN, Problem
from gramian._bench.intervals import Ratio
from gramian._bench.report.analysis import LEVEL, Contest, Platform, crossover, lines_of
from gramian._bench.results import Outcome
from gramian._bench.units import format_error, format_number, format_ratio

BUSY_LOAD = 0.15
# What each study times, and what "auto" is beside it.
STUDIED = {
    "points": ("Points(Y)", "plain Y"),
    "sparse": ("CSR input", "dense input"),
    "features": ("The explicit polynomial map", "the kernel trick"),
    "tolerance": ("A product with a tolerance", "the exact product"),
}


def answers(platform: Platform) -> dict[str, list[str]]:
    """The three questions that open the report. The first sentence of each is its headline."""
    main = platform.main
    formulation = [*_formulation(main), *itertools.islice(crossovers(main), 1)]
    accuracy = [*_accuracy(platform), *_missing(platform)]
    return {
        "Which formulation to use where": formulation or ["No formulations could be compared."],
        "What is wrong on this data": accuracy or ["No result was wrong."],
        "gramian against the best peer": [*_standing(main)] or ["No baseline could be compared."],
    }


def findings(platform: Platform) -> Iterator[str]:
    main = platform.main
    yield from disturbance(platform)
    yield from crossovers(platform)
    yield from _accuracy(platform)
    yield from _speed(main)
    # Beside the main engine, another would blur every count and median.
    for engine in dict.fromkeys(c.engine for c in platform.outcomes if c not in main.outcomes):
        own = {c: o for c, o in platform.outcomes.items() if c.engine in (engine, "")}
        for sentence in _speed(dataclasses.replace(platform, outcomes=own)):
            yield f"The {engine} engine: {sentence}"
    yield from studies(platform)
    yield from _missing(platform)
    if platform.run.absent:
        yield f"Baselines that are absent (not installed): {', '.join(platform.run.absent)}."


def _speed(platform: Platform) -> list[str]:
    parts = _formulation(platform), _standing(platform), _share_of_limit(platform)
    return list(filter(None, map(" ".join, parts)))


def disturbance(platform: Platform) -> Iterator[str]:
    loads = [outcome.load for outcome in platform.outcomes.values() if outcome.measured]
    if loads and (load := statistics.median(loads)) > BUSY_LOAD:
        yield (
            f"The machine was busy: other processes took {load:.0%} of its cores during the median "
            "case, so these times are rough."
        )


def _range(ratios: Sequence[Ratio]) -> str:
    if len(ratios) == 1:
        return str(ratios[0])
    return f"{format_ratio(min(ratios).value)} to {format_ratio(max(ratios).value)}"


def crossovers(platform: Platform) -> Iterator[str]:
    """Which formulation wins as d grows, for each size and dtype."""
    for (task, engine), lines in lines_of(platform.contests()).items():
        on = "" if engine == platform.usual_engine else f" on the {engine} engine"
        for line in lines:
            parts, first = [], line[0].problem
            for name, stretch in itertools.groupby(line, _verdict):
                dims = [contest.problem.d for contest in stretch]
                where = (
                    f"at d = {dims[0]}" if len(dims) == 1 else f"from d = {dims[0]} to {dims[-1]}"
                )
                parts.append(f"{name} {where}")
            crossing = f" The crossover is {where}." if (where := crossover(line) or "") else ""
            shape = f"in {first.dtype} at {first.n}×{first.m}"
            yield f"For the {task} {shape}{on}, {', and '.join(parts)}.{crossing}"


def _verdict(contest: Contest) -> str:
    if not contest.choice:
        return "neither formulation is right"
    if contest.lead is None:
        return f"only {contest.choice} is right"
    return "the two are level" if contest.choice == LEVEL else f"{contest.choice} is faster"


def _formulation(platform: Platform) -> Iterator[str]:
    gaps = [(gap, contest) for contest in platform.contests() if (gap := contest.auto_gap)]
    if gaps:
        better = [c.winner for g, c in gaps if g.side(AUTO_MARGIN) > 0 or not c.is_right("auto")]
        advice = f"Try {statistics.mode(better)}" if 2 * len(better) > len(gaps) else "Keep auto"
        yield (
            f"{advice}: auto was right, and not over {AUTO_MARGIN - 1:.0%} behind the fastest, in "
            f"{len(gaps) - len(better)} of {format_number(len(gaps), 'case')}."
        )
        gap, worst = max(gaps, key=lambda item: item[0])
        yield f"At worst it took {gap} the time of {worst.winner}, on the {worst.problem}."


def _accuracy(platform: Platform) -> Iterator[str]:
    measured = platform.measured()
    if own := [o.right for case, o in measured.outcomes.items() if case.method == "auto"]:
        kept = f"kept the accuracy promise in {len(own)}"
        what = kept if all(own) else f"was wrong in {own.count(False)}"
        yield f"auto {what} of {format_number(len(own), 'case')}."
    for data, part in measured.split(lambda case: case.problem.data).items():
        yield from _wrong(part, f"on {data} data")


def _wrong(measured: Platform, where: str) -> Iterator[str]:
    """How often each method was wrong, and by how much the worst of gramian's own."""
    wrong = {case: outcome for case, outcome in measured.outcomes.items() if not outcome.right}
    counts, totals = (Counter(map(measured.label, cases)) for cases in (wrong, measured.outcomes))
    if wrong:
        listed = ", ".join(f"{name} in {count} of {totals[name]}" for name, count in counts.items())
        yield f"Wrong results {where}: {listed}."
    if own := [case for case in wrong if not case.is_baseline]:
        worst = max(own, key=lambda case: (wrong[case].error or math.inf) / wrong[case].limit)
        yield (
            f"At worst {measured.label(worst)} was off by {format_error(wrong[worst].error)} where "
            f"{format_error(wrong[worst].limit)} is allowed ({worst.problem})."
        )


def _standing(platform: Platform) -> Iterator[str]:
    """auto against the fastest right baseline. Where it is wrong, it can lose but not win."""
    contests = platform.contests()
    races = [
        (speedup, baseline(peer).title, contest.problem)
        for contest in contests
        if (speedup := contest.ratio(peer := contest.fastest(contest.baselines), "auto"))
        if contest.is_right("auto") or speedup.value < 1
    ]
    if races:
        speedups, peers, _ = zip(*races, strict=True)
        sides = Counter(speedup.side() for speedup in speedups)
        median = format_ratio(statistics.median(speedup.value for speedup in speedups))
        yield f"auto was {median} as fast as the best baseline, at the median."
        yield (
            f"That is the fastest right one of each case, most often {statistics.mode(peers)}. At "
            f"{_range(speedups)}, auto won {sides[1]}, was level in {sides[0]} and lost "
            f"{sides[-1]} of {format_number(len(races), 'case')}."
        )
    if lost := [race for race in races if race[0].side() < 0]:
        speedup, peer, problem = min(lost, key=lambda race: race[0])
        yield f"It lost by most to {peer}, at {speedup} on the {problem}."
    for name in platform.users_baselines:
        raced = [(s, c) for c in contests if c.is_right("auto") and (s := c.ratio(name, "auto"))]
        if raced:
            wrong = sum(not contest.is_right(name) for _, contest in raced)
            flaw = f", which was wrong in {wrong} of {format_number(len(raced), 'case')}"
            speed = _range([speedup for speedup, _ in raced])
            yield f"Against {name}{flaw * bool(wrong)}, auto was {speed} as fast."


def _share_of_limit(platform: Platform) -> Iterator[str]:
    cases = [case for case in platform.measured().outcomes if case.method == "auto"]
    most = max((case.problem.pairs for case in cases), default=0)
    largest = [case for case in cases if case.problem.pairs == most]
    if shares := [share for case in largest if (share := platform.run.share_of_limit(case))]:
        best = f" at the median, and {max(shares):.0%} at best" * (len(shares) > 1)
        past = " Past 100%, it skipped work or the limit was measured in a slow moment."
        yield (
            f"At the largest size auto reached {statistics.median(shares):.0%} of this machine's "
            f"limit{best}.{past * (max(shares) > 1)}"
        )


def studies(platform: Platform) -> Iterator[str]:
    """What is studied against each other method, where both were right."""
    for study, (subject, plain) in STUDIED.items():
        contests = [contest for contest in platform.contests(study) if contest.is_right(study)]
        peers = {name: baseline(name).title for contest in contests for name in contest.baselines}
        for name, title in {"auto": plain, **peers}.items():
            gains = [(g, c) for c in contests if c.is_right(name) and (g := c.ratio(name, study))]
            if gains:
                best = max(gains, key=lambda item: item[0])[1].problem
                yield (
                    f"{subject} was {_range([gain for gain, _ in gains])} as fast as {title} in "
                    f"{format_number(len(gains), 'case')}, at best on the {best}."
                )
        yield from _wrong(platform.measured(study), f"in the {study} study")


def _missing(platform: Platform) -> Iterator[str]:
    if missing := {case: o for case, o in platform.outcomes.items() if not o.measured}:
        counts = Counter(outcome.status for outcome in missing.values())
        kinds = ", ".join(f"{count} {status}" for status, count in counts.items())
        methods = ", ".join(dict.fromkeys(case.method for case in missing))
        yield f"{format_number(len(missing), 'case')} gave no measurement ({methods}): {kinds}."


def comparisons(platforms: Sequence[Platform]) -> Iterator[str]:
    """Each platform against the first, on the problems both solved, transfers included."""
    times = [_auto_times(platform) for platform in platforms]
    for other, own in zip(platforms[1:], times[1:], strict=True):
        ratios = {p: times[0][p].over(outcome) for p, outcome in own.items() if p in times[0]}
        if not ratios:
            continue
        most_lost = max((p.pairs for p, ratio in ratios.items() if ratio.side() <= 0), default=0)
        won = min((p for p in ratios if p.pairs > most_lost), key=lambda p: p.pairs, default=None)
        crossover = f" It was the faster in every one from {won.n}×{won.m} up." if won else ""
        yield (
            f"With auto, and counting transfers, {other.name} was "
            f"{_range(list(ratios.values()))} as fast as {platforms[0].name} over the "
            f"{format_number(len(ratios), 'problem')} both solved.{crossover}"
        )


def _auto_times(platform: Platform) -> dict[Problem, Outcome]:
    """The best engine, transfers included, for each problem with its device left out."""
    right = platform.measured().where(lambda c: c.method == "auto" and platform.outcomes[c].right)
    parts = right.split(lambda case: dataclasses.replace(case.problem, device=""))
    totals = {p: map(Outcome.with_transfers, part.outcomes.values()) for p, part in parts.items()}
    return {problem: min(own, key=lambda o: o.time) for problem, own in totals.items()}
