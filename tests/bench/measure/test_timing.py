"""The verdicts, on a simulated clock and on recorded turns. Nothing here is timed."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import mstats

from gramian._bench.intervals import LUCK, Ratio
from gramian._bench.measure import timing
from gramian._bench.measure.timing import Question

RECORDED = Path(__file__).parents[1] / "data" / "turns.json"


class Machine:
    """Its speed wanders by a factor of two, each call jitters, and some meet a burst of work."""

    def __init__(self, seed, jitter=0.04, bursts=0.05):
        self.random, self.now, self.calls = np.random.default_rng(seed), 0.0, []
        self.jitter, self.bursts, self.phase = jitter, bursts, self.random.uniform(0, 7)

    def perf_counter(self):
        return self.now

    def call(self, index, seconds):
        drift = 2 ** (math.sin(self.phase + self.now) / 2)
        burst = self.random.uniform(1.5, 4) if self.random.random() < self.bursts else 1
        self.now += seconds * drift * burst * self.random.lognormal(0, self.jitter)
        self.calls.append(index)


@pytest.fixture
def race(monkeypatch):
    """Of every other call against the first."""

    def run(machine, *seconds, budget=math.inf):
        monkeypatch.setattr(timing, "time", machine)
        runs = [lambda item=item: machine.call(*item) for item in enumerate(seconds)]
        questions = [Question(index, 0) for index in range(1, len(runs))]
        return [own.turns for own in timing.in_turns(runs, questions, 0, budget)]

    monkeypatch.setattr(timing, "settle", lambda: None)
    monkeypatch.setattr(timing, "_load_meter", lambda: float)
    return run


@pytest.mark.parametrize(("slowdown", "side"), [(1, 0), (1.2, 1), (1 / 1.2, -1)])
def test_verdicts_hold_under_drift_and_bursts(race, slowdown, side):
    turns = [race(Machine(seed), 0.02, 0.02 * slowdown) for seed in range(100)]
    ratios = [Ratio.paired(over, under) for under, over in turns]
    assert [ratio.side() for ratio in ratios] == [side] * 100
    assert sum(ratio.low < slowdown < ratio.high for ratio in ratios) >= 98


def test_runs_never_contradict_each_other_where_the_medians_do(race):
    turns = [race(Machine(seed, jitter=0.15), 0.02, 0.0204) for seed in range(50)]
    assert {np.median(over) > np.median(under) for under, over in turns} == {True, False}
    assert -1 not in {Ratio.paired(over, under).side() for under, over in turns}


def test_only_open_cases_get_further_rounds(race):
    first, far, close = race(Machine(0, jitter=0.1, bursts=0), 0.02, 0.2, 0.02)
    assert len(far) == timing.USUAL_ROUNDS < len(close) == len(first) <= timing.MOST_ROUNDS


def test_the_order_alternates_and_a_spent_budget_leaves_three_rounds(race):
    race(machine := Machine(0), 1, 1, 1, budget=0)
    assert machine.calls == [0, 1, 2, 2, 1, 0, 0, 1, 2]


def test_recorded_turns_give_one_verdict_in_every_run():
    """Ten runs on two shared cores: one call twice, and that call drawn out by a fifth."""
    for first, same, slower in json.loads(RECORDED.read_text()):
        assert (Ratio.paired(same, first).side(), Ratio.paired(slower, first).side()) == (0, 1)


def test_the_interval_is_scipys_for_a_trimmed_mean():
    logs = np.random.default_rng(0).normal(0.3, 0.2, 200)
    low, high = mstats.trimmed_mean_ci(logs, alpha=0.01)
    ratio = Ratio.paired(np.exp(logs), np.ones(300))
    assert math.log(ratio.value) == pytest.approx((low + high) / 2)
    assert math.sqrt(ratio.width**2 - LUCK**2) == pytest.approx((high - low) / 2, rel=0.01)


def test_one_round_decides_nothing():
    assert (Ratio.paired([100], [1]).side(), str(Ratio.paired([100], [1]))) == (0, "100× (one run)")


def test_a_time_is_the_median_of_its_turns_and_the_spread_that_of_all_calls():
    assert timing.Timing.of([[1, 3], [4], [5, 100]], 0) == timing.Timing(4, 0.5, 5, 0, (2, 4, 52.5))


def test_a_slow_call_takes_no_rounds_from_an_open_question(race):
    first, slow, close = race(Machine(0, jitter=0.1, bursts=0), 0.02, 5, 0.02, budget=1)
    assert (len(slow), len(close)) == (timing.FEWEST_ROUNDS, len(first))
    assert len(close) > timing.USUAL_ROUNDS
