"""(K + ridge I) α = y, without storing K."""

import math
import sys
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gramian._arrays.inputs import as_array, require_finite, require_untracked
from gramian._arrays.libraries import FLOAT32, Array, frozen, is_tracer
from gramian._arrays.moving import to_host
from gramian._arrays.placement import Workspace, is_sharded, replicated
from gramian._arrays.tensors import is_tensor, is_transformed, uncompiled
from gramian._core.job import leader
from gramian._core.options import parse_memory
from gramian._features.pivoting import for_reuse
from gramian._kernels.parameters import whole_number
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.solver.arguments import (
    checked_diagonal,
    checked_rtol,
    checked_targets,
    require_symmetric,
)
from gramian._methods.solver.causes import cause_in_repeats
from gramian._methods.solver.strategy import Strategy, divide_memory, ladder
from gramian._methods.solver.system import System
from gramian._methods.solver.tolerance import remedy


class SolveInfo(NamedTuple):
    iterations: int  # conjugate-gradient steps: 0 when a direct solve was enough
    residual: float  # ‖y − (K + ridge I) α‖ / ‖y‖, of the worst column


class ConvergenceError(RuntimeError):
    """`solve` stopped short of `rtol`. `solution` is its last iterate, and `info` describes it."""

    def __init__(self, message: str, solution: Array, info: SolveInfo) -> None:
        super().__init__(message)
        self.solution, self.info = solution, info

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.solution, self.info)


@uncompiled
def solve(
    K: KernelMatrix,
    y: Any,
    ridge: Any = 0.0,
    *,
    x0: Any = None,
    rtol: float | None = None,
    max_iterations: int = 1000,
    rank: int | None = None,
    max_memory: int | str | None = None,
    progress: bool | None = None,
) -> tuple[Array, SolveInfo]:
    """α with (K + ridge I) α = y, for K = k.lazy(X) and y of shape (n,) or (n, r); and how it went.

    It factorises the matrix where that fits in memory and is cheaper than conjugate gradients,
    which start from `x0`. They are preconditioned by a randomly pivoted Cholesky factor, by a
    sparse factor from nearest neighbours, or by both; a `rank` asks for the first alone, with at
    most so many rows. `ridge` is one number or one per row.
    `rtol` bounds each column's relative residual: by default 1e-6, or 1e-3 in float32, and
    then a column with a large mean goes on to that share of its spread, if rounding allows.
    `max_memory` and `progress` default to those of K. A tolerance of K speeds up the steps, and
    the residual is still that of the exact system.

    The second result has `iterations`, which is 0 after a direct solve, and `residual`.
    Raises `ConvergenceError` if `rtol` is not reached; under `jax.jit` the result is NaN instead.

    >>> alpha, info = gm.solve(gm.Linear().lazy([[1.0, 0.0], [0.0, 2.0]]), [4.0, 5.0], ridge=1)
    >>> alpha.round(6), info.iterations
    (array([2., 1.]), 0)
    """
    require_symmetric(K, "solve")
    given, ridge = checked_targets(y, K.shape[0]), checked_diagonal(ridge, "ridge", K.shape[0])
    arrays, guess = [K.x, given], _checked_guess(x0, given)
    lead = leader(K.kernel, [*arrays, ridge, guess])
    home = Workspace.of(lead, arrays)
    shape = (K.shape[0], math.prod(given.shape[1:]))
    budget = K.options.max_memory if max_memory is None else parse_memory(max_memory)
    room, engine_memory = divide_memory(K, shape[1], home.dtype, budget)
    strategy = Strategy(
        ladder(K, shape[1], home.dtype, rank, room, budget),
        engine_memory,
        checked_rtol(rtol, home.dtype),
        whole_number(max_iterations, "max_iterations", least=1),
        minds_mean=rtol is None,
        columns=shape[1],
        room=room if rank is None else 0,
    )
    if 0 in shape:
        with home.scope():
            return home.array(np.zeros(given.shape)), SolveInfo(0, 0.0)
    shown = K.options.progress if progress is None else progress
    if is_tensor(lead):
        from gramian._methods.solver import tensors

        first = partial(_solve, strategy=strategy, guess=guess, shown=shown)
        later = partial(_solve, strategy=strategy, guess=None, shown=False)
        return tensors.solve(first, later, K, home.array(given), home.array(ridge))
    return _solve(K, given, ridge, strategy, guess, shown)


def _solve(
    K: KernelMatrix, given: Array, ridge: Array, strategy: Strategy, guess: Array, shown: bool
) -> tuple[Array, SolveInfo]:
    arrays, shape = [K.x, given], (K.shape[0], math.prod(given.shape[1:]))
    home = Workspace.of(leader(K.kernel, [*arrays, ridge, guess]), arrays)
    values = [*arrays, ridge, *K.kernel._leaves()]
    traced = home.library == "jax" and _under_trace([*values, guess])
    on_device = traced or (
        home.library == "jax" and not K.options.asks_for_host and not any(map(is_sharded, values))
    )
    if not on_device:
        require_untracked(values, "solve", "differentiate with JAX or PyTorch")
        given, ridge, guess = map(to_host, (given, ridge, frozen(guess)))
    space = home if on_device else Workspace(None, home.dtype)
    with home.scope():
        # So that blocks of the matrix are as precise as its products with y.
        if home.holding(K.x) is home and (points := home.cast(K.x)) is not K.x:
            K = K.on_points(points)
        matrix = for_reuse(K, max_memory=strategy.engine_memory)
        rhs, guess = (
            None if array is None else space.array(replicated(array)).reshape(shape)
            for array in (given, guess)
        )
        ridge = space.xp.broadcast_to(space.array(replicated(ridge)), shape[:1])
        if on_device:
            from gramian._methods.solver import on_jax
        if traced:
            solution, outcome = on_jax.solve(matrix, rhs, ridge, guess, strategy)
            # Under `grad` alone this leaves concrete values, so a failure can still raise.
            last, iterations, residual = map(frozen, outcome)
        else:
            system = (on_jax.JaxSystem if on_device else System)(matrix, ridge, strategy)
            last, iterations, residual = system.climbing(lambda: system.solve(rhs, guess), shown)
            solution = last
        solution, last = (home.array(array.reshape(given.shape)) for array in (solution, last))
    if is_tracer(residual):
        return solution, SolveInfo(iterations, residual)
    info = SolveInfo(int(iterations), float(residual))
    if not info.residual <= strategy.rtol:
        raise ConvergenceError(_diagnosis(info, strategy, matrix, ridge), last, info)
    return solution, info


def _under_trace(values: list[Any]) -> bool:
    # Inside `jit`, work on concrete arrays is traced as well.
    return any(map(is_tracer, values)) or is_tracer(sys.modules["jax"].numpy.zeros(()) + 0)


def _checked_guess(x0: Any, y: Array) -> Array | None:
    if x0 is None:
        return None
    guess = as_array(x0, "x0")
    if tuple(guess.shape) != tuple(y.shape):
        raise ValueError(f"x0 must have the shape of y, {tuple(y.shape)}, got {tuple(guess.shape)}")
    require_finite(guess, "x0")
    return None if is_transformed(guess) else guess  # `torch.func` lets nobody read it


def _diagnosis(info: SolveInfo, strategy: Strategy, matrix: KernelMatrix, ridge: Array) -> str:
    least, matrix = float(to_host(frozen(ridge)).min()), matrix._map(frozen)
    if math.isnan(info.residual):
        advice = "check that X and y are finite and that the kernel is positive semidefinite"
    elif cause := cause_in_repeats(matrix, "ridge", least):
        advice = cause
    elif info.iterations >= strategy.max_iterations:
        advice = "raise max_iterations, ridge, or the preconditioner's rank (and max_memory)"
    else:
        wider = "use float64, " if ridge.dtype == FLOAT32 else ""
        advice = (
            f"it stopped improving, so {wider}raise ridge or rtol, "
            "and check that the kernel is positive semidefinite"
        )
    return (
        f"solve reached a relative residual of {info.residual:.2g} in {info.iterations} "
        f"iterations, short of rtol={strategy.rtol:g}; {advice}{remedy(matrix)}. "
        "The last iterate is this error's .solution"
    )
