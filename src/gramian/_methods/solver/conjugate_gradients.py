"""Preconditioned conjugate gradients on a block of columns, for a Python loop or a traced one."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from gramian._arrays.libraries import Array, Namespace

if TYPE_CHECKING:
    from gramian._methods.solver.system import System

_SMALL_VARIATION = 0.25


class Sweep(NamedTuple):
    """`energy`, `distance` and `active` are rows, with an entry for each column."""

    solution: Array
    residual: Array  # by the recurrence
    direction: Array
    energy: Array  # rᵀP⁻¹r
    distance: Array
    active: Array
    iterations: Array
    tally: Any  # if not None, each step replaces it by `tally.after(length, decay)`


class Outcome(NamedTuple):
    solution: Array
    iterations: Array
    residual: Array  # the largest relative one of any column, from a product with the solution


class _Iterate(NamedTuple):
    solution: Array
    residual: Array
    iterations: Array
    improving: Array


def begun(
    system: "System", solution: Array, residual: Array, active: Array, iterations: Array
) -> Sweep:
    xp, direction = system.xp, system.precondition(residual)
    energy = column_sums(residual * direction, xp)
    distance = xp.astype(active, energy.dtype)
    return Sweep(solution, residual, direction, energy, distance, active, iterations, None)


def swept(
    system: "System",
    start: Sweep,
    measure: Callable[[Array, Array], Array],
    targets: Array,
    max_iterations: int,
) -> Sweep:
    """Steps until `measure(residual, energy)` is at each column's target, or it breaks down."""
    xp = system.xp

    def step(state: Sweep) -> Sweep:
        direction = xp.where(state.active, state.direction, 0)
        image = system.multiply(direction)
        curvature = column_sums(direction * image, xp)
        active = state.active & (curvature > 0) & (state.energy > 0)  # or A is not definite
        length = xp.where(active, state.energy / xp.where(active, curvature, 1), 0)
        residual = state.residual - length * image
        search = system.precondition(residual)
        energy = column_sums(residual * search, xp)
        decay = xp.where(active, energy / xp.where(active, state.energy, 1), 0)
        distance = measure(residual, energy)
        system.observe(distance, targets)
        return Sweep(
            state.solution + length * direction,
            residual,
            search + decay * direction,
            energy,
            distance,
            active & (distance > targets),
            state.iterations + 1,
            None if state.tally is None else state.tally.after(length, decay),
        )

    return system.loop(
        lambda state: xp.any(state.active) & (state.iterations < max_iterations), step, start
    )


def conjugate_gradients(
    system: "System",
    rhs: Array,
    guess: Array | None,
    *,
    rtol: float,
    aim: Array,
    max_iterations: int,
    closely: Callable[[Array], Array] | None = None,
) -> Outcome:
    """A column that has reached `rtol` goes on to its `aim`, while that brings it closer.

    `closely` multiplies by A for residuals, if the system's own product is too rough for that.
    """
    xp, closely = system.xp, closely or system.multiply
    peak = peaks(rhs, xp)
    rhs = rhs / peak
    norm = xp.maximum(norms(rhs, xp), 1)

    def relative(residual: Array, energy: Array = None) -> Array:
        return norms(residual, xp) / norm

    def restart(state: _Iterate) -> _Iterate:
        """The recurrence drifts from the true residual, so it is run again from that."""
        before = relative(state.residual)
        last = swept(
            system,
            begun(system, state.solution, state.residual, before > aim, state.iterations),
            relative,
            xp.where(before > rtol, rtol, aim),
            max_iterations,
        )
        residual = rhs - closely(last.solution)
        after = relative(residual)
        spoilt = (before <= rtol) & ~(after < before)
        return _Iterate(
            xp.where(spoilt, state.solution, last.solution),
            xp.where(spoilt, state.residual, residual),
            last.iterations,
            xp.any((after > aim) & ((after < 0.7 * before) | ((after <= rtol) & (before > rtol)))),
        )

    def unfinished(state: _Iterate) -> Array:
        short = xp.any(relative(state.residual) > aim)
        return short & state.improving & (state.iterations < max_iterations)

    start = (xp.zeros_like(rhs), rhs) if guess is None else _from(closely, guess / peak, rhs, xp)
    end = system.loop(unfinished, restart, _Iterate(*start, xp.asarray(0), xp.asarray(True)))
    return Outcome(end.solution * peak, end.iterations, xp.max(relative(end.residual)))


def _from(
    multiply: Callable[[Array], Array], guess: Array, rhs: Array, xp: Namespace
) -> tuple[Array, Array]:
    """The guess and its residual; but 0 for a column where that is nearer in A's own norm."""
    guess = xp.where(xp.isfinite(guess), guess, 0)
    residual = rhs - multiply(guess)
    worse = ~(column_sums(guess * (rhs + residual), xp) > 0)
    return xp.where(worse, 0, guess), xp.where(worse, rhs, residual)


def norms(values: Array, xp: Namespace) -> Array:
    return xp.sqrt(column_sums(values * values, xp))


def variation(rhs: Array, ridge: Array, xp: Namespace) -> Array:
    """A row: each column's spread about its mean, over its root mean square, if small; else 1.

    A residual is judged beside this, or a large mean would hide all that there is to fit. Rows
    count for less as their ridge grows, as they do in the solution.
    """
    rhs, tiny = rhs / peaks(rhs, xp), xp.finfo(rhs.dtype).tiny
    shares = ((xp.min(ridge) + tiny) / (ridge + tiny))[:, None]
    shares = shares / xp.sum(shares)
    level = rhs - rhs[xp.argmin(ridge)][None, :]  # exactly 0 for a constant
    spread = column_sums(shares * (level - column_sums(shares * level, xp)) ** 2, xp)
    ratio = xp.sqrt(spread * rhs.shape[0] / xp.maximum(column_sums(rhs * rhs, xp), 1))
    return xp.where((ratio > 0) & (ratio < _SMALL_VARIATION), ratio, 1)


def peaks(values: Array, xp: Namespace) -> Array:
    """A divisor for each column, after which no square overflows."""
    peak = xp.max(xp.abs(values), axis=0, keepdims=True)
    return xp.where(peak == 0, 1, peak)


def column_sums(values: Array, xp: Namespace) -> Array:
    return xp.sum(values, axis=0, keepdims=True)
