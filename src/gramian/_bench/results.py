"""What a run found."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from gramian._bench.cases import KERNELS, Case
from gramian._bench.intervals import Ratio
from gramian._bench.machine import Machine

MEASURED = ("ok", "wrong")
STATUSES = (*MEASURED, "skipped", "failed", "crashed", "timeout")
# Up to this many bytes, a result can reuse the last one's memory, which a cache may still hold.
LARGEST_CACHED_RESULT = 32 << 20
# Times that were not taken in turns differ by this share, even where their own repeats agree.
LEAST_NOISE = 0.1


@dataclass(frozen=True)
class Outcome:
    """Times are in seconds and memory in bytes. Unless `measured`, `reason` says why not.

    `load` is the share of the machine's cores that other processes took during the timing.
    `turns` has the time in each of the rounds that the methods of a problem played together.
    """

    status: str
    time: float = 0.0
    spread: float = 0.0
    repeats: int = 0
    load: float = 0.0
    first_time: float = 0.0
    upload_time: float | None = None
    download_time: float | None = None
    host_bytes: int = 0
    device_bytes: int | None = None
    error: float | None = None
    limit: float = 0.0
    plan: str | None = None
    reason: str | None = None
    turns: tuple[float, ...] = ()

    @property
    def measured(self) -> bool:
        return self.status in MEASURED

    @property
    def right(self) -> bool:
        return self.status == "ok"

    def with_transfers(self) -> "Outcome":
        added = (self.upload_time or 0.0) + (self.download_time or 0.0)
        return replace(self, time=self.time + added, turns=tuple(t + added for t in self.turns))

    def over(self, other: "Outcome") -> Ratio:
        """This time over the other's. Without turns, the spreads stand in for their scatter."""
        if min(len(self.turns), len(other.turns)) > 1:
            return Ratio.paired(self.turns, other.turns)
        spreads = sum(o.spread if o.repeats > 1 else LEAST_NOISE for o in (self, other))
        return Ratio(self.time / other.time, math.log1p(max(spreads, LEAST_NOISE)))


@dataclass(frozen=True)
class Ceiling:
    """The most a device does in a second: matrix product flops, exponentials, bytes written.

    `written_to_cache` is known only where there is code fast enough to measure it.
    """

    device: str
    dtype: str
    flops: float
    exps: float
    written: float
    written_to_cache: float | None = None

    def seconds_to_write(self, size: int) -> float:
        cached = self.written_to_cache if size <= LARGEST_CACHED_RESULT else None
        return size / max(self.written, cached or 0)


@dataclass
class Run:
    """Everything measured on one machine with one set of versions.

    `datasets` has a digest for each data file, and for each `module:name` of the user's.
    """

    machine: Machine
    started: str
    absent: list[str] = field(default_factory=list)
    datasets: dict[str, str] = field(default_factory=dict)
    ceilings: list[Ceiling] = field(default_factory=list)
    outcomes: dict[Case, Outcome] = field(default_factory=dict)

    def differing_inputs(self, other: "Run") -> list[str]:
        """The names that stand for other contents in the other run."""
        return [name for name, own in self.datasets.items() if other.datasets.get(name, own) != own]

    def ceiling(self, device: str, dtype: str) -> Ceiling | None:
        return next((c for c in self.ceilings if (c.device, c.dtype) == (device, dtype)), None)

    def share_of_limit(self, case: Case) -> float | None:
        """The time of the slowest step that no method avoids, as a share of the case's time."""
        problem, outcome = case.problem, self.outcomes[case]
        ceiling = self.ceiling(problem.device, problem.dtype)
        if ceiling is None or problem.study != "sweep" or not outcome.measured:
            return None
        times = [problem.pairs * 2 * problem.d / ceiling.flops]
        if problem.kernel in KERNELS:  # others need no exponential
            times.append(problem.pairs / ceiling.exps)
        if problem.operation == "dense":
            itemsize = {"float32": 4, "float64": 8}[problem.dtype]
            times.append(ceiling.seconds_to_write(problem.pairs * itemsize))
        return max(times) / outcome.time


def differences(old: Mapping[str, object], new: Mapping[str, object]) -> str:
    return "; ".join(
        f"{key} was {old.get(key) or 'absent'} and is {new.get(key) or 'absent'}"
        for key in {**old, **new}
        if old.get(key) != new.get(key)
    )
