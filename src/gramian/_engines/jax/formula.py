"""A formula as a pytree, so that its numbers are operands and a new value compiles nothing."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from gramian._arrays.libraries import Array, Namespace, keeping_float64, library_of
from gramian._core.embeddings import Circle, SplitCircle
from gramian._core.expression import Symbol
from gramian._core.formula import (
    DERIVATIVE,
    LOG,
    PROFILE,
    Expression,
    Formula,
    Term,
    evaluated,
    is_built_in,
)
from gramian._core.profiles import log_slope, smooth
from gramian._core.statistics import Coordinates, Dot
from gramian._engines.jax.calculus import tangent_of


@jax.tree_util.register_pytree_node_class
class DeviceFormula(Formula):
    """Scales and ratios are worked out in the parameters' own precision, then cast to `dtype`."""

    @classmethod
    def of(cls, kernel: Expression, dtype: np.dtype) -> Self:
        formula = cls(kernel._map(functools.partial(_widened, dtype=dtype)))
        formula.statistics = jax.tree.map(
            lambda part: SplitCircle(part.period) if type(part) is Circle else part,
            formula.statistics,
            is_leaf=lambda part: type(part) is Circle,
        )
        # Which of two lengthscales is the shorter must not change the program.
        formula._ratios = [
            1.0 if ratio is None and formula._sources.count(source) > 1 else ratio
            for ratio, source in zip(formula._ratios, formula._sources, strict=True)
        ]
        with np.errstate(over="ignore"):  # a width may overflow where the scale it gives does not
            return formula.cast(functools.partial(_cast, dtype=dtype))

    def about(self, origin: Callable[[], Array]) -> Self:
        """A copy whose embeddings know where the data lies."""
        copy = jax.tree.map(lambda leaf: leaf, self)
        for index, statistic in enumerate(self.statistics):
            if statistic.embedding is not None:
                embedding = statistic.embedding.about(lambda: origin()[None, :], jnp)
                copy.statistics[index] = replace(statistic, embedding=embedding)
        return copy

    @property
    def is_even(self) -> bool:
        """Whether direct sums give a pair the same bits either way round."""
        return not any(type(statistic) in (Dot, Coordinates) for statistic in self.statistics)

    def with_derivative_rules(self) -> Self:
        """A copy whose profiles have the right derivatives at zero distance."""
        copy = jax.tree.map(lambda leaf: leaf, self)
        copy._rule = _differentiable
        return copy

    def tree_flatten(self) -> tuple[tuple[Any, ...], Any]:
        return (self.kernel, self.statistics, self._ratios), tuple(self._sources)

    @classmethod
    def tree_unflatten(cls, sources: Any, children: Any) -> Self:
        formula = object.__new__(cls)
        formula.kernel, formula.statistics, formula._ratios = children
        formula.terms, formula._sources = formula.kernel._terms(), list(sources)
        formula._rule = evaluated
        return formula


def _widened(value: Any, dtype: np.dtype) -> Any:
    if isinstance(value, float):
        return value
    if library_of(value) != "jax":
        return np.asarray(value, np.float64)
    return value.astype(dtype) if value.dtype != np.float64 else value


def _cast(value: Any, dtype: np.dtype) -> Array:
    return value.astype(dtype) if library_of(value) == "jax" else np.asarray(value, dtype)


def _differentiable(term: Term, hook: str, statistic: Array, xp: Namespace) -> Array:
    if isinstance(statistic, Symbol) or (is_built_in(term) and not term._has_derivative):
        return smooth(term, hook, statistic, xp)
    return _ruled(hook, term, statistic)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _ruled(hook: str, term: Term, statistic: Array) -> Array:
    return evaluated(term, hook, statistic, jnp)


def _rule(hook: str, primals: Any, tangents: Any) -> tuple[Array, Array]:
    (term, statistic), (of_term, of_statistic) = primals, tangents

    def profile(at: tuple[Term, Array]) -> Array:
        return smooth(at[0], hook, at[1], jnp)

    # Under a caller's jit, JAX comes here after the scope of the call has closed.
    with keeping_float64("jax", statistic.dtype):
        if not term._has_derivative or isinstance(of_statistic, SymbolicZero):
            return _ruled(hook, *primals), tangent_of(profile, primals, tangents)
        by_term = tangent_of(lambda moved: profile((moved, statistic)), term, of_term)
        return _ruled(hook, *primals), by_term + _slope(hook, *primals) * of_statistic


_ruled.defjvp(_rule, symbolic_zeros=True)


def _slope(hook: str, term: Term, statistic: Array) -> Array:
    def of_log(far: Array) -> Array:
        return jax.jvp(lambda r2: evaluated(term, LOG, r2, jnp), (far,), (jnp.ones_like(far),))[1]

    if hook == PROFILE:
        return evaluated(term, DERIVATIVE, statistic, jnp)
    return log_slope(term, statistic, jnp, _ruled(PROFILE, term, statistic), of_log)
