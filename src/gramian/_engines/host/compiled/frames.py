"""The arguments of compiled code: packed by Python, and read by name in the code.

A stray pointer kills the process, so every array's address comes from `located` or `Scratch`.
"""

import ctypes
import math
import struct
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gramian._arrays.libraries import FLOAT64, INT64
from gramian._arrays.memory import CACHE_LINE
from gramian._engines.host.compiled import jit
from gramian._engines.host.compiled.ir import Module, Pointer, Type, Value
from gramian._engines.host.compiled.registers import Registers
from gramian._engines.host.tiles import is_passable


@dataclass(frozen=True)
class Rows:
    """The kind of a matrix field, which is an address and a row stride."""

    dtype: np.dtype | None = None  # if not that of the numbers
    shape: tuple[int | str, ...] = ()

    def __getitem__(self, shape: tuple[int | str, int | str]) -> "Rows":
        """Each size is a number, or a name that stands for one size throughout the frame."""
        return Rows(self.dtype, shape)


INTEGER, NUMBER, WIDE_NUMBER, FUNCTION = "integer", "number", "wide number", "function"
MATRIX, WIDE_MATRIX, INDEX_MATRIX = Rows(), Rows(FLOAT64), Rows(INT64)
ABSENT = 0, 0
T = TypeVar("T")

_FORMATS: dict[str | Rows, str] = {INTEGER: "q", NUMBER: "d", WIDE_NUMBER: "d", FUNCTION: "Q"}
_MOST_KEPT_BYTES = 4 << 20


class Matrix(NamedTuple):
    start: Pointer
    stride: Value

    def row(self, index: Any) -> Pointer:
        return self.start + self.stride * index

    def numbers(self, count: int, row: Any = 0) -> list[Value]:
        return [(self.row(row) + column).load() for column in range(count)]

    @property
    def is_given(self) -> Value:
        return self.start.is_given


class Frame:
    def __init__(self, **fields: str | Rows) -> None:
        self._fields, formats = fields, ""
        self._scalars, self._matrices = list[tuple[int, str]](), list[tuple[Any, ...]]()
        for name, kind in fields.items():
            if isinstance(kind, Rows):
                self._matrices.append((kind.dtype, *(kind.shape or ((name, 0), (name, 1)))))
            else:
                self._scalars.append((len(formats), name))
            formats += _FORMATS.get(kind, "Qq")
        self._fixed = {n: n for _, *shape in self._matrices for n in shape if isinstance(n, int)}
        self.pack, self.slots = struct.Struct(f"={formats}").pack, len(formats)

    def fill(self, dtype: np.dtype, *matrices: Any, **named: Any) -> bytes:
        """A matrix is an array, None or a field. Others are `named`, or a size of the arrays.

        It takes twice as long as `pack`, which shows where a job makes many short calls.
        """
        known, slots = self._fixed | named, list[Any]()
        for (own, rows, columns), array in zip(self._matrices, matrices, strict=True):
            if isinstance(array, np.ndarray):
                height, width = array.shape
                shape = known.setdefault(rows, height), known.setdefault(columns, width)
                array = located(array, dtype if own is None else own, shape)
            slots += array or ABSENT
        for slot, name in self._scalars:
            slots.insert(slot, known[name])
        return self.pack(*slots)

    def read(self, frame: Pointer, element: str) -> SimpleNamespace:
        """`element` is the type of numbers. `end` points to whatever follows the frame."""
        fields, slots = dict[str, Any](), (frame + slot for slot in range(self.slots))
        for name, kind in self._fields.items():
            held = "ptr" if kind == FUNCTION or isinstance(kind, Rows) else "i64"
            fields[name] = value = Pointer(next(slots).address, held).load()
            if kind in (NUMBER, WIDE_NUMBER):
                fields[name] = value.reinterpreted().to(element if kind == NUMBER else "double")
            elif isinstance(kind, Rows):
                own = element if kind.dtype is None else Type.of(kind.dtype).element
                fields[name] = Matrix(Pointer(value, own), next(slots).load())
        return SimpleNamespace(**fields, end=frame + self.slots)

    def routine(
        self, write: Callable[..., None], registers: Registers, *form: Hashable
    ) -> jit.Routine:
        """The code that write(code, fields, registers, *form) makes, for this frame."""
        return jit.compiled(self._module, write, registers, *form)

    def _module(self, write: Callable[..., None], registers: Registers, *form: Hashable) -> Module:
        module = registers.module()
        with module.function("run") as (code, (address,)):
            write(code, self.read(Pointer(address, "i64"), registers.element), registers, *form)
        return module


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
