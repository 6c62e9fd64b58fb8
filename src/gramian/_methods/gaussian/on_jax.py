"""A deviance as a JAX program, the same one with or without the caller's transformations."""

import contextlib
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gramian._arrays.libraries import Array, is_tracer
from gramian._engines.jax.calculus import tangent_of
from gramian._engines.jax.operations import outside_traces
from gramian._engines.jax.sealing import in_float64, sealed
from gramian._methods.gaussian import failures
from gramian._methods.gaussian.evidence import Evidence, gathered, log_determinant
from gramian._methods.gaussian.model import Model, with_memory
from gramian._methods.gaussian.slopes import Probed, entries_within, ingredients, slope_of
from gramian._methods.gaussian.trend import Regression
from gramian._methods.solver import cholesky, on_jax
from gramian._methods.solver.strategy import Rung, Strategy
from gramian._methods.solver.system import System

_MOST_ENTRIES = 1 << 30  # each block is compiled, so only `max_memory` cuts them


class _Kept(NamedTuple):
    inverse: Any
    evidence: Evidence


class JaxFit:
    """Where nothing can be raised, a failure makes the deviance and its gradient NaN."""

    def __init__(self, model: Model, strategy: Strategy) -> None:
        matrix = with_memory(model.matrix, strategy.engine_memory)
        self._model, self._strategy = model._replace(matrix=matrix), strategy
        self._value: tuple[Array, Array] | None = None
        # A process that was unpickled may first be used under a trace, which it will outlive.
        is_concrete = not any(map(is_tracer, model.arrays))
        at_once = outside_traces() if is_concrete else contextlib.nullcontext()
        with jax.enable_x64(True), at_once:
            self._frozen = jax.lax.stop_gradient(self._model)
            self._kept = _fitted(self._frozen, strategy)
            if not is_tracer(self._kept.evidence.weights):
                failures.require_usable(self._frozen, strategy.knob)
                self._require(self._kept.evidence.holds(strategy.rtol))

    def _require(self, holds: Array) -> None:
        if not holds:
            raise failures.failure(self._frozen, self._kept.evidence, self._strategy)

    @property
    def deviance(self) -> tuple[Array, Array]:
        with jax.enable_x64(True):
            value, error = self._value or _deviance(self._frozen, self._kept, self._strategy)
            if not is_tracer(value):
                self._require(~jnp.isnan(value))
                self._value = value, error
        with_slope = functools.partial(_with_slope, self._strategy)
        if any(map(is_tracer, self._model.arrays)):
            value = in_float64(with_slope, value, self._model, self._kept)
        return value, error

    @functools.cached_property
    def on_host(self) -> tuple[System, np.ndarray]:
        (matrix, noise, _, _), (inverse, evidence) = self._frozen, self._kept
        if is_tracer(evidence.weights):
            raise TypeError("a GaussianProcess that is made under a trace cannot be pickled")
        system = System(matrix, np.asarray(noise), self._strategy)
        if evidence.solved is None:
            lower = np.array(inverse.lower, order="F")
            diagonal = np.asarray(inverse.kernel).diagonal().copy()  # JAX may be tracing now
            system.rungs, system.inverse = (Rung(None),), cholesky.Cholesky(lower, diagonal)
        else:
            system.rungs = (Rung(len(inverse.pivots)),)
            system.inverse = jax.tree.map(np.asarray, inverse)
        return system, np.asarray(evidence.weights)


def _system(model: Model, strategy: Strategy, kept: _Kept | None = None) -> System:
    system = on_jax.TracedSystem(model.matrix, model.noise, strategy)
    system.inverse = system.inverse if kept is None else kept.inverse
    return system


@functools.partial(jax.jit, static_argnames="strategy")
def _fitted(model: Model, strategy: Strategy) -> _Kept:
    def fit(model: Model) -> _Kept:
        system = _system(model, strategy)
        return _Kept(system.inverse, gathered(system, model.columns))

    return sealed(fit, model)


@functools.partial(jax.jit, static_argnames="strategy")
def _deviance(model: Model, kept: _Kept, strategy: Strategy) -> tuple[Array, Array]:
    def estimate(model: Model, kept: _Kept) -> tuple[Array, Array]:
        evidence = kept.evidence
        value, error = log_determinant(_system(model, strategy, kept), evidence)
        value += Regression.of(model.basis, evidence.weights).misfit(model.targets)
        return jnp.where(evidence.holds(strategy.rtol), value, jnp.nan), error

    return sealed(estimate, model, kept)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _with_slope(strategy: Strategy, value: Array, model: Model, kept: _Kept) -> Array:
    return value


def _slope(strategy: Strategy, primals: Any, tangents: Any) -> tuple[Array, Array]:
    value, model, kept = primals
    entries = entries_within(strategy.workspace, _MOST_ENTRIES)

    def listed(model: Model, kept: _Kept) -> tuple[Array, Array | None, Probed | None]:
        known, probes, probed = ingredients(_system(model, strategy, kept), kept.evidence, entries)
        return known, probes, probed and probed._replace(blocks=list(probed.blocks))

    with jax.enable_x64(True):  # JAX may come here after the caller's scope has closed
        known, probes, probed = sealed(listed, model, kept)
        solved = _solution(strategy, known, model, probes)
        weights = _solution(strategy, kept.evidence.weights, model, model.columns)
        regression = Regression.of(model.basis, weights)

        def weighted(moved: Model) -> Array:
            blocks, by_noise, by_columns = slope_of(solved, regression, probed, entries)
            total = jnp.sum(by_noise * moved.noise) + jnp.sum(by_columns * moved.columns)
            total += sum(jnp.sum(block.weights * block.values(moved.matrix)) for block in blocks)
            return total * (0 * value + 1)  # NaN with the value

        return _with_slope(strategy, *primals), tangent_of(weighted, model, tangents[1])


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _solution(strategy: Strategy, known: Array, model: Model, rhs: Array | None) -> Array:
    """A⁻¹ rhs, or A⁻¹ itself, which is `known`. Only a second derivative solves for it again."""
    return known


def _solved_again(strategy: Strategy, primals: Any, tangents: Any) -> tuple[Array, Array]:
    def solved(given: tuple[Model, Array | None]) -> Array:
        (matrix, noise, _, _), rhs = given
        rhs = jnp.eye(len(noise), dtype=noise.dtype) if rhs is None else rhs
        return on_jax.solve(matrix, rhs, noise, None, strategy)[0]

    with jax.enable_x64(True):
        return _solution(strategy, *primals), tangent_of(solved, primals[1:], tangents[1:])


_with_slope.defjvp(_slope, symbolic_zeros=True)
_solution.defjvp(_solved_again, symbolic_zeros=True)
