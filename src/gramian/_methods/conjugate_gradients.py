"""Preconditioned conjugate gradients on a block of columns, for a Python loop or a traced one."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from gramian._arrays.libraries import Array, Namespace

Operator: TypeAlias = Callable[[Array], Array]
Loop: TypeAlias = Callable[[Callable[[Any], Any], Callable[[Any], Any], Any], Any]


class Iterate(NamedTuple):
    solution: Array
    residual: Array  # from a product with the solution, not from the recurrence
    iterations: Array
    improving: Array


class _Step(NamedTuple):
    solution: Array
    residual: Array
    direction: Array
    energy: Array  # rᵀP⁻¹r of the step before
    active: Array  # per column
    iterations: Array


def python_loop(condition: Callable[[Any], Any], body: Callable[[Any], Any], state: Any) -> Any:
    while condition(state):
        state = body(state)
    return state


def conjugate_gradients(
    multiply: Operator,
    precondition: Operator,
    rhs: Array,
    *,
    exact: bool,
    rtol: float,
    max_iterations: int,
    xp: Namespace,
    loop: Loop,
    observe: Callable[[Array], None] = lambda residuals: None,
) -> tuple[Array, Array, Array]:
    """The solution, the steps taken, and the largest true relative residual of any column.

    An `exact` preconditioner is a factorisation, and its answer is the starting point.
    """
    peak = xp.max(xp.abs(rhs), axis=0)
    scale = xp.where(peak == 0, 1, peak)  # so that no square overflows
    rhs = rhs / scale
    norm = xp.maximum(xp.sqrt(xp.sum(rhs * rhs, axis=0)), 1)

    def relative(residual: Array) -> Array:
        return xp.sqrt(xp.sum(residual * residual, axis=0)) / norm

    def step(state: _Step) -> _Step:
        active = state.active
        search = precondition(state.residual)
        energy = xp.sum(state.residual * search, axis=0)
        direction = xp.where(active, search + energy / state.energy * state.direction, 0)
        image = multiply(direction)
        curvature = xp.sum(direction * image, axis=0)
        active = active & (curvature > 0) & (energy > 0)  # or the matrix is not positive definite
        length = xp.where(active, energy / xp.where(active, curvature, 1), 0)
        residual = state.residual - length * image
        left = relative(residual)
        observe(left)
        return _Step(
            state.solution + length * direction,
            residual,
            direction,
            xp.where(active, energy, 1),
            active & (left > rtol),
            state.iterations + 1,
        )

    def restart(state: Iterate) -> Iterate:
        """The recurrence drifts from the true residual, so it is run again from that."""
        before = relative(state.residual)
        last = loop(
            lambda now: xp.any(now.active) & (now.iterations < max_iterations),
            step,
            _Step(
                *state[:2], xp.zeros_like(rhs), xp.ones_like(norm), before > rtol, state.iterations
            ),
        )
        residual = rhs - multiply(last.solution)
        improving = xp.max(relative(residual)) < 0.7 * xp.max(before)
        return Iterate(last.solution, residual, last.iterations, improving)

    def unfinished(state: Iterate) -> Array:
        short = xp.any(relative(state.residual) > rtol)
        return short & state.improving & (state.iterations < max_iterations)

    guess = precondition(rhs) if exact else xp.zeros_like(rhs)
    residual = rhs - multiply(guess) if exact else rhs
    end = loop(unfinished, restart, Iterate(guess, residual, xp.asarray(0), xp.asarray(True)))
    return end.solution * scale, end.iterations, xp.max(relative(end.residual))
