"""Runs a sweep, saving after every case, and resumes one that was stopped."""

import contextlib
import datetime
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

from gramian._bench import data, store, user_code
from gramian._bench.baselines import BASELINES, baseline
from gramian._bench.cases import Case, Problem, is_users
from gramian._bench.errors import BenchError, JobError
from gramian._bench.machine import Machine, describe, require_gpu
from gramian._bench.measure.ceilings import measure_ceiling
from gramian._bench.measure.one_case import load_baselines, measure, time_in_turns
from gramian._bench.measure.sweep import Sweep
from gramian._bench.measure.worker import STARTUP_LIMIT, Worker
from gramian._bench.results import Outcome, Run, differences
from gramian._engines.host.compiled import jit

# Seconds for a problem's usual rounds, and again for the further ones.
QUICK_BUDGET, FULL_BUDGET = 0.8, 4.0
# A method this many times behind the fastest needs no rounds to show it.
FAR_BEHIND = 4


def run_sweep(
    sweep: Sweep, devices: Sequence[str], folder: Path | None, timeout: float, log: Console
) -> tuple[Run, bool]:
    """The run, and whether it got to its end without Ctrl-C."""
    datasets = {}
    for name, file in sweep.files.items():
        datasets[name] = data.digest(file)
        if note := data.sides(file).note:
            log.print(note, soft_wrap=True)
    with Worker() as worker, Worker() as compiler:
        datasets |= _users_digests(sweep, worker)
        # PyKeOps takes a good part of the quick minute to compile, and keeps the result on disk.
        # So a second process has it compile while the first is busy importing.
        on_cpu = sweep.cases(["cpu"], has_jax=False) if sweep.quick else []
        runnable = [case for case in on_cpu if not _obstacle(case)]
        compiled = next((case for case in runnable if case.method == "keops"), None)
        if compiled:
            compiler.submit(measure, compiled, sweep.files.get(compiled.problem.data))
        try:
            machine = worker.run(STARTUP_LIMIT, describe)
        except JobError as error:
            raise BenchError(f"Cannot look at this machine: {error.reason}") from error
        cases = _cases(sweep, devices, machine)
        _report_lost_studies(sweep, cases, log)
        run = open_run(folder, machine, datasets)
        log.print(f"Measuring {len(pending(run, cases))} cases.")
        try:
            if compiled and pending(run, cases):
                # Whatever fails here fails again in its own case, and is recorded there.
                with contextlib.suppress(JobError):
                    others = [c for c in runnable if c.method != "keops" and not c.users_code]
                    worker.run(timeout, load_baselines, others)
                    compiler.result(timeout)
            compiler.stop()
            measure_cases(run, cases, sweep, worker, folder, timeout, log)
        except KeyboardInterrupt:
            return run, False
    return run, True


def _users_digests(sweep: Sweep, worker: Worker) -> dict[str, str]:
    """Also refuses, before anything is measured, a name that is not what its flag needs."""
    named = [(user_code.kernel, name) for name in sweep.axes.get("kernels", ())]
    digests = {}
    for find, name in [*named, *((user_code.function, name) for name in sweep.baselines or ())]:
        if is_users(name):
            try:
                digests[name] = worker.run(STARTUP_LIMIT, user_code.digest, find, name)
            except JobError as error:
                raise BenchError(f"Cannot use {name}: {error.reason}") from error
    return digests


def _cases(sweep: Sweep, devices: Sequence[str], machine: Machine) -> list[Case]:
    has_jax, has_torch = "jax" in machine.versions, "torch" in machine.versions
    if "gpu" in devices:
        require_gpu(machine)
    asked = {*sweep.axes.get("engines", ()), *sweep.axes.get("operations", ())}
    if "compiled" in asked and isinstance(reason := jit.host(), str):
        raise BenchError(f"The compiled engine cannot run here: {reason}")
    if not has_jax and (needing := asked & {"jax", "xla"}):
        raise BenchError(f"{min(needing)!r} needs JAX: install gramian's jax extra.")
    if not has_torch and "torch" in asked:
        raise BenchError("'torch' needs PyTorch: `pip install torch`.")
    if not (has_jax or has_torch) and "gradient" in asked:
        raise BenchError("'gradient' needs JAX or PyTorch: install gramian's jax extra, or torch.")
    return sweep.cases(devices or machine.devices, has_jax, has_torch)


def _report_lost_studies(sweep: Sweep, cases: Sequence[Case], log: Console) -> None:
    if lost := set(sweep.studies) - {case.problem.study for case in cases}:
        text = (
            f"Studies that cannot run here: {', '.join(sorted(lost))}. The sparse study needs the "
            "CPU, and the tolerance study its compiled engine, which `gramian info` describes."
        )
        if not cases:
            raise BenchError(text)
        log.print(text, soft_wrap=True)


def open_run(folder: Path | None, machine: Machine, datasets: dict[str, str]) -> Run:
    """The run in the folder, if this machine and this data may add to it, or else a new one."""
    if folder is None or not (folder / store.RESULTS).exists():
        started = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        absent = [name for name in BASELINES if not BASELINES[name].installed]
        run = Run(machine, started, absent, datasets)
        if folder:
            store.save([run], folder)
        return run
    runs = store.load(folder)
    remedy = "Give another --out; `gramian report` shows several folders side by side."
    if len(runs) != 1:
        raise BenchError(f"{folder} holds a report merged from {len(runs)} runs. {remedy}")
    run = runs[0]
    # Code that has given no measurement yet may be put right, and tried again.
    measured = {case.users_code for case, outcome in run.outcomes.items() if outcome.measured}
    for name in {case.users_code for case in run.outcomes} - measured:
        run.datasets.pop(name or "", None)
    before = _facts(run.machine, datasets | run.datasets)
    now = _facts(machine, run.datasets | datasets)
    if changes := differences(before, now):
        raise BenchError(f"{folder} holds results that would not compare: {changes}. {remedy}")
    run.datasets |= datasets
    return run


def _facts(machine: Machine, datasets: dict[str, str]) -> dict[str, object]:
    return {**vars(machine), "versions": None, **machine.versions, **datasets}


def pending(run: Run, cases: Sequence[Case]) -> list[Case]:
    """New cases first, then another try at those that gave no measurement."""
    new = [case for case in cases if case not in run.outcomes]
    return new + [c for c in cases if c in run.outcomes and not run.outcomes[c].measured]


def measure_cases(
    run: Run,
    cases: Sequence[Case],
    sweep: Sweep,
    worker: Worker,
    folder: Path | None,
    timeout: float,
    log: Console,
) -> None:
    budget, waiting = QUICK_BUDGET if sweep.quick else FULL_BUDGET, pending(run, cases)
    for device, dtype in dict.fromkeys((c.problem.device, c.problem.dtype) for c in waiting):
        if run.ceiling(device, dtype) is None:
            try:
                run.ceilings.append(worker.run(STARTUP_LIMIT, measure_ceiling, device, dtype))
            except JobError as error:
                log.print(f"No ceilings for {dtype} on the {device}: {error.reason}")
    hung: list[Case] = []

    def record(outcomes: dict[Case, Outcome]) -> None:
        run.outcomes |= outcomes
        if folder:
            store.save([run], folder)

    def outcome_of(case: Case, file: data.DataFile | None) -> Outcome:
        try:
            if reason := _obstacle(case) or _hopeless(case, hung):
                raise JobError("skipped", reason)
            return worker.run(timeout, measure, case, file)
        except JobError as error:
            if error.status == "timeout" and case.users_code:
                hung.append(case)
            return Outcome(error.status, reason=error.reason)

    for problem in _with_progress([*dict.fromkeys(c.problem for c in [*waiting, *cases])], log):
        file = sweep.files.get(problem.data)
        for case in (case for case in waiting if case.problem == problem):
            record({case: outcome_of(case, file)})
        players = contenders(run, problem, budget)
        if not all(outcome.turns for outcome in players.values()):
            try:
                record(worker.run(timeout * len(players), time_in_turns, players, file, budget))
            except JobError as error:
                log.print(
                    f"{problem} keeps its first times, since its turns failed: {error.reason}"
                )


def _obstacle(case: Case) -> str | None:
    return baseline(case.method).obstacle(case.problem) if case.is_baseline else None


def _hopeless(case: Case, hung: Sequence[Case]) -> str | None:
    """So that code which hangs does not cost the time limit again for every larger problem."""

    def kind(case: Case) -> tuple[str, ...]:
        problem = case.problem
        return case.method, case.engine, problem.kernel, problem.operation, problem.device

    own = case.problem
    for other in (earlier.problem for earlier in hung if kind(earlier) == kind(case)):
        if own.pairs >= other.pairs and own.d >= other.d:
            return f"it ran out of time at {other.n}×{other.m}, d = {other.d}, which is no larger"
    return None


def contenders(run: Run, problem: Problem, budget: float) -> dict[Case, Outcome]:
    """The cases that take turns: all that were measured, but for those both slow and far behind."""
    measured = {c: o for c, o in run.outcomes.items() if c.problem == problem and o.measured}
    fastest = min((o.time for o in measured.values() if o.right), default=math.inf)
    limit = max(FAR_BEHIND * fastest, budget / 20)
    return {c: o for c, o in measured.items() if o.time <= limit or c.method == "auto"}


def _with_progress(problems: Sequence[Problem], log: Console) -> Iterator[Problem]:
    # Drawing between problems only keeps this process off the cores that are being timed.
    bar = Progress(console=log, transient=True, auto_refresh=False, speed_estimate_period=3600)
    with bar:
        task = bar.add_task("", total=(total := len(problems)))
        for done, problem in enumerate(problems, 1):
            bar.update(task, description=escape(str(problem)), refresh=True)
            yield problem
            bar.advance(task)
            # A log file gets no bar, so it gets a line at every tenth of the way.
            if not log.is_terminal and 10 * done // total > 10 * (done - 1) // total:
                left = bar.tasks[0].time_remaining or 0
                log.print(f"{done} of {total} problems, about {left:.0f} s left")
