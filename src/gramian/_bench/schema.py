"""Format version 1 of results.json, as it is read. A column that is added needs a default."""

from typing import Any, TypedDict, TypeVar

import msgspec

from gramian._bench import cases
from gramian._bench.baselines import BUILT_IN
from gramian._bench.cases import Case, is_users
from gramian._bench.results import STATUSES, Outcome, Run

T = TypeVar("T")
ADDED_COLUMNS = ("tolerance", "turns")
NAMES: dict[str, tuple[str, ...]] = {
    "study": ("sweep", *cases.STUDIES),
    "operation": cases.OPERATIONS,
    "dtype": cases.DTYPES,
    "device": cases.DEVICES,
    "engine": ("", *cases.ENGINES),
    "status": STATUSES,
}
# Of what is divided by or squared. Any other number must be finite, and not negative.
RANGES: dict[str, tuple[float, float]] = {
    **dict.fromkeys(("n", "m", "d", "r"), (1, 2**62)),
    **dict.fromkeys(("lengthscale", "turns", "flops", "exps", "written"), (1e-153, 1e153)),
}


class File(TypedDict):
    runs: list[dict[str, Any]]


class Table(TypedDict):
    columns: list[str]
    rows: list[list[Any]]


def runs_of(stored: Any, columns: list[str]) -> list[Run]:
    """From parsed JSON, which should have these columns. A ValueError names what is wrong."""
    runs = []
    for own in _convert(stored, File)["runs"]:
        run, table = _convert(own, Run), _convert(own, Table)
        if missing := set(columns).difference(table["columns"], ADDED_COLUMNS):
            raise ValueError(f"the column {min(missing)} is missing")
        for ceiling in run.ceilings:
            _check_values(vars(ceiling))
        run.outcomes = dict(_row(table["columns"], values) for values in table["rows"])
        runs.append(run)
    return runs


def _row(columns: list[str], values: list[Any]) -> tuple[Case, Outcome]:
    if len(values) != len(columns):
        raise ValueError(f"a row has {len(values)} values for {len(columns)} columns")
    row = dict(zip(columns, values, strict=True))
    case, outcome = _convert({**row, "problem": row}, Case), _convert(row, Outcome)
    _check_values(vars(case.problem) | vars(case) | vars(outcome))
    if not (case.problem.kernel in cases.KERNEL_TITLES or is_users(case.problem.kernel)):
        raise ValueError(f"kernel cannot be {case.problem.kernel!r}")
    known = (*cases.FORMULATIONS, *cases.STUDIES) if case.engine else BUILT_IN
    if case.method not in known and (case.engine or not is_users(case.method)):
        raise ValueError(f"method {case.method!r} cannot have engine {case.engine!r}")
    if outcome.measured and not (outcome.time and outcome.limit):
        raise ValueError("a measured case has no time or no limit")
    return case, outcome


def _check_values(fields: dict[str, Any]) -> None:
    for name, given in fields.items():
        least, most = RANGES.get(name, (0, 1.7e308))
        for value in given if isinstance(given, tuple) else [given]:
            is_outside = isinstance(value, int | float) and not least <= value <= most
            if is_outside or value not in NAMES.get(name, [value]):
                raise ValueError(f"{name} cannot be {value!r}")


def _convert(stored: Any, kind: type[T]) -> T:
    try:
        return msgspec.convert(stored, kind)
    except msgspec.ValidationError as error:  # which is no ValueError in older releases
        raise ValueError(str(error)) from None
