"""A⁻¹y and log det A, on the host or under a trace.

Past the direct range, log det A = log det P + E[zᵀP⁻¹z e₁ᵀ log(T) e₁], for probes z with covariance
P and the Lanczos matrix T of the conjugate gradients that solve for them.
"""

import math
from typing import NamedTuple

from gramian._arrays.libraries import Array, matmul
from gramian._methods.gaussian.model import COLUMNS
from gramian._methods.gaussian.quadrature import Quadrature
from gramian._methods.solver.conjugate_gradients import begun, column_sums, norms, peaks, swept
from gramian._methods.solver.system import System

ERROR_PER_ROW = 1e-3
# Of a probe's residual in P's norm. Its square, times log κ, bounds the quadrature's bias a row.
_PROBE_RTOL = 3e-4
_ROUNDINGS = 16  # times √n ε: below this an eigenvalue of A, beside its diagonal, is mostly error


class Evidence(NamedTuple):
    """In the direct range there are no probes."""

    weights: Array  # A⁻¹ targets
    iterations: Array
    residual: Array
    solved: Array | None  # A⁻¹z, for the first round's probes
    samples: Array | None  # each probe's estimate of log det P⁻¹A; NaN if it did not converge
    is_regular: Array  # whether A is far enough from singular for its determinant to have digits

    def holds(self, rtol: float) -> Array:
        sound = self.is_regular & (self.residual <= rtol)
        return sound if self.samples is None else sound & (abs(self.samples.sum()) < math.inf)


def gathered(system: System, targets: Array, width: int) -> Evidence:
    """The first round: the first target shares its passes over K with the probes."""
    if system.is_direct:
        return _from_factor(system, targets)
    xp = system.xp
    solved, samples, flatness, steps = system.side_by_side(
        lambda number: _batch(system, number, width, targets[:, :1]), COLUMNS // width
    )
    guess = xp.concat([solved[:, :1], xp.zeros_like(targets[:, 1:])], axis=1)
    weights, more, residual = system.solve(targets, guess)
    samples, is_regular = samples[0, 1:], _is_regular(system, flatness[0, 1:])
    still_needed = _probes_needed(system, xp.var(samples, ddof=1)) - len(samples)
    system.expect(xp.max(steps) * still_needed / width)
    return Evidence(weights, steps[0, 0] + more, residual, solved[:, 1:], samples, is_regular)


def log_determinant(
    system: System, evidence: Evidence, width: int, refined: bool = True
) -> tuple[Array, Array]:
    """And its standard error. Unless `refined`, no probe is added to the first round's."""
    xp, inverse = system.xp, system.inverse
    if evidence.samples is None:
        value = 2 * xp.sum(xp.log(xp.linalg.diagonal(inverse.lower)))
        return value, xp.zeros_like(value)
    centre = xp.mean(evidence.samples)

    def variance(count: Array, total: Array, squares: Array) -> Array:
        return (squares - total * total / count) / (count - 1)

    def with_batch(sums: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, total, squares = sums
        new = _batch(system, (count + 1) // width, width, None)[1] - centre
        return count + width, total + xp.sum(new), squares + xp.sum(new * new)

    count, total, squares = system.loop(
        lambda sums: refined & (sums[0] < _probes_needed(system, variance(*sums))),
        with_batch,
        (xp.asarray(COLUMNS - 1), centre * 0, xp.sum((evidence.samples - centre) ** 2)),
    )
    known = 2 * (xp.sum(xp.log(inverse.root)) - xp.sum(xp.log(xp.linalg.diagonal(inverse.whiten))))
    return known + centre + total / count, xp.sqrt(variance(count, total, squares) / count)


def first_probes(system: System, width: int) -> Array:
    """Drawn again, since keeping them would cost memory."""
    batches = system.side_by_side(lambda n: (_probes(system, n, width),), COLUMNS // width)
    return batches[0][:, 1:]


def _probes_needed(system: System, variance: Array) -> Array:
    return variance / (ERROR_PER_ROW * len(system.ridge)) ** 2


def _probes(system: System, number: Array, width: int) -> Array:
    """√D ε + Fᵀε′. Random signs leave out the variance that a diagonal would add."""
    scaled, root = system.inverse.scaled, system.inverse.root
    signs = system.algebra.signs(system.seed, number, (len(root) + len(scaled), width))
    return root * (signs[: len(root)] + matmul(signs[len(root) :].T, scaled, system.xp).T)


def _batch(system: System, number: Array, width: int, targets: Array | None) -> tuple[Array, ...]:
    """Solutions, and rows of samples, flatness and steps. Batch 0 has y for its first column."""
    xp, strategy, rhs = system.xp, system.strategy, _probes(system, number, width)
    is_y = (xp.arange(width)[None, :] == 0) & (number == 0)
    scales, goals = 1.0, _PROBE_RTOL
    if targets is not None:
        peak = peaks(targets, xp)
        rhs, scales = xp.where(is_y, targets / peak, rhs), xp.where(is_y, peak, 1)
        goals = xp.where(is_y, strategy.aim(targets, system.ridge, xp), goals)
    sizes = norms(rhs, xp)
    start = begun(system, xp.zeros_like(rhs), rhs, sizes > 0, xp.asarray(0))
    energies = start.energy

    def distance(residual: Array, energy: Array) -> Array:
        by_energy = xp.sqrt(xp.abs(energy) / xp.where(energies > 0, energies, 1))
        return xp.where(is_y, norms(residual, xp) / xp.maximum(sizes, 1), by_energy)

    start = start._replace(tally=Quadrature.beginning(energies))
    end = swept(system, start, distance, goals, strategy.max_iterations)
    samples = xp.where(end.distance <= goals, energies * end.tally.logarithm(), math.nan)
    steps = xp.broadcast_to(end.iterations, samples.shape)
    return end.solution * scales, samples, _flatness(system, rhs, end.solution), steps


def _from_factor(system: System, targets: Array) -> Evidence:
    """Its residual is as small as rounding allows, so only a given rtol is checked."""
    xp, roots = system.xp, system.xp.sqrt(system.diagonal)[:, None]
    vector = system.algebra.signs(0, 0, roots.shape) * xp.linspace(1, 2, len(roots))[:, None]
    once = system.precondition(roots * vector)  # inverse iteration finds the flattest direction
    rhs = roots * roots * once
    is_regular = _is_regular(system, _flatness(system, rhs, system.precondition(rhs)))
    if not system.strategy.minds_mean:
        return Evidence(*system.solve(targets), None, None, is_regular)
    weights = system.precondition(targets)
    return Evidence(weights, xp.asarray(0), xp.sum(weights * 0), None, None, is_regular)


def _flatness(system: System, rhs: Array, solution: Array) -> Array:
    """Rayleigh quotients of A with its diagonal scaled to 1: none is below its least eigenvalue."""
    xp = system.xp
    sizes = column_sums(system.diagonal[:, None] * solution * solution, xp)
    return column_sums(rhs * solution, xp) / xp.where(sizes > 0, sizes, 1)


def _is_regular(system: System, flatness: Array) -> Array:
    xp = system.xp
    return xp.min(flatness) > _ROUNDINGS * math.sqrt(len(system.ridge)) * xp.finfo(xp.float64).eps
