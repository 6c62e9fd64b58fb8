"""Measures cases in this process: each by itself, then those of a problem in turns."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gramian._bench.baselines import baseline
from gramian._bench.cases import AUTO_MARGIN, FORMULATIONS, Case, Problem
from gramian._bench.data import DataFile, inputs_for
from gramian._bench.measure import memory, oracle, timing
from gramian._bench.measure.calls import prepared
from gramian._bench.results import Outcome
from gramian._bench.runtimes import parts_of

# Seconds for which a turn repeats its call.
TURN = 0.01


def measure(case: Case, file: DataFile | None) -> Outcome:
    """The first call is checked, the second has its memory watched, and the third is timed."""
    if reason := memory.obstacle(case):
        return Outcome("skipped", reason=reason)
    problem = case.problem
    sample = _sample(problem, file)
    with prepared(case, inputs_for(problem, file)) as call:
        timing.settle()
        first_time, result = timing.timed(call.run)
        error = sample.check(result, call.runtime)
        upload_time = download_time = None
        if problem.device != "cpu":
            upload_time = rounded(call.upload_time)
            download = map(call.runtime.fetch, parts_of(result))
            download_time = rounded(timing.timed(functools.partial(list, download))[0])
            del download
        del result
        host_bytes, device_bytes = memory.peak_bytes(call.run, call.runtime)
        warm_time, result = timing.timed(call.run)
        # A repeated call may take a shorter way than the first, and that is the one timed.
        error = max(error, sample.check(result, call.runtime))
        plan = call.describe_plan()
    return Outcome(
        "ok" if error <= sample.limit else "wrong",
        time=rounded(warm_time),
        repeats=1,
        first_time=rounded(first_time),
        upload_time=upload_time,
        download_time=download_time,
        host_bytes=host_bytes,
        device_bytes=device_bytes,
        error=rounded(error) if math.isfinite(error) else None,
        limit=rounded(sample.limit),
        plan=plan,
    )


def load_baselines(cases: Sequence[Case]) -> None:
    """Imports what these cases will need."""
    for case in {case.method: case for case in cases if case.is_baseline}.values():
        baseline(case.method).build(case.problem)


def time_in_turns(
    outcomes: dict[Case, Outcome], file: DataFile | None, budget: float
) -> dict[Case, Outcome]:
    """The outcomes of one problem, with times that can be set against each other."""
    with contextlib.ExitStack() as stack:
        inputs = inputs_for(next(iter(outcomes)).problem, file)
        runs = [stack.enter_context(prepared(case, inputs)).run for case in outcomes]
        for run in runs:
            run()
        timings = timing.in_turns(runs, list(questions(outcomes)), TURN, budget)
    return {
        case: replace(
            outcomes[case],
            time=rounded(own.median),
            spread=round(own.spread, 3),
            repeats=own.repeats,
            load=round(own.load, 2),
            turns=tuple(map(rounded, own.turns)),
        )
        for case, own in zip(outcomes, timings, strict=True)
    }


def questions(outcomes: dict[Case, Outcome]) -> Iterator[timing.Question]:
    """What a report says of right results: which formulation wins, and how "auto" stands."""
    right = [(index, case) for index, case in enumerate(outcomes) if outcomes[case].right]
    for (over, own), (under, other) in itertools.permutations(right, 2):
        if other.engine in (own.engine, ""):
            if own.method == "auto":
                margin = AUTO_MARGIN if other.method in FORMULATIONS else 1
                yield timing.Question(over, under, margin)
            elif (own.method, other.method) == ("cdist", "expansion"):
                yield timing.Question(over, under)


@functools.lru_cache(maxsize=1)
def _sample(problem: Problem, file: DataFile | None) -> oracle.Sample:
    return oracle.sample(problem, inputs_for(problem, file))


def rounded(value: float) -> float:
    return float(f"{value:.4g}")
