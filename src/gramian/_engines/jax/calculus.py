"""Small helpers for writing derivative rules."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
from jax.custom_derivatives import SymbolicZero

Places: TypeAlias = tuple[int, ...]  # among the leaves of a tree


def moving_leaves(tangents: Any) -> tuple[Places, list[Any]]:
    """The places and values of the tangent leaves that are not known to be zero."""
    leaves = jax.tree.leaves(tangents)
    places = tuple(i for i, leaf in enumerate(leaves) if not isinstance(leaf, SymbolicZero))
    return places, [leaves[place] for place in places]


def with_leaves(tree: Any, places: Sequence[int], values: Sequence[Any]) -> Any:
    leaves, structure = jax.tree.flatten(tree)
    for place, value in zip(places, values, strict=True):
        leaves[place] = value
    return jax.tree.unflatten(structure, leaves)


def varied(
    function: Callable[[Any], Any], tree: Any, places: Sequence[int]
) -> tuple[Callable[..., Any], list[Any]]:
    """The function of only the leaves at `places`, and those leaves."""
    leaves = jax.tree.leaves(tree)
    return lambda *own: function(with_leaves(tree, places, own)), [leaves[p] for p in places]


def tangent_at(
    function: Callable[[Any], Any], primal: Any, places: Sequence[int], tangents: Sequence[Any]
) -> Any:
    """The derivative of `function` when only the leaves at `places` move."""
    return jax.jvp(*varied(function, primal, places), list(tangents))[1]


def tangent_of(function: Callable[[Any], Any], primal: Any, tangents: Any) -> Any:
    """Like `jax.jvp`, but spends nothing on symbolic zeros."""
    return tangent_at(function, primal, *moving_leaves(tangents))
