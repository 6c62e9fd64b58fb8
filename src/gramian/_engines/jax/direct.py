"""Tiles of a statistic, summed feature by feature with no n × m × d array."""

import functools
import operator
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from gramian._arrays.libraries import Array, even_step, fold_pairwise, matmul
from gramian._core.statistics import BUILT_IN, Coordinates, Dot, Pairs, Statistic, longest_sum
from gramian._engines.jax.blocks import cut, fenced, fold, full, recomputed

UNROLLED_FEATURES = 16


class _Elementwise:
    """`jax.numpy`, with an `abs` whose derivative at its corner is 0 and not 1."""

    @staticmethod
    @jax.custom_jvp
    def abs(value: Array) -> Array:
        return jnp.abs(value)

    def __getattr__(self, name: str) -> Any:
        return getattr(jnp, name)


_Elementwise.abs.defjvps(lambda tangent, _, value: tangent * jnp.sign(value))
elementwise = _Elementwise()


def between(statistic: Statistic, x: Array, y: Array) -> Array:
    """The statistic between every row of `x` and of `y`, both embedded."""
    if type(statistic) is Dot:
        return inner_products(x, y)
    # Without the barrier XLA fuses the transposes in, and reads each feature with a stride.
    transposed = lax.optimization_barrier((x.T, y.T))
    if type(statistic) is Coordinates:
        return Pairs(transposed[0][:, :, None], transposed[1][:, None, :])

    def unrolled(features: tuple[Array, ...]) -> Array:
        rows, columns, scales, *counted = features
        terms: Iterable[Array] = (
            statistic.contribution(rows[k][:, None], columns[k][None, :], scales[k], elementwise)
            for k in range(rows.shape[0])
        )
        if counted:
            terms = (jnp.where(counted[0][k] > 0, term, 0) for k, term in enumerate(terms))
        return fold_pairwise(operator.add, terms)

    width = x.shape[1]
    features = (*transposed, jnp.broadcast_to(statistic.scale, (width,)))
    if width <= UNROLLED_FEATURES:
        return unrolled(features)
    part = functools.partial(fenced, unrolled, full((len(x), len(y)), 0, x))
    step = even_step(width, UNROLLED_FEATURES)
    if type(statistic) in BUILT_IN:
        return _over_features(part, features, step)
    # Zeros might add something, so a real feature fills the last block, and is masked.
    blocks = (*(cut(array, step) for array in features), cut(full((width,), 1, x), step, 0))
    return fold(operator.add, full((len(x), len(y)), 0, x), recomputed(part), blocks)


def inner_products(x: Array, y: Array) -> Array:
    depth = longest_sum(x.dtype == jnp.float32)
    if x.shape[1] <= depth:
        return matmul(x, y.T, jnp)
    step = even_step(x.shape[1], depth)
    return _over_features(lambda pair: matmul(pair[0].T, pair[1], jnp), (x.T, y.T), step)


def _over_features(part: Any, features: tuple[Array, ...], step: int) -> Array:
    """Sums `part` over blocks of features; zeros, which add nothing, fill the last block."""
    zeros = full((features[0].shape[1], features[1].shape[1]), 0, features[0])
    return fold(operator.add, zeros, recomputed(part), tuple(cut(a, step, 0) for a in features))
