"""Turns a case into a call with its inputs on the device, ready to be timed."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import scipy.sparse

import gramian as gm
from gramian._bench import user_code
from gramian._bench.baselines import baseline
from gramian._bench.cases import (
    HOST_ENGINES,
    MATERN_NU,
    POLYNOMIAL_DEGREE,
    Case,
    Problem,
    is_users,
)
from gramian._bench.data import Inputs
from gramian._bench.runtimes import JaxRuntime, Runtime, Solver, TorchRuntime
from gramian._core.options import overridden

RUNTIMES = {"jax": JaxRuntime, "xla": JaxRuntime, "torch": TorchRuntime}


@dataclass(frozen=True)
class Call:
    """`run()` computes the result and returns once the device has finished."""

    run: Callable[[], Any]
    runtime: Runtime
    upload_time: float
    describe_plan: Callable[[], str | None]


@contextlib.contextmanager
def prepared(case: Case, inputs: Inputs, force_engine: bool = True) -> Iterator[Call]:
    """Without `force_engine`, gramian chooses between the host's engines as it does for a user."""
    problem, on_host = case.problem, case.engine in HOST_ENGINES
    options: dict[str, Any] = {}
    if case.method in ("expansion", "cdist"):
        options["formulation"] = case.method
    if case.method == "tolerance":
        options["tolerance"] = problem.tolerance
    if on_host and force_engine:
        options["backend"] = case.engine
    if case.is_baseline:
        runtime, solver = baseline(case.method).build(problem)
    else:
        runtime = Runtime() if on_host else RUNTIMES[case.engine](problem.device)
        solver = _solver(case, runtime, options)
    if is_users(case.method):  # which may write to the arrays that other cases share
        inputs = Inputs(*(array.copy() for array in inputs))
    # Only round each call, since other engines take their turns in between.
    unfused = functools.partial(overridden, fusion="never")
    forced: Callable[[], Any] = unfused if case.engine == "xla" else contextlib.nullcontext
    with runtime.scope(problem.dtype):
        runtime.put(inputs.v)  # The first transfer also starts the device.
        start = time.perf_counter()
        x, y, u, v = map(runtime.put, inputs)
        upload_time = time.perf_counter() - start
        if case.method == "points":
            y = gm.Points(y)
        elif case.method == "sparse":
            x, y = scipy.sparse.csr_array(x), scipy.sparse.csr_array(y)

        def describe_plan() -> str | None:
            if case.is_baseline or case.method == "features" or problem.operation == "knn":
                return None
            with forced():
                plan = _kernel(problem).lazy(x, y, **options).plan
            return f"{plan.engine} {plan.formulation}"

        def run() -> Any:
            with forced():
                return runtime.wait(solver(x, y, u, v))

        yield Call(run, runtime, upload_time, describe_plan)


def _kernel(problem: Problem) -> gm.Kernel:
    if is_users(problem.kernel):
        return user_code.kernel(problem.kernel)
    if problem.kernel == "rbf":
        return gm.RBF(lengthscale=problem.lengthscale)
    if problem.kernel == "laplacian":
        # L1 distances are about √d times Euclidean ones.
        return gm.Laplacian(gamma=1 / (problem.lengthscale * math.sqrt(problem.d)))
    if problem.kernel in MATERN_NU:
        return gm.Matern(nu=MATERN_NU[problem.kernel], lengthscale=problem.lengthscale)
    return gm.Polynomial(degree=POLYNOMIAL_DEGREE[problem.kernel], gamma=problem.gamma)


def _solver(case: Case, runtime: Runtime, options: dict[str, Any]) -> Solver:
    problem = case.problem
    if problem.operation == "knn":
        return lambda x, y, u, v: gm.knn(x, y, problem.neighbours, **options)
    kernel = _kernel(problem)
    if case.method == "features":
        return lambda x, y, u, v: kernel.features(x) @ kernel.features(y).T

    def objective(x: Any, y: Any, u: Any, v: Any, /, **values: Any) -> Any:
        return (u * (kernel.replace(**values).lazy(x, y, **options) @ v)).sum()

    if problem.operation == "gradient":
        return runtime.gradient(objective, kernel._settings(static=False))
    solvers: dict[str, Solver] = {
        "dense": lambda x, y, u, v: kernel(x, y, **options),
        "product": lambda x, y, u, v: kernel.lazy(x, y, **options) @ v,
        "logsumexp": lambda x, y, u, v: kernel.lazy(x, y, **options).logsumexp(),
    }
    return solvers[problem.operation]
