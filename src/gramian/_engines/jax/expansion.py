"""Squared distances through a matrix product, with the pairs that it would get wrong redone."""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from gramian._accuracy import Allowance, centre_of, expansion_error
from gramian._arrays import Array
from gramian._engines.jax import direct
from gramian._engines.jax.calculus import tangent_of
from gramian._engines.jax.repair import repaired, smooth_distances
from gramian._statistics import SquaredDistance

_CENTRE_SAMPLE = 64


class Expanded(NamedTuple):
    """One side, centred and scaled. Every array has one row per point."""

    factors: Any
    norms: Array


@dataclass(frozen=True)
class Expansion:
    """`allowance` is None where the caller asked for no guard."""

    allowance: Allowance | None
    halves: bool
    ceiling: float
    smooth: bool  # the profile's slope is bounded, so coincident points do its gradient no harm

    def expand(self, points: Array, centre: Array, scale: Array) -> Expanded:
        centred = lax.stop_gradient((points - centre) * scale)
        return Expanded(centred, jnp.sum(centred * centred, axis=1))

    def products(self, x: Expanded, y: Expanded) -> Array:
        return direct.inner_products(x.factors, y.factors)

    def error(self, points: Array) -> float:
        """Bounds the error of `estimate` over the sum of the two norms."""
        return expansion_error(points.shape[1], points.dtype)

    def estimate(self, x: Expanded, y: Expanded) -> tuple[Array, Array]:
        """Unguarded squared distances, and the sums of norms that their error scales with."""
        norms = _sum_of_norms(x, y)
        return norms - 2 * self.products(x, y), norms


class Pairs(NamedTuple):
    """What one tile of squared distances depends on. `zero` marks entries known to be 0."""

    x: Array
    y: Array
    scale: Array
    centre: Array
    expanded_x: Expanded
    expanded_y: Expanded
    zero: Array


def centre(points: Array, count: Array) -> Array:
    """Of the first `count` rows: the rest is padding."""
    # Steps of the golden ratio stay out of step with interleaved data.
    places = jnp.arange(_CENTRE_SAMPLE, dtype=jnp.float32) * ((math.sqrt(5) - 1) / 2) % 1
    rows = jnp.minimum((places * count.astype(jnp.float32)).astype(jnp.int32), count - 1)
    return centre_of(lax.stop_gradient(points)[rows], jnp)


def _sum_of_norms(x: Expanded, y: Expanded) -> Array:
    return x.norms[:, None] + y.norms[None, :]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def squared_distances(expansion: Expansion, pairs: Pairs) -> Array:
    x, y = pairs.expanded_x, pairs.expanded_y
    products = expansion.products(x, y)
    if expansion.allowance is None:
        tile = _sum_of_norms(x, y) - 2 * products
    else:
        tile = _guarded(expansion, expansion.allowance, pairs, products)
    return jnp.where(pairs.zero, 0, jnp.clip(tile, 0, expansion.ceiling))


def _guarded(expansion: Expansion, allowance: Allowance, pairs: Pairs, products: Array) -> Array:
    x, y = pairs.expanded_x, pairs.expanded_y
    error = expansion.error(pairs.x)
    safe_norms, close_ratio = allowance.safe_norms(error), allowance.close_ratio(error)

    def risky(products: Array) -> Array:
        norms = _sum_of_norms(x, y)
        # Negated, so that whatever overflowed counts as risky.
        return ~((norms - 2 * products > close_ratio * norms) | (norms <= safe_norms) | pairs.zero)

    def repair(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        pending, _, products = state
        tile = _sum_of_norms(x, y) - 2 * products
        tile = repaired(tile, risky(products), SquaredDistance(pairs.scale), pairs.x, pairs.y)
        return ~pending, pending, tile

    wide = ~(jnp.max(x.norms) + jnp.max(y.norms) <= safe_norms)
    pending = lax.cond(wide, lambda: jnp.any(risky(products)), lambda: wide)
    # A loop of at most one step: unlike a cond it leaves a sound tile in place, and under vmap
    # it runs only if some member of the batch needs it.
    _, done, tile = lax.while_loop(lambda state: state[0], repair, (pending, pending, products))
    return jnp.where(done, tile, _sum_of_norms(x, y) - 2 * tile)


def _rule(expansion: Expansion, primals: Any, tangents: Any) -> tuple[Array, Array]:
    (pairs,), (moves,) = primals, tangents
    tile = squared_distances(expansion, pairs)
    constant = pairs.zero | (tile >= expansion.ceiling)
    tangent, isotropic = jnp.zeros_like(tile), pairs.scale.ndim == 0
    if isotropic and not isinstance(moves.scale, SymbolicZero):
        tangent = jnp.where(constant, 0, tile) * (2 * moves.scale / pairs.scale)

    def moved(values: tuple[Array, ...]) -> Array:
        x, y, scale = (*values, pairs.scale)[:3]
        norms = _sum_of_norms(pairs.expanded_x, pairs.expanded_y)
        # Rounding in the expanded derivative is √norms against a true size of √r²; in the
        # derivative by one feature's scale it is norms against r².
        reach = (256 if isotropic else 32) * (lax.stop_gradient(tile) + expansion.smooth)
        risky = None if expansion.allowance is None else ~((norms <= reach) | pairs.zero)
        return smooth_distances(risky, x, y, scale, pairs.centre)

    count = 2 if isotropic else 3
    if not all(isinstance(move, SymbolicZero) for move in moves[:count]):
        tangent += jnp.where(constant, 0, tangent_of(moved, pairs[:count], moves[:count]))
    return tile, tangent


squared_distances.defjvp(_rule, symbolic_zeros=True)
