"""Solving under JAX's transformations, with derivatives by implicit differentiation."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from gramian._arrays.libraries import Array
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.solver import on_jax
from gramian._methods.solver.conjugate_gradients import Outcome
from gramian._methods.solver.strategy import Strategy
from gramian._methods.solver.system import System


class TracedSystem(System):
    """A compiled program cannot change its mind. So it factorises wherever that is on the ladder,
    and otherwise keeps to the first rung."""

    def __init__(self, matrix: KernelMatrix, ridge: Array, strategy: Strategy, **rest: Any) -> None:
        super().__init__(on_jax, *jax.lax.stop_gradient((matrix, ridge)), strategy, **rest)
        self.rungs = strategy.rungs[-1:] if strategy.rungs[-1].rank is None else strategy.rungs[:1]

    def loop(self, condition: Callable[[Any], Any], body: Callable[[Any], Any], state: Any) -> Any:
        return jax.lax.while_loop(condition, body, state)

    def observe(self, distances: Array, targets: Array) -> None:
        pass

    def expect(self, steps: float) -> None:
        pass

    def side_by_side(self, function: Callable[[Any], Any], count: int) -> tuple[Array, ...]:
        stacks = jax.lax.map(function, jnp.arange(count))
        return tuple(jnp.moveaxis(s, 0, 1).reshape(s.shape[1], -1) for s in stacks)


@functools.partial(jax.jit, static_argnames="strategy")
def solve(
    matrix: KernelMatrix, rhs: Array, ridge: Array, guess: Array | None, strategy: Strategy
) -> tuple[Array, Outcome]:
    """The solution, NaN if it is not reached; and how it went."""
    system, guess = TracedSystem(matrix, ridge, strategy), jax.lax.stop_gradient(guess)
    system.inverse  # noqa: B018  (made here, it is shared by the solves for derivatives)

    def inverse(_: Any, vectors: Array) -> tuple[Array, Outcome]:
        outcome = system.solve(vectors, guess)  # those drop a guess that is worse than none
        return jnp.where(outcome.residual <= strategy.rtol, outcome.solution, jnp.nan), outcome

    return jax.lax.custom_linear_solve(
        lambda vectors: on_jax.product(matrix, vectors) + ridge[:, None] * vectors,
        rhs,
        inverse,
        symmetric=True,
        has_aux=True,
    )
