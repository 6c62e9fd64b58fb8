"""Which library an array belongs to, and the few operations the Array API leaves out."""

import contextlib
import importlib
import math
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, TypeAlias, TypeVar

import array_api_compat
import numpy as np

from gramian._arrays.tensors import detached, full_matmul, is_paused, is_tensor, is_transformed

Array: TypeAlias = Any
Namespace: TypeAlias = Any
Library: TypeAlias = Literal["host", "jax", "dask", "other"]
T = TypeVar("T")

FLOAT32, FLOAT64, INT64 = np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.int64)
SERIAL_DOT = 1 << 13  # terms that BLAS sums without waking its threads
_HOST_TYPES = np.ndarray, float, np.generic
_TORCH_NAMESPACE = "array_api_compat.torch"
# By type, since a small call asks a hundred times.
_libraries: dict[type, Library] = dict.fromkeys((np.ndarray, float, type(None)), "host")


def is_sparse(value: object) -> bool:
    # Only a module that is already imported can have made the value.
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and type(value) is not np.ndarray and sparse.issparse(value)


def is_tracer(value: object) -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(value, jax.core.Tracer)


def is_tracked(value: object) -> bool:
    """Whether the value is traced or asks for gradients, though they may be switched off now."""
    if type(value) is float:
        return False
    return is_tracer(value) or getattr(value, "requires_grad", False) or is_transformed(value)


def must_stay(value: object) -> bool:
    """Whether reading the value on the host would cut it off from a gradient or a trace."""
    return is_tracked(value) and not is_paused(value)


def frozen(value: Array) -> Array:
    """The same value, with no derivative."""
    return sys.modules["jax"].lax.stop_gradient(value) if is_tracer(value) else detached(value)


def known(flag: Array) -> bool | None:
    """None if the value is traced, or waits to be computed."""
    if type(flag) is bool:
        return flag
    value = number(flag)
    return bool(value) if type(value) is float else None


def number(value: Array) -> Any:
    """As a float; or as it is, if it is traced or waits to be computed."""
    try:
        return value if library_of(value) == "dask" else float(value)
    except (TypeError, RuntimeError):  # from JAX's tracers, and from PyTorch's
        return value


def library_of(value: object) -> Library:
    """NumPy arrays, sparse matrices and anything NumPy must convert are "host"."""
    kind = type(value)
    if kind not in _libraries:
        if (library := _library_of(value)) == "host" and not is_sparse(value):
            return library
        _libraries[kind] = library
    return _libraries[kind]


def _library_of(value: object) -> Library:
    if isinstance(value, _HOST_TYPES):
        return "host"
    if is_tensor(value):
        return "other"
    if is_tracer(value) or array_api_compat.is_jax_array(value):
        return "jax"
    if array_api_compat.is_dask_array(value):
        return "dask"
    return "other" if array_api_compat.is_array_api_obj(value) else "host"


def namespace_of(array: Array) -> Namespace:
    library = library_of(array)
    if library in ("host", "jax"):
        return np if library == "host" else sys.modules["jax"].numpy
    if is_tensor(array):  # a call asks dozens of times, and `array_namespace` is slow
        return sys.modules.get(_TORCH_NAMESPACE) or importlib.import_module(_TORCH_NAMESPACE)
    return array_api_compat.array_namespace(array)


def device_of(array: Array) -> Any:
    """The `device=` for arrays made to go with this one; JAX and Dask place them unasked."""
    return array_api_compat.device(array) if library_of(array) == "other" else None


def keeping_float64(library: Library, dtype: np.dtype) -> contextlib.AbstractContextManager[Any]:
    """A scope in which `library` does not narrow `dtype`."""
    if library == "jax" and dtype == FLOAT64:
        return sys.modules["jax"].enable_x64(True)
    return contextlib.nullcontext()


def layout_of(array: Any) -> Any:
    """All about a NumPy array but its values. Of any other kind, only its type."""
    if type(array) is not np.ndarray:
        return type(array)
    return array.shape, array.strides, array.dtype, array.flags.aligned


def spans(stop: int, step: int, start: int = 0) -> list[slice]:
    return [slice(i, min(i + step, stop)) for i in range(start, stop, step)]


def even_step(size: int, limit: int) -> int:
    """The step, at most `limit`, that cuts `size` into the fewest and most equal parts."""
    return max(1, math.ceil(size / max(1, math.ceil(size / limit))))


def rounded_up(size: Any, multiple: int) -> Any:
    """For Python's integers, arrays of them, and those of compiled code."""
    return (size + (multiple - 1)) // multiple * multiple


def length(span: slice) -> int:
    return span.stop - span.start


def strip_of(array: Array, span: slice) -> Array:
    """A run of its rows. Sharded arrays cannot be sliced, even whole."""
    if array is None or length(span) == array.shape[0]:
        return array
    return array[span] if is_sparse(array) else array[span, ...]


def total(values: Array, axis: int | None = None) -> Array:
    return namespace_of(values).sum(values, axis=axis)


def host_block(array: Array, span: slice, dtype: np.dtype) -> np.ndarray:
    """Rows of a host array, dense, contiguous and in `dtype`. It may be a view: never write."""
    block = array[span]
    block = np.ascontiguousarray(block.toarray() if is_sparse(block) else block, dtype=dtype)
    # Arrays that came over a network may be unaligned, and would round differently in a product.
    return block if block.flags.aligned else block.copy()


def fold_pairwise(merge: Callable[[T, T], T], parts: Iterable[T]) -> T:
    """Merge in order as a balanced tree, so rounding error and memory grow as the log."""
    pending: list[T] = []
    for count, part in enumerate(parts, 1):
        while count % 2 == 0:
            part, count = merge(pending.pop(), part), count // 2
        pending.append(part)
    total = pending.pop()
    while pending:
        total = merge(pending.pop(), total)
    return total


def matmul(a: Array, b: Array, xp: Namespace) -> Array:
    """`a @ b` in the operands' full precision: JAX would use TF32 on a GPU.

    Stacks of matrices must have the same leading axes.
    """
    if xp.__name__ != "jax.numpy":
        return full_matmul(a, b) if is_tensor(a) else a @ b
    # jnp.matmul names its dtype, which a later vmap narrows with x64 off.
    stack = tuple(range(b.ndim - 2))
    axes = ((a.ndim - 1,), (len(stack),)), (stack, stack)
    return sys.modules["jax"].lax.dot_general(a, b, axes, precision="highest")


def along_last_axis(values: Array, ndim: int) -> Array:
    """A vector with leading axes added, since JAX may be set not to add them. Others pass."""
    return values[(*[None] * (ndim - 1), ...)] if getattr(values, "ndim", 0) == 1 else values


def join(parts: Sequence[Array], axis: int, xp: Namespace) -> Array:
    return parts[0] if len(parts) == 1 else xp.concat(list(parts), axis=axis)
