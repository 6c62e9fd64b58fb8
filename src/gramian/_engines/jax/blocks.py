"""Cutting arrays into equal blocks, and looping over them without letting long sums stall."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from gramian._arrays.libraries import Array

_LONGEST_PLAIN_FOLD = 64


def grouping(count: int) -> tuple[int, ...]:
    """The shape in which `count` blocks are folded: two levels once one would lose digits."""
    if count <= _LONGEST_PLAIN_FOLD:
        return (count,)
    inner = math.isqrt(count - 1) + 1
    return math.ceil(count / inner), inner


def pad_rows(array: Array, size: int, fill: float | None = None, xp: Any = jnp) -> Array:
    """Without `fill` the last row is repeated, which brings no value that the data lacks."""
    if size == array.shape[0]:
        return array
    widths = [(0, size - array.shape[0])] + [(0, 0)] * (array.ndim - 1)
    if fill is None:
        return xp.pad(array, widths, mode="edge")
    return xp.pad(array, widths, constant_values=fill)


def cut(array: Array, size: int, fill: float | None = None) -> Array:
    """Blocks of `size` rows along a new first axis, as many as `fold` wants."""
    count = math.prod(grouping(math.ceil(array.shape[0] / size)))
    return pad_rows(array, count * size, fill).reshape(count, size, *array.shape[1:])


def fold(
    merge: Callable[[Any, Any], Any], empty: Any, part: Callable[[Any], Any], blocks: Any
) -> Any:
    """Merge `part` of each block, in order. `empty` is the value that merging ignores."""
    count = jax.tree.leaves(blocks)[0].shape[0]
    if count == 1:
        return part(jax.tree.map(lambda leaf: leaf[0], blocks))

    def merged(each: Callable[[Any], Any], items: Any) -> Any:
        return lax.scan(lambda total, item: (merge(total, each(item)), None), empty, items)[0]

    shape = grouping(count)
    if len(shape) == 1:
        return merged(part, blocks)
    groups = jax.tree.map(lambda leaf: leaf.reshape(*shape, *leaf.shape[1:]), blocks)
    return merged(lambda group: merged(part, group), groups)


def map_rows(function: Callable[[Any], Any], blocks: Any, rows: int) -> Any:
    """The first `rows` rows of the results for each block, joined."""
    if jax.tree.leaves(blocks)[0].shape[0] == 1:
        joined = function(jax.tree.map(lambda leaf: leaf[0], blocks))
    else:
        stacked = lax.map(function, blocks)
        joined = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), stacked)
    return jax.tree.map(lambda leaf: leaf[:rows], joined)


def full(shape: tuple[int, ...], value: float, like: Array, dtype: Any = None) -> Array:
    """A constant that a loop may carry inside a caller's `shard_map`: it varies as `like` does."""
    return varying(jnp.full(shape, value, dtype or like.dtype), varying_axes(like))


def unwritten(shape: tuple[int, ...], like: Array) -> Array:
    """Filling a dense result with zeros first would cost as much as computing it."""
    return varying(lax.empty(shape, like.dtype), varying_axes(like))


def varying_axes(tree: Any) -> frozenset[str]:
    """The axes of a caller's `shard_map` along which any leaf differs between devices."""
    leaves = jax.tree.leaves(tree)
    return frozenset().union(*(jax.typeof(leaf).manual_axis_type.varying for leaf in leaves))


def varying(array: Array, axes: frozenset[str]) -> Array:
    missing = tuple(sorted(axes - varying_axes(array)))
    return lax.pcast(array, missing, to="varying") if missing else array


def fenced(function: Callable[..., Array], like: Array, *operands: Any) -> Array:
    """`function(*operands)`, shaped as `like`, with its operands and result stored first.

    XLA's CPU compiler ignores barriers, fuses a loop's slicing into the tile, and then cannot
    vectorise it. It fuses nothing across a branch.
    """
    taken = lax.optimization_barrier(jnp.array(True))
    return lax.cond(
        taken, jax.checkpoint(function), lambda *_: full(like.shape, 0, like), *operands
    )


def recomputed(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps only its inputs for the backward pass, also when that is differentiated in turn."""
    return jax.checkpoint(jax.checkpoint(function))
