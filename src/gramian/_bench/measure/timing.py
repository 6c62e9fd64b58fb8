"""Wall-clock timing of calls that are already warm."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import psutil

MOST_REPEATS = 1000
# A call this slow is its own average.
SLOW_CALL = 1.0
SETTLE_STEP, LONGEST_SETTLE = 0.01, 0.5


@dataclass(frozen=True)
class Timing:
    """The median in seconds, and the interquartile range as a share of it.

    `load` is the share of the machine's cores that other processes took meanwhile.
    """

    median: float
    spread: float
    repeats: int
    load: float

    @classmethod
    def of(cls, times: Sequence[float], load: float) -> "Timing":
        low, median, high = np.percentile(times, [25, 50, 75])
        return cls(float(median), float((high - low) / median), len(times), load)


def timed(run: Callable[[], Any]) -> tuple[float, Any]:
    """The seconds a call takes, and its result, which is therefore freed off the clock."""
    start = time.perf_counter()
    result = run()
    return time.perf_counter() - start, result


def settle() -> None:
    """Waits until the process is idle.

    BLAS and OpenMP threads spin for a while after a call, and would slow whatever is timed next.
    """
    for _ in range(round(LONGEST_SETTLE / SETTLE_STEP)):
        start = time.process_time()
        time.sleep(SETTLE_STEP)
        if time.process_time() - start < SETTLE_STEP / 10:
            return


def _load_meter() -> Callable[[], float]:
    """A function that gives the share of all cores that other processes have taken since now."""

    def read() -> tuple[float, float]:
        cpu = psutil.cpu_times()
        return cpu.user + cpu.system - time.process_time(), time.perf_counter()

    others_before, start = read()

    def load() -> float:
        others, now = read()
        return min(max((others - others_before) / (now - start) / (psutil.cpu_count() or 1), 0), 1)

    return load


def _times(run: Callable[[], Any], budget: float, at_least: int) -> list[float]:
    times = [timed(run)[0]]
    if times[0] < SLOW_CALL:
        while len(times) < at_least or (sum(times) < budget and len(times) < MOST_REPEATS):
            times.append(timed(run)[0])
    return times


def repeat(run: Callable[[], Any], budget: float) -> Timing:
    """Repeats a call for `budget` seconds, and at least three times unless it is slow."""
    load = _load_meter()
    return Timing.of(_times(run, budget, at_least=3), load())


def interleave(runs: Sequence[Callable[[], Any]], rounds: int, turn: float = 0.1) -> list[Timing]:
    """Times calls in turns of `turn` seconds, so a change in the machine's load hits them alike."""
    times: list[list[float]] = [[] for _ in runs]
    load = _load_meter()
    for _ in range(rounds):
        for run, own in zip(runs, times, strict=True):
            settle()
            own += _times(run, turn, at_least=1)
    return [Timing.of(own, load()) for own in times]
