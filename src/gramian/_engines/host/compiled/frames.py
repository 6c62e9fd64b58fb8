"""The arguments of compiled code: packed by Python, and read by name in the code.

A stray pointer kills the process, so every array's address comes from `located` or `Scratch`.
"""

import ctypes
import math
import struct
import threading
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gramian._arrays.memory import CACHE_LINE
from gramian._engines.host.compiled.ir import ADDRESS, Pointer, Type, Value
from gramian._engines.host.tiles import is_passable

# A field is an index, a number or a function; or a matrix, which is an address and a row stride.
INTEGER, NUMBER, WIDE_NUMBER, FUNCTION = "integer", "number", "wide number", "function"
MATRIX, WIDE_MATRIX, INDEX_MATRIX = "matrix", "double", "i64"
ABSENT = 0, 0
T = TypeVar("T")

_FORMATS = {INTEGER: "q", NUMBER: "d", WIDE_NUMBER: "d", FUNCTION: "Q"}
_MOST_KEPT_BYTES = 4 << 20


class Matrix(NamedTuple):
    start: Pointer
    stride: Value

    def row(self, index: Any) -> Pointer:
        return self.start + self.stride * index

    @property
    def is_given(self) -> Value:
        return self.start.is_given


class Frame:
    def __init__(self, **fields: str) -> None:
        self._fields = fields
        layout = struct.Struct("=" + "".join(_FORMATS.get(kind, "Qq") for kind in fields.values()))
        self.pack, self.slots = layout.pack, layout.size // 8

    def read(self, frame: Pointer, element: str) -> SimpleNamespace:
        """`element` is the type of numbers, and of matrices that do not name another."""
        fields, slots = {}, (frame + slot for slot in range(self.slots))
        for name, kind in self._fields.items():
            slot = next(slots)
            value: Any = slot.load()
            if kind in (NUMBER, WIDE_NUMBER):
                value = value.reinterpreted().to(element if kind == NUMBER else "double")
            elif kind != INTEGER:
                value = slot.address.code.value(ADDRESS, f"load ptr, {slot.address}, align 1")
            if kind not in _FORMATS:
                start = Pointer(value, element if kind == MATRIX else kind)
                value = Matrix(start, next(slots).load())
            fields[name] = value
        return SimpleNamespace(**fields)


def numbers(frame: Pointer, count: int, kind: Type) -> list[Value]:
    return [(frame + slot).load().reinterpreted().to(kind.element) for slot in range(count)]


def located(array: np.ndarray, dtype: np.dtype, shape: Sequence[int]) -> tuple[int, int]:
    """A matrix field. The caller keeps the array alive until the code has run."""
    if array.shape == shape and array.dtype == dtype and array.flags.carray and array.size:
        # A quarter of the time that `array.ctypes` takes.
        return ctypes.addressof(ctypes.c_char.from_buffer(array)), shape[1]
    if array.shape != shape or not is_passable(array, dtype):
        raise AssertionError(
            f"compiled code needs {dtype} rows of shape {shape}, "
            f"got {array.dtype} of shape {array.shape} and strides {array.strides}"
        )
    return array.ctypes.data, array.strides[0] // dtype.itemsize


def on_cache_line(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Zeros, none of whose vectors straddles two lines."""
    size = math.prod(shape)
    room = np.zeros(size + CACHE_LINE, dtype)
    return room[-room.ctypes.data % CACHE_LINE // dtype.itemsize :][:size].reshape(shape)


class _Kept(threading.local):
    """Fresh pages cost more than a small job, so each thread keeps its memory between calls."""

    memory, address = np.empty(0, np.uint8), 0


_kept = _Kept()


class Scratch:
    """Working memory for one run of the code, handed out in parts that start on a cache line."""

    def __init__(self, size: int, dtype: np.dtype) -> None:
        memory, address = _kept.memory, _kept.address
        if size > len(memory):
            memory = np.empty(size, np.uint8)
            address = memory.ctypes.data
            if size <= _MOST_KEPT_BYTES:
                _kept.memory, _kept.address = memory, address
        self._alive: list[Any] = [memory]
        self._itemsize = dtype.itemsize
        self._next, self._end = address, address + size

    def take(self, numbers: int) -> int:
        start = self._next + -self._next % CACHE_LINE
        self._next = start + numbers * self._itemsize
        if self._next > self._end:
            raise AssertionError("compiled code needs more working memory than was set aside")
        return start

    def keep(self, array: T) -> T:
        """Keeps a temporary alive until the code has run."""
        self._alive.append(array)
        return array
