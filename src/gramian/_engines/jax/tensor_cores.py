"""Inner products of float32 points on a GPU's tensor cores, from float16 halves."""

import math
import operator
from typing import NamedTuple

import jax.numpy as jnp

from gramian._arrays.libraries import Array, even_step
from gramian._engines.jax.blocks import cut, fold, full
from gramian._engines.jax.fused import halves

# Features that one accumulator sums. Each run writes the tile once more, so the first pass takes
# the longest run whose error well-spread data can bear; other data is redone in short ones.
LONG_RUN, SHORT_RUN = 800, 128
_ALIGNMENT = 16


class Packed(NamedTuple):
    runs: Array  # (points, runs, 3 × run)
    scale: Array


def pack(points: Array, longest: int, left: bool) -> Packed:
    """Laid out so that one product adds the two small terms first, and the large one last."""
    split, run = halves.split(points), _run(points.shape[1], longest)
    widths = (0, 0), (0, -points.shape[1] % run)
    high, low = (jnp.pad(half, widths).reshape(len(points), -1, run) for half in split[:2])
    parts = (low, high, high) if left else (high, low, high)
    return Packed(jnp.concatenate(parts, axis=2), split.scale)


def unscaled_products(x: Packed, y: Packed) -> Array:
    def product(pair: tuple[Array, Array]) -> Array:
        return jnp.matmul(pair[0][0], pair[1][0].T, preferred_element_type=jnp.float32)

    runs = tuple(cut(side.runs.swapaxes(0, 1), 1, 0) for side in (x, y))
    return fold(operator.add, full((len(x.runs), len(y.runs)), 0, x.scale), product, runs)


def error(features: int, longest: int) -> float:
    """Bounds the error of a + b − 2x·y over a + b, adding up the runs included."""
    run = _run(features, longest)
    return halves.expansion_error(run) + min(features // run, 64) * 2.0**-24


def _run(features: int, longest: int) -> int:
    return _ALIGNMENT * math.ceil(even_step(features, longest) / _ALIGNMENT)
