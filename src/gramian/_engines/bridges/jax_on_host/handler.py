"""The one function that XLA's programs call on the host, as `xla/ffi/api/c_api.h` lays it out.

A program holds only a number, which stands for a Python function in this process.
"""

import atexit
import ctypes
import functools
import hashlib
import math
import mmap
import os
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from ctypes import POINTER, c_int32, c_int64, c_size_t, c_void_p
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np

from gramian._engines.host.compiled import jit
from gramian._engines.host.compiled.ir import Module

# Reads its first arrays, and fills its second. It must not call JAX, which can deadlock.
Fill: TypeAlias = Callable[[Sequence[np.ndarray], Sequence[np.ndarray]], None]

_NAME = "gramian_on_host"
_OK, _CANCELLED, _UNKNOWN = 0, 1, 2
_MESSAGE_BYTES = 2048
_LEAST_HUGE_BYTES = 4 << 20


class _Entry(NamedTuple):
    identity: object
    fill: Fill
    inputs: Sequence[Any]  # each with a shape and a dtype
    results: Sequence[Any]


# Never emptied: a compiled program may run long after all else that knew of its function is gone.
_entries: dict[int, _Entry] = {}
_lock = threading.Lock()


def lowered(context: Any, arrays: Sequence[Any], identity: Hashable, fill: Fill) -> Any:
    """The custom call. Functions of equal `identity` must be interchangeable."""
    types = [[(t.shape, t.dtype) for t in side] for side in (context.avals_in, context.avals_out)]
    entry = _Entry((identity, types), fill, context.avals_in, context.avals_out)
    # The same in every process, so that JAX's persistent cache serves the program.
    key = int.from_bytes(hashlib.sha256(repr(entry.identity).encode()).digest()[:7])
    with _lock:
        _register()
        while _entries.setdefault(key, entry).identity != entry.identity:
            key += 1
    return jax.ffi.ffi_lowering(_NAME)(context, *arrays, key=np.int64(key))


class _Buffer(ctypes.Structure):
    _fields_ = (("head", c_void_p * 2), ("dtype", c_int32), ("data", c_void_p))


class _Buffers(ctypes.Structure):
    _fields_ = (("head", c_void_p * 4), ("each", POINTER(POINTER(_Buffer))))


class _Scalar(ctypes.Structure):
    _fields_ = (("dtype", c_int32), ("value", POINTER(c_int64)))


class _Frame(ctypes.Structure):
    _fields_ = (
        ("head", c_void_p * 5),
        ("inputs", _Buffers),
        ("results", _Buffers),
        ("attribute_names", c_void_p * 5),
        ("attributes", POINTER(POINTER(_Scalar))),
    )


def _views(buffers: _Buffers, types: Sequence[Any]) -> list[np.ndarray]:
    def view(place: int, like: Any) -> np.ndarray:
        memory = ctypes.c_char * (math.prod(like.shape) * like.dtype.itemsize)
        data = memory.from_address(buffers.each[place][0].data)
        return np.frombuffer(data, like.dtype).reshape(like.shape)

    return [view(place, like) for place, like in enumerate(types)]


_libc = ctypes.CDLL("ucrtbase" if os.name == "nt" else None)
_Environment = c_int64 * 16  # room for any system's fenv_t
_usual = _Environment()
_libc.fegetenv(_usual)


def _ask_for_huge_pages(array: np.ndarray) -> None:
    """As NumPy does. Faulting in small pages takes three times as long as computing a matrix."""
    if array.nbytes >= _LEAST_HUGE_BYTES and (advice := getattr(mmap, "MADV_HUGEPAGE", None)):
        skipped = -array.ctypes.data % mmap.PAGESIZE
        start, size = c_void_p(array.ctypes.data + skipped), c_size_t(array.nbytes - skipped)
        _libc.madvise(start, size, advice)


@ctypes.CFUNCTYPE(None, POINTER(_Frame), POINTER(c_int32), c_void_p)
def _call(pointer: Any, code: Any, message: int) -> None:
    # XLA's threads flush subnormal numbers to zero, and a helper started here would inherit that.
    frame, theirs = pointer[0], _Environment()
    _libc.fegetenv(theirs)
    _libc.fesetenv(_usual)
    try:
        entry = _entries.get(frame.attributes[0][0].value[0])
        if entry is None:
            raise LookupError("this program was traced in another process; use backend='jax'")
        results = _views(frame.results, entry.results)
        for result in results:
            _ask_for_huge_pages(result)
        entry.fill(_views(frame.inputs, entry.inputs), results)
        code[0] = _OK
    except BaseException as error:
        text = f"gramian, on the host: {type(error).__name__}: {error}".encode()
        text = text[: _MESSAGE_BYTES - 1].decode(errors="ignore").encode() + b"\0"
        ctypes.memmove(message, text, len(text))
        code[0] = _UNKNOWN
    finally:
        _libc.fesetenv(theirs)


class _Gate(ctypes.Structure):
    _fields_ = (("calls", c_int64), ("function", c_void_p))  # those under way; null once closed


_gate = _Gate(0, ctypes.cast(_call, c_void_p))

# In machine code, so that a call is an error unless Python says otherwise: Ctrl-C may strike before
# its first line, and the interpreter may have shut down. Asked for its version, it says 0.1.
_HANDLER = """
define ptr @handle(ptr %frame) {{
  %error = alloca {{i64, ptr, ptr, i32}}
  %message = alloca [{message_bytes} x i8]
  %extension.at = getelementptr ptr, ptr %frame, i64 1
  %extension = load ptr, ptr %extension.at
  %is.plain = icmp eq ptr %extension, null
  br i1 %is.plain, label %enter, label %extended
extended:
  %kind.at = getelementptr i64, ptr %extension, i64 1
  %kind = load i32, ptr %kind.at
  %asks.version = icmp eq i32 %kind, 1
  br i1 %asks.version, label %version, label %enter
version:
  %metadata.at = getelementptr ptr, ptr %extension, i64 3
  %metadata = load ptr, ptr %metadata.at
  %version.at = getelementptr i64, ptr %metadata, i64 1
  store {{i64, ptr, i32, i32, i32}} {{i64 24, ptr null, i32 0, i32 1, i32 0}}, ptr %version.at
  ret ptr null
enter:
  store {{i64, ptr, ptr, i32}} {{i64 28, ptr null, ptr null, i32 {cancelled}}}, ptr %error
  %message.at = getelementptr ptr, ptr %error, i64 2
  store ptr %message, ptr %message.at
  store i8 0, ptr %message
  %code.at = getelementptr ptr, ptr %error, i64 3
  %calls = inttoptr i64 {gate} to ptr
  %before = atomicrmw add ptr %calls, i64 1 seq_cst
  %function.at = getelementptr i64, ptr %calls, i64 1
  %function = load atomic ptr, ptr %function.at seq_cst, align 8
  %is.closed = icmp eq ptr %function, null
  br i1 %is.closed, label %leave, label %call
call:
  call void %function(ptr %frame, ptr %code.at, ptr %message)
  br label %leave
leave:
  %after = atomicrmw sub ptr %calls, i64 1 seq_cst
  %code = load i32, ptr %code.at
  %is.ok = icmp eq i32 %code, 0
  br i1 %is.ok, label %ok, label %failed
ok:
  ret ptr null
failed:
  %api.at = getelementptr ptr, ptr %frame, i64 2
  %api = load ptr, ptr %api.at
  %create.at = getelementptr ptr, ptr %api, i64 6
  %create = load ptr, ptr %create.at
  %made = call ptr %create(ptr %error)
  ret ptr %made
}}"""


def _write() -> Module:
    module = Module(register=(0, ""))
    gate = ctypes.addressof(_gate)
    text = _HANDLER.format(message_bytes=_MESSAGE_BYTES, cancelled=_CANCELLED, gate=gate)
    module.functions["handle"] = [text]
    return module


@functools.cache
def _register() -> None:
    routine = jit.compiled(_write)
    for kept in (routine, _gate):  # XLA may use them until the process ends
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))
    handler = ctypes.CFUNCTYPE(c_void_p, c_void_p)(routine.addresses["handle"])
    jax.ffi.register_ffi_target(_NAME, jax.ffi.pycapsule(handler), platform="cpu")
    atexit.register(_close)


def _close() -> None:
    """JAX runs programs in the background, where they may outlast the interpreter."""
    _gate.function = None
    while True:
        time.sleep(0.001)
        if not _gate.calls:
            return
