"""Measures one case in this process."""

import functools
import math
import re

from gramian._bench import memory, oracle, timing
from gramian._bench.calls import prepared
from gramian._bench.cases import Case, Problem
from gramian._bench.data import DataFile, inputs_for
from gramian._bench.results import Outcome

REASON_LENGTH = 300


def measure(case: Case, file: DataFile | None, budget: float) -> Outcome:
    """The first call is checked, the second has its memory watched, and later ones are timed."""
    if reason := memory.obstacle(case):
        return Outcome("skipped", reason=reason)
    problem = case.problem
    sample = _sample(problem, file)
    with prepared(case, inputs_for(problem, file)) as call:
        timing.settle()
        first_time, result = timing.timed(call.run)
        error = sample.error(call.runtime.take(result, sample.index))
        upload_time = download_time = None
        if problem.device != "cpu":
            upload_time = rounded(call.upload_time)
            download_time = rounded(timing.timed(functools.partial(call.runtime.fetch, result))[0])
        del result
        host_bytes, device_bytes = memory.peak_bytes(call.run, call.runtime)
        warm = timing.repeat(call.run, budget)
        plan = call.describe_plan()
    return Outcome(
        "ok" if error <= sample.limit else "wrong",
        time=rounded(warm.median),
        spread=round(warm.spread, 3),
        repeats=warm.repeats,
        first_time=rounded(first_time),
        upload_time=upload_time,
        download_time=download_time,
        host_bytes=host_bytes,
        device_bytes=device_bytes,
        error=rounded(error) if math.isfinite(error) else None,
        limit=rounded(sample.limit),
        plan=plan,
    )


@functools.lru_cache(maxsize=1)
def _sample(problem: Problem, file: DataFile | None) -> oracle.Sample:
    return oracle.sample(problem, inputs_for(problem, file))


def rounded(value: float) -> float:
    return float(f"{value:.4g}")


def reason_for(error: Exception) -> str:
    """The error in one line. Results get published, so paths, which name users, are taken out."""
    text = " ".join(f"{type(error).__name__}: {error}".split())
    return re.sub(r"(?<![\w/])(?:[A-Za-z]:\\|~?/+)[^\s'\"]+", "<path>", text)[:REASON_LENGTH]
