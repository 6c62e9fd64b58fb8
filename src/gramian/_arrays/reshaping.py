"""Small steps around an engine, on arrays whose sizes may differ in every call.

JAX compiles even an index for each new shape, and keeps thousands of those programs at a megabyte
each. Here only the latest few are kept.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

from gramian._arrays.libraries import Array, is_tracer, library_of, namespace_of

_PROGRAMS_KEPT = 64


def for_any_shape(function: Callable[..., Array]) -> Callable[..., Array]:
    """`function` takes an array or a tuple of them, and then hashable settings."""

    @functools.wraps(function)
    def call(given: Any, *settings: Any) -> Array:
        arrays = given if type(given) is tuple else (given,)
        if library_of(arrays[0]) != "jax" or any(map(is_tracer, arrays)):
            return function(given, *settings)
        return _program(function, settings, tuple((a.shape, a.dtype) for a in arrays))(given)

    return call


@functools.lru_cache(maxsize=_PROGRAMS_KEPT)
def _program(function: Callable[..., Array], settings: Any, types: Any) -> Callable[..., Array]:
    # JAX frees what it compiled for a function along with that function.
    return sys.modules["jax"].jit(lambda given: function(given, *settings))


@for_any_shape
def as_column(vector: Array) -> Array:
    return vector[..., None]


@for_any_shape
def only_column(matrix: Array) -> Array:
    return matrix[..., 0]


@for_any_shape
def transposed(matrix: Array) -> Array:
    return matrix.T if matrix.ndim == 2 else matrix.mT


@for_any_shape
def joined(matrices: tuple[Array, ...]) -> Array:
    return namespace_of(matrices[0]).concat(list(matrices), axis=1)
