"""What the results say, in sentences."""

import dataclasses
import itertools
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gramian._bench.baselines import baseline
from gramian._bench.cases import AUTO_MARGIN, STUDIES, Problem, is_users
from gramian._bench.intervals import Ratio
from gramian._bench.measure.memory import feature_count
from gramian._bench.report.analysis import LEVEL, Contest, Platform, crossover, grouped, lines_of
from gramian._bench.results import Outcome
from gramian._bench.units import format_error, format_number, format_ratio

BUSY_LOAD = 0.15


class Race(NamedTuple):
    speedup: Ratio
    peer: str
    problem: Problem


def findings(platform: Platform) -> list[str]:
    # Beside the compiled engine, the NumPy engine would blur every count and median.
    apart = "numpy" if platform.usual_engine == "compiled" else None
    main = platform.where(lambda case: case.engine != apart)
    other = platform.where(lambda case: case.engine in (apart, ""))
    return [
        *disturbance(platform),
        *crossovers(platform),
        *_accuracy(main),
        *_wrong_baselines(platform),
        *_speed(main),
        *(f"The {apart} engine: {text}" for text in [*_accuracy(other), *_speed(other)]),
        *studies(platform),
        *_missing(platform),
    ]


def _speed(platform: Platform) -> list[str]:
    contests = platform.contests()
    return [*_auto_gap(contests), *_against_baselines(contests), *_share_of_limit(platform)]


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
    if contest.choice is None:
        return "neither formulation is right"
    if contest.lead is None:
        return f"only {contest.choice} is right"
    return "the two are level" if contest.choice == LEVEL else f"{contest.choice} is faster"


def _accuracy(platform: Platform) -> Iterator[str]:
    by_method = grouped(platform.measured(), lambda item: item[0].method)
    wrong = {name: [(c, o) for c, o in items if not o.right] for name, items in by_method.items()}
    for name, items in by_method.items():
        cases = format_number(len(items), "case")
        if name == "auto" and not wrong[name]:
            yield f"auto kept the accuracy promise in {len(items)} of {cases}."
        elif wrong[name] and not items[0][0].is_baseline:
            case, worst = max(wrong[name], key=lambda i: (i[1].error or float("inf")) / i[1].limit)
            yield (
                f"{name} was wrong in {len(wrong[name])} of {cases}, at worst "
                f"by {format_error(worst.error)} where {format_error(worst.limit)} is allowed "
                f"({case.problem})."
            )


def _wrong_baselines(platform: Platform) -> Iterator[str]:
    total = Counter(case.method for case, _ in platform.measured())
    wrong = Counter(c.method for c, o in platform.measured() if c.is_baseline and not o.right)
    counts = [f"{name} in {wrong[name]} of {total[name]}" for name in wrong]
    if counts:
        yield f"Baselines that were wrong by the same measure: {', '.join(counts)} cases."


def _auto_gap(contests: list[Contest]) -> Iterator[str]:
    gaps = [(gap, contest) for contest in contests if (gap := contest.auto_gap)]
    if gaps:
        gap, worst = max(gaps, key=lambda item: item[0])
        behind = sum(contest.auto_trails for _, contest in gaps)
        assert worst.winner
        yield (
            f"auto was clearly over {AUTO_MARGIN - 1:.0%} behind the fastest formulation that kept "
            f"the promise in {behind} of {format_number(len(gaps), 'case')}. At worst it took "
            f"{gap} the time of {worst.winner[0]}, on the {worst.problem}."
        )


def races(contests: list[Contest]) -> list[Race]:
    """auto against the fastest right baseline. Where it is wrong, it can lose but not win."""
    return [
        Race(best[1].over(contest.auto), best[0], contest.problem)
        for contest in contests
        if contest.auto and (best := contest.best_baseline)
        if contest.auto.right or best[1].time < contest.auto.time
    ]


def median_of(ratios: Sequence[Ratio]) -> str:
    return format_ratio(statistics.median(ratio.value for ratio in ratios))


def standing(run: list[Race]) -> str:
    sides = Counter(race.speedup.side() for race in run)
    counts = f"It won {sides[1]}, was level in {sides[0]} and lost {sides[-1]} of "
    counts += format_number(len(run), "case")
    if not sides[-1]:
        return f"{counts}."
    worst = min((race for race in run if race.speedup.side() < 0), key=lambda race: race.speedup)
    peer = baseline(worst.peer).title
    return f"{counts}, by most to {peer}, at {worst.speedup} on the {worst.problem}."


def _against_baselines(contests: list[Contest]) -> Iterator[str]:
    if run := races(contests):
        ratios = [race.speedup for race in run]
        median = f", {median_of(ratios)} at the median" * (len(run) > 1)
        yield (
            f"Against the fastest baseline that was right in each case, auto was {_range(ratios)} "
            f"as fast{median}. {standing(run)}"
        )
    yield from against_users(contests)


def against_users(contests: list[Contest]) -> Iterator[str]:
    right = [contest for contest in contests if contest.auto and contest.auto.right]
    for name in dict.fromkeys(name for c in right for name in c.baselines if is_users(name)):
        if ratios := [ratio for contest in right if (ratio := contest.speedup(name))]:
            wrong = sum(not outcome.right for c in right if (outcome := c.measured(name)))
            flaw = f", which was wrong in {wrong} of {format_number(len(ratios), 'case')}"
            yield f"Against {name}{flaw * bool(wrong)}, auto was {_range(ratios)} as fast."


def _share_of_limit(platform: Platform) -> Iterator[str]:
    cases = [case for case, _ in platform.measured() if case.method == "auto"]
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
    yield from _gains(platform)
    yield from _tolerance(platform.contests("tolerance"))
    for study in STUDIES:
        for name, items in grouped(platform.measured(study), lambda i: i[0].method).items():
            if wrong := sum(not outcome.right for _, outcome in items):
                cases = format_number(len(items), "case")
                yield f"In the {study} study, {name} was wrong in {wrong} of {cases}."


def _tolerance(contests: list[Contest]) -> Iterator[str]:
    """The approximation against each other method, where both were right."""
    gains = [
        (name, other.over(own))
        for contest in contests
        if (own := contest.measured("tolerance")) and own.right
        for name, other in (contest.outcomes | contest.baselines).items()
        if name != "tolerance" and other.right
    ]
    for name, items in grouped(gains, lambda item: item[0]).items():
        other = "the exact product" if name == "auto" else baseline(name).title
        yield (
            f"With a tolerance, products were {_range([gain for _, gain in items])} as fast as "
            f"{other} in {format_number(len(items), 'case')}."
        )


def _gains(platform: Platform) -> Iterator[str]:
    gains = {
        study: [(s.inverse, c.problem) for c in platform.contests(study) if (s := c.speedup(study))]
        for study in ("points", "sparse", "features")
    }
    for study, subject in (("points", "Keeping Y as Points"), ("sparse", "Sparse input")):
        if gains[study]:
            best = max(gains[study], key=lambda item: item[0])[1]
            yield (
                f"{subject} made calls {_range([gain for gain, _ in gains[study]])} as fast as "
                f"plain arrays, with the most at {best.n}×{best.m}, d = {best.d}."
            )
    if gains["features"]:
        wins = [feature_count(p.kernel, p.d) for gain, p in gains["features"] if gain.side() > 0]
        widest = f", the widest of them with {max(wins)} features" if wins else ""
        yield (
            f"The explicit polynomial map beat the kernel trick in {len(wins)} of "
            f"{format_number(len(gains['features']), 'case')}{widest}; at worst it took "
            f"{min(gain for gain, _ in gains['features']).inverse} the time."
        )


def _missing(platform: Platform) -> Iterator[str]:
    counts = Counter(o.status for o in platform.outcomes.values() if not o.measured)
    if counts:
        kinds = ", ".join(f"{count} {status}" for status, count in counts.items())
        yield f"{format_number(counts.total(), 'case')} gave no measurement: {kinds}."
    if platform.run.absent:
        yield f"Baselines that are absent (not installed): {', '.join(platform.run.absent)}."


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
    right = [(c, o) for c, o in platform.measured() if c.method == "auto" and o.right]
    by_problem = grouped(right, lambda item: dataclasses.replace(item[0].problem, device=""))
    totals = {p: [o.with_transfers() for _, o in items] for p, items in by_problem.items()}
    return {p: min(outcomes, key=lambda o: o.time) for p, outcomes in totals.items()}
