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
from gramian._core.formula import (
    Expression,
    Formula,
    Term,
    plain_derivative,
    plain_log_profile,
    plain_profile,
)
from gramian._core.statistics import Coordinates, Dot
from gramian._engines.jax.calculus import tangent_of

_BESIDE_ZERO = 1e-30
_SMALLEST_DIVISOR = 1e-10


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
        copy._profile = functools.partial(_differentiable, False)
        copy._log_profile = functools.partial(_differentiable, True)
        return copy

    def tree_flatten(self) -> tuple[tuple[Any, ...], Any]:
        return (self.kernel, self.statistics, self._ratios), tuple(self._sources)

    @classmethod
    def tree_unflatten(cls, sources: Any, children: Any) -> Self:
        formula = object.__new__(cls)
        formula.kernel, formula.statistics, formula._ratios = children
        formula.terms, formula._sources = formula.kernel._terms(), list(sources)
        formula._profile, formula._log_profile = plain_profile, plain_log_profile
        return formula


def _widened(value: Any, dtype: np.dtype) -> Any:
    if isinstance(value, float):
        return value
    if library_of(value) != "jax":
        return np.asarray(value, np.float64)
    return value.astype(dtype) if value.dtype != np.float64 else value


def _cast(value: Any, dtype: np.dtype) -> Array:
    return value.astype(dtype) if library_of(value) == "jax" else np.asarray(value, dtype)


def _differentiable(logarithm: bool, term: Term, statistic: Array, xp: Namespace) -> Array:
    return (_ruled if term._has_derivative else _plain)(logarithm, term, statistic)


def _plain(logarithm: bool, term: Term, statistic: Array) -> Array:
    return (plain_log_profile if logarithm else plain_profile)(term, statistic, jnp)


_ruled = jax.custom_jvp(_plain, nondiff_argnums=(0,))


def _rule(logarithm: bool, primals: Any, tangents: Any) -> tuple[Array, Array]:
    # Under a caller's jit, JAX comes here after the scope of the call has closed.
    with keeping_float64("jax", primals[1].dtype):
        return _ruled(logarithm, *primals), _profile_tangent(logarithm, primals, tangents)


def _profile_tangent(logarithm: bool, primals: Any, tangents: Any) -> Array:
    (term, statistic), (term_tangent, statistic_tangent) = primals, tangents
    # A root of parameter × r² has no derivative at exactly zero, though its limit is zero.
    beside = jnp.where(statistic == 0, _BESIDE_ZERO, statistic)
    tangent = tangent_of(lambda moved: _plain(logarithm, moved, beside), term, term_tangent)
    if not isinstance(statistic_tangent, SymbolicZero):
        slope = _log_slope(term, statistic) if logarithm else plain_derivative(term, statistic, jnp)
        tangent = tangent + slope * statistic_tangent
    return tangent


_ruled.defjvp(_rule, symbolic_zeros=True)


def _log_slope(term: Term, statistic: Array) -> Array:
    """From the given derivative near zero, and from the log profile where values underflow."""
    near = (statistic == 0) | (plain_profile(term, statistic, jnp) > _SMALLEST_DIVISOR)
    inside, outside = jnp.where(near, statistic, 0), jnp.where(near, 1, statistic)
    quotient = plain_derivative(term, inside, jnp) / _ruled(False, term, inside)
    far = jax.jvp(lambda r2: _plain(True, term, r2), (outside,), (jnp.ones_like(outside),))[1]
    return jnp.where(near, quotient, far)
