"""gramian against its peers, in turns, with its result checked."""

import contextlib
import math
import os
import statistics
import time
from typing import NamedTuple

from benchmarks.points import size
from benchmarks.rows import WRONG, Row
from gramian._bench import data, machine
from gramian._bench.baselines import baseline
from gramian._bench.cases import EUCLIDEAN, Case, Problem
from gramian._bench.intervals import LUCK, Ratio
from gramian._bench.measure import oracle, timing
from gramian._bench.measure.calls import prepared
from gramian._bench.units import format_error, format_ratio, format_time

os.environ.setdefault("PYKEOPS_VERBOSE", "0")
os.environ.setdefault("KEOPS_VERBOSE", "0")
# Seconds for a turn, and for a race's usual rounds and again for its further ones.
TURN, BUDGET = 0.015, 0.5
# A wide interval gets a rematch of up to so many seconds, and one past the widest is not shown.
WIDE, WIDEST, REMATCH = math.log(1.25), math.log(2), 2.5
PEERS = {"numpy": "NumPy", "jax-highest": "JAX", "torch": "PyTorch"}


class Duel(NamedTuple):
    """The times of gramian and of one peer, in the rounds that both played."""

    ours: tuple[float, ...]
    theirs: tuple[float, ...]

    @property
    def speedup(self):
        return Ratio.paired(self.theirs, self.ours)


def race(title, ours, peers, target, check, *, once=False, rival=True, headline=False, note=""):
    """The row of a call of gramian's against the fastest of `peers`, a dict of calls by name.

    `check(result)` gives the error of our result and the most that is allowed. `target` may be
    None. With `once`, for calls of seconds, each is timed once and nothing is warmed up. `rival`
    is False if the peers are other calls of gramian's, so that trailing them is no loss.
    """
    runs = [ours, *peers.values()]
    if once:
        turns, result = _once(runs)
    else:
        ours()  # a repeated call may take a shorter way, and that is the one to check
        result = ours()
        for peer in runs[1:]:
            peer()
    error, limit = map(float, check(result))
    del result
    if not once:
        lines = {1, target.speedup if target else 1}
        questions = [timing.Question(at, 0, line) for at in range(1, len(runs)) for line in lines]
        turns = [own.turns for own in timing.in_turns(runs, questions, TURN, BUDGET)]
    duels = {n: Duel(turns[0][: len(own)], own) for n, own in zip(peers, turns[1:], strict=True)}
    if not once:
        _rematch(duels, ours, peers)
    best = min(duels, key=lambda name: duels[name].speedup.value)
    speedup = duels[best].speedup
    times = {"gramian": duels[best].ours, **{name: duel.theirs for name, duel in duels.items()}}
    listed = [f"{name} {format_time(statistics.median(own))}" for name, own in times.items()]
    slower = speedup.value < 1
    return Row(
        title,
        f"{_shown(speedup.inverse if slower else speedup)} "
        f"{'the time of' if slower else 'as fast as'} {best}",
        "; ".join(filter(None, [", ".join(listed), f"error {format_error(error)}", note])),
        target.text if target else "",
        WRONG if not error <= limit else target.verdict(speedup) if target else "",
        rival and speedup.value < 1 - LUCK,  # whatever the interval, so that noise hides no loss
        headline,
    )


def _rematch(duels, ours, peers):
    """Adds rounds against the peer that may be the fastest, while its interval is wide.

    Slow calls spend a race's budget in three or four rounds. Those are too few for an outlier to be
    trimmed, and Student's t then multiplies their scatter by six to ten.
    """
    end = time.perf_counter() + REMATCH
    while time.perf_counter() < end:
        name = min(duels, key=lambda name: duels[name].speedup.low)
        if duels[name].speedup.width <= WIDE:
            return
        own, other = timing.in_turns([ours, peers[name]], [], TURN, 0)
        duels[name] = Duel(duels[name].ours + own.turns, duels[name].theirs + other.turns)


def _shown(ratio):
    is_vague = WIDEST < ratio.width < math.inf
    return f"{format_ratio(ratio.value)} (unsteady)" if is_vague else str(ratio)


def _once(runs):
    timing.settle()
    seconds, result = timing.timed(runs[0])
    turns = [(seconds,)]
    for peer in runs[1:]:
        timing.settle()
        turns.append((timing.timed(peer)[0],))
    return turns, result


def problem(n, d, dtype="float32", operation="dense", **fields):
    """The harness' problem: by default the RBF matrix of n normal points a side, γ = 1/d."""
    fields.setdefault("lengthscale", data.lengthscale_for(d))
    fields.setdefault("kernel", EUCLIDEAN if operation == "knn" else "rbf")
    return Problem(n=size(n), m=size(n), d=d, dtype=dtype, operation=operation, **fields)


@contextlib.contextmanager
def solved(problem, file=None, engine=None):
    """gramian's call with default options, and the oracle's check of its result."""
    inputs = data.inputs_for(problem, file)
    sample = oracle.sample(problem, inputs)
    case = Case(problem, "auto", engine or machine.default_engine(problem.device))
    with prepared(case, inputs, force_engine=False) as call:
        yield call.run, lambda result: (sample.check(result, call.runtime), sample.limit)


def against(problem, baselines, target, file=None, engine=None, **options):
    """The race of a harness' problem against the harness' baselines of these names.

    A baseline that is wrong is timed all the same, and the row says so.
    """
    inputs = data.inputs_for(problem, file)
    sample, peers, wrong = oracle.sample(problem, inputs), {}, []
    with contextlib.ExitStack() as stack:
        for name in baselines:
            call = stack.enter_context(prepared(Case(problem, name), inputs))
            title = PEERS.get(name) or baseline(name).title
            peers[title] = call.run
            if not (error := sample.check(call.run(), call.runtime)) <= sample.limit:
                wrong.append(f"{title} by {format_error(error if error < math.inf else None)}")
        ours, check = stack.enter_context(solved(problem, file, engine))
        note = f"wrong: {', '.join(wrong)}" if wrong else ""
        title = options.pop("title", str(problem))
        return race(title, ours, peers, target, check, note=note, **options)
