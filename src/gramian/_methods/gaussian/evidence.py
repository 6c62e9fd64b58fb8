"""A⁻¹y and log det A, on the host or under a trace.

Past the direct range, log det A = log det P + E[zᵀP⁻¹z e₁ᵀ log(T) e₁], for probes z with covariance
P and the Lanczos matrix T of the conjugate gradients that solve for them.
"""

import math
from typing import NamedTuple

from gramian._arrays.libraries import Array, known
from gramian._methods.gaussian.model import COLUMNS
from gramian._methods.gaussian.quadrature import Quadrature
from gramian._methods.solver.conjugate_gradients import begun, column_sums, norms, peaks, swept
from gramian._methods.solver.system import System

ERROR_PER_ROW = 1e-3
MOST_PASSES = 20_000  # over K, for the probes after the first round
# Of a probe's residual in P's norm. Its square, times log κ, bounds the quadrature's bias a row.
_PROBE_RTOL = 3e-4
_BIAS_PER_ROW = 10 * _PROBE_RTOL**2
# Over so many rows a sparse factor leaves so little that y and three probes make the first round.
_MANY_ROWS, _FEW_COLUMNS = 1 << 14, 4
_ROUNDINGS = 16  # times √n ε: below this an eigenvalue of A, beside its diagonal, is mostly error


class Evidence(NamedTuple):
    """In the direct range there are no probes."""

    weights: Array  # A⁻¹ targets
    iterations: Array
    residual: Array
    solved: Array | None  # A⁻¹z, for the first round's probes
    samples: Array | None  # each probe's estimate of log det P⁻¹A; NaN if it did not converge
    is_regular: Array  # whether A is far enough from singular for its determinant to have digits
    spread: Array = 0.0  # a bound on a sample's variance, where they are too few to show it

    def holds(self, rtol: float) -> Array:
        sound = self.is_regular & (self.residual <= rtol)
        return sound if self.samples is None else sound & (abs(self.samples.sum()) < math.inf)


class _Batch(NamedTuple):
    """Each has a column for each right-hand side, and all but the first are rows."""

    solved: Array
    samples: Array
    spreads: Array
    flatness: Array
    least_eigenvalues: Array
    steps: Array


def gathered(system: System, targets: Array) -> Evidence:
    """The first round: the first target shares its passes over K with the probes."""
    if system.is_direct:
        return _from_factor(system, targets)
    xp, (columns, width) = system.xp, _first_round(system)

    failed: list[_Batch] = []

    def with_target(number: Array) -> _Batch:
        if failed:  # the others would take as long to fail
            return failed[0]
        is_y = (xp.arange(width)[None, :] == 0) & (number == 0)
        batch = _batch(system, _signs(system, number, width), targets[:, :1], is_y)
        if known(xp.any(xp.isnan(batch.samples) & ~is_y)):
            failed.append(batch)
        return batch

    both = _Batch(*system.side_by_side(with_target, columns // width))
    guess = xp.concat([both.solved[:, :1], xp.zeros_like(targets[:, 1:])], axis=1)
    weights, more, residual = system.solve(targets, guess)
    probes = _Batch(*(part[:, 1:] for part in both))
    system.least_eigenvalue = xp.min(probes.least_eigenvalues)
    spread = xp.mean(probes.spreads) if columns < COLUMNS else 0.0
    needed = _probes_needed(system, xp.maximum(xp.var(probes.samples, ddof=1), spread))
    system.expect(xp.max(both.steps) * (needed - (columns - 1)) / width)
    is_regular, steps = _is_regular(system, probes.flatness), both.steps[0, 0] + more
    return Evidence(weights, steps, residual, probes.solved, probes.samples[0], is_regular, spread)


def log_determinant(
    system: System, evidence: Evidence, refined: bool = True
) -> tuple[Array, Array]:
    """And its standard error. Unless `refined`, no probe is added to the first round's.

    Where more would be needed than P has sources, each source is a probe, and their sum is exact.
    It is NaN if a probe does not converge, or at once if they would take over `MOST_PASSES`.
    """
    xp, own = system.xp, system.inverse.log_determinant()
    if evidence.samples is None:
        return own, xp.zeros_like(own)
    sources, centre = system.inverse.sources, xp.mean(evidence.samples)

    def variance(count: Array, total: Array, squares: Array) -> Array:
        return xp.maximum((squares - total * total / count) / (count - 1), evidence.spread)

    first = xp.asarray(len(evidence.samples)), centre * 0, xp.sum((evidence.samples - centre) ** 2)
    needed, width = _probes_needed(system, variance(*first)), _first_round(system)[1]
    is_exact = refined & (needed > sources)
    passes = (xp.minimum(needed, sources) - first[0]) / width * evidence.iterations
    first = first[0], xp.where(refined & (passes > MOST_PASSES), math.nan, first[1]), first[2]

    def is_short(sums: tuple[Array, Array, Array]) -> Array:
        wanted = xp.where(is_exact, first[0] + sources, _probes_needed(system, variance(*sums)))
        return refined & (sums[0] < wanted) & ~xp.isnan(sums[1])

    def with_batch(sums: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, total, squares = sums
        units = xp.arange(sources)[:, None] == count - first[0] + xp.arange(width)[None, :]
        signs = xp.where(is_exact, units, _signs(system, (count + 1) // width, width))
        new = _batch(system, signs).samples - xp.where(is_exact, 0, centre)
        return count + width, total + xp.sum(new), squares + xp.sum(new * new)

    count, total, squares = system.loop(is_short, with_batch, first)
    value = own + xp.where(is_exact, total, centre + total / count)
    error = xp.sqrt(variance(count, total, squares) / count)
    return value, xp.where(is_exact, _BIAS_PER_ROW * len(system.ridge), error)[()]


def first_probes(system: System) -> Array:
    """Drawn again, since keeping them would cost memory."""
    columns, width = _first_round(system)

    def drawn(number: Array) -> tuple[Array]:
        return (system.inverse.draws(_signs(system, number, width)),)

    return system.side_by_side(drawn, columns // width)[0][:, 1:]


def _first_round(system: System) -> tuple[int, int]:
    """Its columns, and how many are solved for at once."""
    is_enough = system.rungs[0].neighbours and not system.rungs[0].rank
    columns = _FEW_COLUMNS if is_enough and len(system.ridge) >= _MANY_ROWS else COLUMNS
    return columns, min(columns, system.strategy.columns)


def _probes_needed(system: System, variance: Array) -> Array:
    return variance / (ERROR_PER_ROW * len(system.ridge)) ** 2


def _signs(system: System, number: Array, width: int) -> Array:
    """They leave out the variance that a diagonal would add to normal draws."""
    return system.signs(system.strategy.seed, number, (system.inverse.sources, width))


def _batch(system: System, signs: Array, y: Array = None, is_y: Array = False) -> _Batch:
    """The probes from those signs, with y in place of a column where `is_y`."""
    xp, strategy, rhs = system.xp, system.strategy, system.inverse.draws(signs)
    scales, goals = 1.0, _PROBE_RTOL
    if y is not None:
        peak = peaks(y, xp)
        rhs, scales = xp.where(is_y, y / peak, rhs), xp.where(is_y, peak, 1)
        goals = xp.where(is_y, strategy.aim(y, system.ridge, xp), goals)
    sizes = norms(rhs, xp)
    start = begun(system, xp.zeros_like(rhs), rhs, sizes > 0, xp.asarray(0))
    energies = start.energy

    def distance(residual: Array, energy: Array) -> Array:
        by_energy = xp.sqrt(xp.abs(energy) / xp.where(energies > 0, energies, 1))
        return xp.where(is_y, norms(residual, xp) / xp.maximum(sizes, 1), by_energy)

    start = start._replace(tally=Quadrature.beginning(energies))
    end = swept(system, start, distance, goals, strategy.max_iterations)
    return _Batch(
        end.solution * scales,
        xp.where(end.distance <= goals, energies * end.tally.logarithm(), math.nan),
        # A sample's variance is at most 2 tr log(P⁻¹A)², some of which the steps have not reached.
        2 * energies * (end.tally.squared_logarithm() + end.distance**2),
        _flatness(system, rhs, end.solution),
        end.tally.least_eigenvalue(),
        xp.broadcast_to(end.iterations, energies.shape),
    )


def _from_factor(system: System, targets: Array) -> Evidence:
    """Its residual is as small as rounding allows, so only a given rtol is checked."""
    xp, roots = system.xp, system.xp.sqrt(system.diagonal)[:, None]
    is_regular = _is_regular(system, system.ridge / system.diagonal / _ROUNDINGS)
    if not known(is_regular):  # from the ridge alone
        vector = system.signs(0, 0, roots.shape) * xp.linspace(1, 2, len(roots))[:, None]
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
    quotients = column_sums(rhs * solution, xp) / xp.where(sizes > 0, sizes, 1)
    return xp.where(sizes == 0, math.inf, quotients)


def _is_regular(system: System, flatness: Array) -> Array:
    xp = system.xp
    return xp.min(flatness) > _ROUNDINGS * math.sqrt(len(system.ridge)) * xp.finfo(xp.float64).eps
