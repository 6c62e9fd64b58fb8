"""Turns a case into a call with its inputs on the device, ready to be timed."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import scipy.sparse

import gramian as gm
from gramian._bench.baselines import BASELINES, Solver, gradient_solver
from gramian._bench.cases import FORMULATIONS, MATERN_NU, POLYNOMIAL_DEGREE, Case, Problem
from gramian._bench.data import Inputs
from gramian._bench.runtimes import JaxRuntime, Runtime
from gramian._options import overridden


@dataclass(frozen=True)
class Call:
    """`run()` computes the result and returns once the device has finished."""

    run: Callable[[], Any]
    runtime: Runtime
    upload_time: float
    describe_plan: Callable[[], str | None]


@contextlib.contextmanager
def prepared(case: Case, inputs: Inputs) -> Iterator[Call]:
    problem = case.problem
    if case.is_baseline:
        runtime, solver = BASELINES[case.method].build(problem)
    else:
        runtime = Runtime() if case.engine == "numpy" else JaxRuntime(problem.device)
        solver = _solver(case)
    forced = overridden(engine="xla") if case.engine == "xla" else contextlib.nullcontext()
    with runtime.scope(problem.dtype), forced:
        runtime.put(inputs.v)  # The first transfer also starts the device.
        start = time.perf_counter()
        x, y, u, v = map(runtime.put, inputs)
        upload_time = time.perf_counter() - start
        if case.method == "points":
            y = gm.Points(y)
        elif case.method == "sparse":
            x, y = scipy.sparse.csr_array(x), scipy.sparse.csr_array(y)

        def describe_plan() -> str | None:
            if case.is_baseline or case.method == "features":
                return None
            kernel = _kernel(problem, problem.lengthscale)
            plan = kernel.lazy(x, y, formulation=_formulation(case)).plan
            return f"{plan.engine} {plan.formulation}"

        yield Call(lambda: runtime.wait(solver(x, y, u, v)), runtime, upload_time, describe_plan)


def _formulation(case: Case) -> Any:
    return case.method if case.method in FORMULATIONS else "auto"


def _kernel(problem: Problem, lengthscale: Any) -> Any:
    if problem.kernel == "rbf":
        return gm.RBF(lengthscale=lengthscale)
    if problem.kernel == "laplacian":
        # L1 distances are about √d times Euclidean ones.
        return gm.Laplacian(gamma=1 / (lengthscale * math.sqrt(problem.d)))
    if problem.kernel in MATERN_NU:
        return gm.Matern(nu=MATERN_NU[problem.kernel], lengthscale=lengthscale)
    return gm.Polynomial(degree=POLYNOMIAL_DEGREE[problem.kernel], gamma=problem.gamma)


def _solver(case: Case) -> Solver:
    problem, formulation = case.problem, _formulation(case)
    kernel = _kernel(problem, problem.lengthscale)
    if case.method == "features":
        return lambda x, y, u, v: kernel.features(x) @ kernel.features(y).T
    if problem.operation == "dense":
        return lambda x, y, u, v: kernel(x, y, formulation=formulation)
    if problem.operation == "product":
        return lambda x, y, u, v: kernel.lazy(x, y, formulation=formulation) @ v

    def objective(x: Any, y: Any, lengthscale: Any, u: Any, v: Any) -> Any:
        return (u * (_kernel(problem, lengthscale).lazy(x, y, formulation=formulation) @ v)).sum()

    return gradient_solver(objective, problem.lengthscale)
