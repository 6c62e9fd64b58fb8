"""Systems on a JAX device, in fixed shapes, and their derivatives by implicit differentiation."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve, solve_triangular

from gramian._arrays.libraries import Array, matmul
from gramian._arrays.placement import replicated
from gramian._features.factors import block_size
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.solver import cholesky
from gramian._methods.solver.conjugate_gradients import Outcome
from gramian._methods.solver.inverses import jitter
from gramian._methods.solver.low_rank import TRACE_PER_RIDGE, LowRank, nugget
from gramian._methods.solver.strategy import Rung, Strategy
from gramian._methods.solver.system import System


class JaxSystem(System):
    """Its vectors stay on the device, so it has no sparse factor, and approximates nothing."""

    xp = jnp

    def __init__(self, matrix: KernelMatrix, ridge: Array, strategy: Strategy) -> None:
        super().__init__(matrix, ridge, strategy)
        self.rungs = strategy.rungs

    @property
    def working(self) -> KernelMatrix:
        return self.matrix

    @functools.cached_property
    def inverse(self) -> Any:
        if self.is_direct:
            return _factorised(self.matrix, self.ridge, self.strategy.exact)
        return _preconditioner(self.matrix, self.ridge, self.rungs[0], self.strategy.seed)

    @functools.cached_property
    def diagonal(self) -> Array:
        own = self.inverse.diagonal if self.is_direct else replicated(self.matrix.diagonal())
        return own + self.ridge

    def signs(self, seed: int, number: Array, shape: tuple[int, ...]) -> Array:
        key = jax.random.fold_in(jax.random.split(jax.random.key(seed))[1], number)
        return jax.random.rademacher(key, shape, jnp.int8).astype(jnp.float64)

    def precondition(self, vectors: Array) -> Array:
        return _solved(self.inverse, vectors)

    def _product(self, vectors: Array) -> Array:
        return replicated(self.matrix @ vectors)

    def _image(self, solution: Array) -> tuple[Array, float]:
        return self.multiply(solution), 0.0


class TracedSystem(JaxSystem):
    """A compiled program cannot change its mind. So it factorises wherever that is on the ladder,
    and otherwise keeps to the first rung."""

    def __init__(self, matrix: KernelMatrix, ridge: Array, strategy: Strategy) -> None:
        super().__init__(*jax.lax.stop_gradient((matrix, ridge)), strategy)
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
        lambda vectors: replicated(matrix @ vectors) + ridge[:, None] * vectors,
        rhs,
        inverse,
        symmetric=True,
        has_aux=True,
    )


class Cholesky(NamedTuple):
    lower: Array
    kernel: Array

    @property
    def diagonal(self) -> Array:
        return self.kernel.diagonal()

    def solve(self, vectors: Array) -> Array:
        return cho_solve((self.lower, True), vectors)

    def log_determinant(self) -> Array:
        return 2 * jnp.sum(jnp.log(self.lower.diagonal()))

    def times_kernel(self, vectors: Array) -> Array:
        return matmul(self.kernel, vectors, jnp)

    def inverted(self) -> Array:
        return self.solve(jnp.eye(len(self.lower), dtype=self.lower.dtype))


@jax.jit
def _solved(inverse: Cholesky | LowRank, vectors: Array) -> Array:
    return inverse.solve(vectors)


@functools.partial(jax.jit, static_argnames="exact")
def _factorised(matrix: KernelMatrix, ridge: Array, exact: bool) -> Cholesky:
    """NaN if the matrix is not positive definite."""
    with jax.default_matmul_precision("highest"):
        dense = replicated(matrix.to_dense())
        shift = ridge if exact else jnp.maximum(ridge, jitter(dense.diagonal(), jnp))
        return Cholesky(lower_factor(dense + jnp.diag(shift)), dense)


def lower_factor(matrix: Array) -> Array:
    """By halves where it is large, since on a CPU JAX calls the LAPACK that panels avoid."""
    if len(matrix) <= cholesky.MOST_AT_ONCE:
        return jnp.linalg.cholesky(matrix, symmetrize_input=False)
    half = len(matrix) // 2
    first = lower_factor(matrix[:half, :half])
    below = solve_triangular(first, matrix[half:, :half].T, lower=True).T
    second = lower_factor(matrix[half:, half:] - below @ below.T)
    return jnp.block([[first, jnp.zeros_like(below.T)], [below, second]])


@functools.partial(jax.jit, static_argnames="rung")
def _preconditioner(matrix: KernelMatrix, ridge: Array, rung: Rung, seed: int) -> LowRank:
    rank = rung.rank or 0
    with jax.default_matmul_precision("highest"):
        factor, pivots, residual = _block_pivoted(matrix, rank, TRACE_PER_RIDGE * ridge.min(), seed)
        base = nugget(factor, residual, ridge, jnp)
        identity = jnp.eye(len(factor), dtype=factor.dtype)
        lower = lower_factor(factor @ base.solve(factor.T) + identity)
        return LowRank(factor, base, solve_triangular(lower, identity, lower=True), pivots)


def _block_pivoted(
    matrix: KernelMatrix, rank: int, enough: Array, seed: int
) -> tuple[Array, Array, Array]:
    """Randomly pivoted Cholesky in blocks of one size: a redundant pivot leaves a row of zeros."""
    diagonal, size = replicated(matrix.diagonal()), matrix.shape[0]
    block = min(block_size(rank), 64)
    rounds = rank // block
    factor = jnp.broadcast_to(jnp.zeros_like(diagonal), (rounds * block, size))  # on its mesh
    chosen = jnp.zeros_like(factor[:, 0], jnp.int32)
    if rounds == 0:
        return factor, chosen, diagonal

    def eliminate(state: tuple[Array, ...]) -> tuple[Array, ...]:
        done, factor, chosen, residual = state
        key = jax.random.fold_in(jax.random.key(seed), done)
        pivots = jax.random.choice(key, size, (block,), p=residual / residual.sum())
        rows = replicated(matrix[:, pivots]).T - factor[:, pivots].T @ factor
        values, vectors = jnp.linalg.eigh(rows[:, pivots])
        signal = values > 4 * jitter(diagonal[pivots], jnp)
        new = (vectors * jnp.where(signal, jax.lax.rsqrt(values), 0)[None, :]).T @ rows
        factor = jax.lax.dynamic_update_slice_in_dim(factor, new, done * block, 0)
        placed = jnp.zeros_like(chosen[:block]) + pivots.astype(jnp.int32)  # on the same mesh
        chosen = jax.lax.dynamic_update_slice_in_dim(chosen, placed, done * block, 0)
        return done + 1, factor, chosen, jnp.maximum(residual - jnp.sum(new * new, axis=0), 0)

    return jax.lax.while_loop(
        lambda state: (state[0] < rounds) & (state[3].sum() > enough),
        eliminate,
        (jnp.int32(0), factor, chosen, diagonal),
    )[1:]
