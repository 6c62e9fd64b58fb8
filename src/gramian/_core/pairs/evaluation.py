"""Runs a program on the arrays of any library, and on symbolic ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gramian._arrays.libraries import FLOAT64, Array, Namespace, device_of
from gramian._core.expression import Fold, Node
from gramian._core.functions import FUNCTIONS
from gramian._core.pairs.program import COUNTED, NUMBERS, SUMS, Program, Read, X
from gramian._core.pairs.symbolic import Symbolic
from gramian._core.statistics import Pairs


def evaluated(program: Program, pairs: Pairs, leaves: Sequence[Any], xp: Namespace) -> list[Array]:
    """A tile for each result. Those of a vector have a first axis for their entries."""
    shape = np.broadcast_shapes(tuple(pairs.x.shape[1:]), tuple(pairs.y.shape[1:]))
    results = zip(results_of(program, pairs, leaves, xp), program.pieces, strict=True)
    tiles = [xp.broadcast_to(value, (length, *shape)) for value, length in results]
    return tiles if program.is_vector else [tile[0, ...] for tile in tiles]


def results_of(program: Program, pairs: Pairs, leaves: Sequence[Any], xp: Namespace) -> list[Array]:
    """Each has a first axis for its run, and may not yet be broadcast along any axis."""
    # While code is written, parameters keep all their digits until they meet a point.
    dtype = FLOAT64 if isinstance(pairs.x, Symbolic) else pairs.dtype
    device, ones = None if xp is np else device_of(pairs.x), (1,) * (pairs.x.ndim - 1)

    def numbers(given: Any) -> Array:
        is_plain = isinstance(given, float | tuple | np.ndarray)
        return xp.asarray(given, dtype=dtype, device=device) if is_plain else given

    def read(read: Read) -> Array:
        source, places = read
        if source == NUMBERS:
            return xp.reshape(numbers(places), (-1, *ones))
        if source == COUNTED:
            return xp.astype(pairs.counted, dtype)[None, ...]
        if source == SUMS:
            return pairs.sums[places[0]][None, ...]
        whole = pairs.x if source == X else pairs.y
        if isinstance(source, int):
            whole = xp.reshape(numbers(leaves[source]), (-1, *ones))
        if isinstance(places, range):
            return whole[places.start : places.stop, ...]
        return xp.take(whole, xp.asarray(places, device=device), axis=0)

    def apply(node: Node, given: list[Any]) -> Array:
        operation, arguments = node.operation, list(map(numbers, given))
        if not isinstance(operation, Fold):
            name = FUNCTIONS[operation].name if operation in FUNCTIONS else operation.__name__
            return (operation if xp is np else getattr(xp, name))(*arguments)
        if operation.merge is np.maximum:
            return xp.max(arguments[0], axis=0, keepdims=True)
        if isinstance(arguments[0], np.ndarray):  # along this axis NumPy adds term by term
            wide = np.promote_types(dtype, FLOAT64)
            return np.sum(arguments[0], axis=0, keepdims=True, dtype=wide).astype(dtype)
        return xp.sum(arguments[0], axis=0, keepdims=True)

    values = program.values(read, apply)
    return [numbers(values[place]) for place in program.results]
