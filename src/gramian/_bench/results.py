"""What a run found."""

from dataclasses import dataclass, field

from gramian._bench.cases import Case
from gramian._bench.machine import Machine

MEASURED = ("ok", "wrong")
STATUSES = (*MEASURED, "skipped", "failed", "crashed", "timeout")


@dataclass(frozen=True)
class Outcome:
    """Times are in seconds and memory in bytes. Unless `measured`, `reason` says why not.

    `load` is the share of the machine's cores that other processes took during the timing.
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

    @property
    def measured(self) -> bool:
        return self.status in MEASURED

    @property
    def right(self) -> bool:
        return self.status == "ok"

    @property
    def transfer_time(self) -> float:
        return (self.upload_time or 0.0) + (self.download_time or 0.0)


@dataclass(frozen=True)
class Ceiling:
    """The most a device does in a second: matrix product flops, exponentials, bytes written."""

    device: str
    dtype: str
    flops: float
    exps: float
    written: float


@dataclass
class Run:
    """Everything measured on one machine with one set of versions."""

    machine: Machine
    started: str
    absent: list[str] = field(default_factory=list)
    datasets: dict[str, str] = field(default_factory=dict)
    ceilings: list[Ceiling] = field(default_factory=list)
    outcomes: dict[Case, Outcome] = field(default_factory=dict)

    def ceiling(self, device: str, dtype: str) -> Ceiling | None:
        return next((c for c in self.ceilings if (c.device, c.dtype) == (device, dtype)), None)

    def share_of_limit(self, case: Case) -> float | None:
        """The time of the slowest step that no method avoids, as a share of the case's time."""
        problem, outcome = case.problem, self.outcomes[case]
        ceiling = self.ceiling(problem.device, problem.dtype)
        if ceiling is None or problem.study != "sweep" or not outcome.measured:
            return None
        per_pair = [2 * problem.d / ceiling.flops, 1 / ceiling.exps]
        if problem.operation == "dense":
            per_pair.append({"float32": 4, "float64": 8}[problem.dtype] / ceiling.written)
        return problem.pairs * max(per_pair) / outcome.time
