"""Format version 1 of results.json, as it is read. A column that is added needs a default."""

import dataclasses
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from gramian._bench import cases
from gramian._bench.baselines import BUILT_IN
from gramian._bench.cases import Case, Problem, is_users
from gramian._bench.machine import Machine
from gramian._bench.results import MEASURED, STATUSES, Ceiling, Outcome, Run

T = TypeVar("T")
Count = Annotated[int, msgspec.Meta(ge=0)]
Size = Annotated[int, msgspec.Meta(gt=0, lt=2**62)]
Amount = Annotated[float, msgspec.Meta(ge=0, le=1.7e308)]
Positive = Annotated[float, msgspec.Meta(ge=1e-153, le=1e153)]  # its square is finite too


class StoredRow(msgspec.Struct):
    study: Literal[("sweep", *cases.STUDIES)]  # type: ignore[valid-type]
    data: str
    lengthscale: Positive
    kernel: str
    operation: Literal[cases.OPERATIONS]  # type: ignore[valid-type]
    n: Size
    m: Size
    d: Size
    r: Size
    dtype: Literal[cases.DTYPES]  # type: ignore[valid-type]
    device: Literal[cases.DEVICES]  # type: ignore[valid-type]
    method: str
    engine: Literal[("", *cases.ENGINES)]  # type: ignore[valid-type]
    status: Literal[STATUSES]  # type: ignore[valid-type]
    time: Amount
    spread: Amount
    repeats: Count
    load: Amount
    first_time: Amount
    upload_time: Amount | None
    download_time: Amount | None
    host_bytes: Count
    device_bytes: Count | None
    error: Amount | None
    limit: Amount
    plan: str | None
    reason: str | None
    tolerance: Amount = 0.0
    turns: tuple[Positive, ...] = ()

    def __post_init__(self) -> None:
        if not (self.kernel in cases.KERNEL_TITLES or is_users(self.kernel)):
            raise ValueError(f"kernel cannot be {self.kernel!r}")
        known = (*cases.FORMULATIONS, *cases.STUDIES) if self.engine else BUILT_IN
        if self.method not in known and (self.engine or not is_users(self.method)):
            raise ValueError(f"method {self.method!r} cannot have engine {self.engine!r}")
        if self.status in MEASURED and not (self.time and self.limit):
            raise ValueError("a measured case has no time or no limit")


class StoredCeiling(msgspec.Struct):
    device: str
    dtype: str
    flops: Positive
    exps: Positive
    written: Positive
    written_to_cache: Amount | None = None


class StoredRun(msgspec.Struct):
    started: str
    machine: Machine
    absent: list[str]
    datasets: dict[str, str]
    ceilings: list[StoredCeiling]
    columns: list[str]
    rows: list[list[Any]]


class StoredFile(msgspec.Struct):
    runs: list[StoredRun]


def runs_of(stored: Any) -> list[Run]:
    """From parsed JSON. A ValueError names what is wrong, and where."""
    return [_run(run) for run in _convert(stored, StoredFile).runs]


def _run(stored: StoredRun) -> Run:
    outcomes = {}
    for values in stored.rows:
        if len(values) != len(stored.columns):
            raise ValueError(f"a row has {len(values)} values for {len(stored.columns)} columns")
        row = _convert(dict(zip(stored.columns, values, strict=True)), StoredRow)
        outcomes[Case(_part(Problem, row), row.method, row.engine)] = _part(Outcome, row)
    ceilings = [_part(Ceiling, ceiling) for ceiling in stored.ceilings]
    return Run(stored.machine, stored.started, stored.absent, stored.datasets, ceilings, outcomes)


def _convert(stored: Any, kind: type[T]) -> T:
    try:
        return msgspec.convert(stored, kind)
    except msgspec.ValidationError as error:  # which is no ValueError in older releases
        raise ValueError(str(error)) from None


def _part(kind: Any, stored: msgspec.Struct) -> Any:
    return kind(**{field.name: getattr(stored, field.name) for field in dataclasses.fields(kind)})
