"""Wall-clock timing of calls that are already warm."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import psutil

from gramian._bench.intervals import Ratio

MOST_REPEATS = 1000
SETTLE_STEP, LONGEST_SETTLE = 0.01, 0.5
# Rounds that an interval needs, that every call gets if there is time, and that none exceeds.
FEWEST_ROUNDS, USUAL_ROUNDS, MOST_ROUNDS = 3, 5, 40


@dataclass(frozen=True)
class Timing:
    """The median in seconds, and the interquartile range as a share of it.

    `load` is the share of the machine's cores that other processes took meanwhile. `turns` has the
    median of each round.
    """

    median: float
    spread: float
    repeats: int
    load: float
    turns: tuple[float, ...]

    @classmethod
    def of(cls, rounds: Sequence[Sequence[float]], load: float) -> "Timing":
        times, turns = np.concatenate(rounds), _medians(rounds)
        low, high = np.percentile(times, [25, 75])
        median = statistics.median(turns)
        return cls(median, float((high - low) / median), len(times), load, turns)


class Question(NamedTuple):
    """On which side of `line` is the time of one call over that of another? Calls go by index."""

    over: int
    under: int
    line: float = 1.0


def _medians(rounds: Sequence[Sequence[float]]) -> tuple[float, ...]:
    return tuple(map(statistics.median, rounds))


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


def _turn(run: Callable[[], Any], seconds: float) -> list[float]:
    settle()
    times = [timed(run)[0]]
    while sum(times) < seconds and len(times) < MOST_REPEATS:
        times.append(timed(run)[0])
    return times


def in_turns(
    runs: Sequence[Callable[[], Any]], questions: Sequence[Question], turn: float, budget: float
) -> list[Timing]:
    """Times calls in rounds of one turn each, so a change in the machine's speed hits them alike.

    A turn repeats its call for `turn` seconds. All calls play the usual rounds, or the fewest if
    those take `budget` seconds. Then only those of open questions go on, for as long again.
    """
    rounds: list[list[list[float]]] = [[] for _ in runs]
    playing, load = list(range(len(runs))), _load_meter()

    def play() -> None:
        for index in playing:
            rounds[index].append(_turn(runs[index], turn))
        playing.reverse()  # so that a steady drift favours no place in the order

    def is_open(question: Question) -> bool:
        over, under = (_medians(rounds[index]) for index in question[:2])
        return Ratio.paired(over, under).is_open(question.line)

    end = time.perf_counter() + budget
    for done in range(USUAL_ROUNDS):
        if done < FEWEST_ROUNDS or time.perf_counter() < end:
            play()
    end = time.perf_counter() + budget
    for _ in range(MOST_ROUNDS - USUAL_ROUNDS):
        questions = list(filter(is_open, questions))
        playing = [index for index in playing if any(index in q[:2] for q in questions)]
        if not playing or time.perf_counter() >= end:
            break
        play()
    return [Timing.of(own, load()) for own in rounds]
