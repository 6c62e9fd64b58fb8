"""Checks of the vectors and weights that a reduction takes."""

from typing import Any

import numpy as np

from gramian._arrays.inputs import as_array, require_finite
from gramian._arrays.libraries import Array, frozen, is_sparse, known, namespace_of
from gramian._arrays.magnitudes import about_largest
from gramian._arrays.placement import ReadByRows, Workspace
from gramian._arrays.reshaping import for_any_shape, transposed
from gramian._arrays.spoiling import is_sound
from gramian._core.reductions import LogSumExp
from gramian._core.reductions.logsumexp import log_of


def checked_vectors(vectors: Any, name: str, size: int, from_left: bool) -> Array:
    """With a row for each column of the matrix, so transposed if it multiplies from the left."""
    given = as_array(vectors, name)
    shape = tuple(given.shape)
    if not shape or shape[-1 if from_left or len(shape) == 1 else -2] != size:
        wide, one = (f"r, {size}", "..., None, :") if from_left else (f"{size}, r", "..., None")
        raise ValueError(
            f"{name} must have shape ({size},) or ({wide}), got {shape}; "
            f"batch axes go before those two, so a batch of vectors is {name}[{one}]"
        )
    require_finite(given, name)
    given = transposed(given) if from_left and given.ndim > 1 else given
    return ReadByRows([given.tocsr()], given.dtype) if is_sparse(given) else given


def with_room_to_sum(vectors: Array, size: int, space: Workspace) -> tuple[Array, Any]:
    """In a unit in which a sum of `size` of them cannot overflow, and that unit; None for 1.

    It is NaN for a column with a bad value, which an engine may have skipped.
    """
    room = 2.0 ** (size.bit_length() + 1)
    largest = about_largest(vectors) if 0 not in vectors.shape else 0.0
    largest = largest if type(largest) is float else space.cast(largest)
    is_large, is_good = largest > float(np.finfo(space.dtype).max) / room, is_sound(vectors)
    if known(is_large) is False and is_good:
        return vectors, None
    vectors = space.cast(np.asarray(vectors) if type(vectors) is ReadByRows else vectors)
    unit = 1 + (room - 1) * (is_large if type(largest) is float else space.cast(is_large))
    return vectors / unit, unit if is_good else unit + _zeros_or_nan(frozen(vectors))


@for_any_shape
def _zeros_or_nan(vectors: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return namespace_of(vectors).sum(0 * vectors, axis=-min(2, vectors.ndim), keepdims=True)


def checked_weights(
    weights: Any, log_weights: Any, size: int, on_jax: bool
) -> tuple[Array | None, bool]:
    """Whichever of the two was given, and whether they are logs."""
    if weights is not None and log_weights is not None:
        raise ValueError("give weights or log_weights, not both; add log(weights) to log_weights")
    name, given = ("weights", weights) if log_weights is None else ("log_weights", log_weights)
    if given is None:
        return None, False
    given = as_array(given, name)
    if tuple(given.shape)[-1:] != (size,):
        raise ValueError(
            f"{name} must have shape {(size,)}, got {tuple(given.shape)}; batch axes go first"
        )
    is_batch = isinstance(given, np.ndarray) and given.ndim > 1
    LogSumExp(log_weights is not None).check(given[..., None] if is_batch else given)
    if on_jax and log_weights is None and isinstance(given, np.ndarray) and given.dtype.kind == "f":
        least = np.min(given, where=given > 0, initial=1)
        if given.itemsize > 2 and least < np.finfo(given.dtype).tiny:  # XLA would take it for 0
            return log_of(given, np), True
    return given, log_weights is not None
