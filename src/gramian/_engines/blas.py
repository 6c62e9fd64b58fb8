"""Reads the caller's limit on BLAS threads, and holds BLAS to one thread under the engine's own."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController, threadpool_limits

from gramian._engines import accelerate

MOST_THREADED_ROWS = 11_000  # of a symmetric update


class _Libraries(NamedTuple):
    """The loaded BLAS libraries, by whom a limit applies to."""

    per_thread: ThreadpoolController
    process_wide: ThreadpoolController


@functools.cache
def _libraries() -> _Libraries:
    blas = ThreadpoolController().select(user_api="blas")
    paths: dict[bool, list[str]] = {True: [], False: []}
    for library in blas.info():
        api, layer = library["internal_api"], library.get("threading_layer")
        openmp = (api, layer) == ("openblas", "openmp") and sys.platform != "win32"
        paths[api == "mkl" or openmp].append(library["filepath"])
    return _Libraries(blas.select(filepath=paths[True]), blas.select(filepath=paths[False]))


def _lowest_limit(libraries: ThreadpoolController) -> int:
    counts = [library.num_threads for library in libraries.lib_controllers]
    return min(filter(None, counts), default=sys.maxsize)


class _ProcessWideLimit:
    """One limit for all concurrent calls: the first sets it, and the last lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._limiter: Any = None
        self._callers_threads = 0

    def callers_threads(self) -> int:
        with self._lock:
            if self._holders:
                return self._callers_threads
            return _lowest_limit(_libraries().process_wide)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._callers_threads = _lowest_limit(_libraries().process_wide)
                self._limiter = _libraries().process_wide.limit(limits=1)
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                self._leave()

    def _leave(self) -> None:
        # threadpoolctl obeys only the thread that set OpenBLAS's limit, until that thread leaves
        # a `with` block. So every call leaves one, and the last call's restores the limit.
        with _libraries().process_wide.limit(limits=None) if self._holders else self._limiter:
            pass

    def forget_other_threads(self) -> None:
        self._lock = threading.Lock()
        if self._holders:
            self._holders = 0
            self._leave()


_limit = _ProcessWideLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_limit.forget_other_threads)


def callers_blas_threads() -> int:
    """What the caller allows BLAS, even while other calls are holding it to one thread."""
    own = min(_lowest_limit(_libraries().per_thread), accelerate.callers_threads())
    return min(_limit.callers_threads(), own)


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Also for products before a threaded pass: BLAS threads, once woken, spin for about 0.1 s."""
    with _limit.held(), _libraries().per_thread.limit(limits=1), accelerate.serial():
        yield


@contextlib.contextmanager
def serial_blas_in_helper() -> Iterator[None]:
    """For a thread started under `serial_blas`, which a per-thread limit does not reach."""
    with _libraries().per_thread.limit(limits=1), accelerate.serial():
        yield


@contextlib.contextmanager
def symmetric_update(rows: int) -> Iterator[None]:
    """For `a @ a.T`, `potrf` and `potri`, wherever a caller sets the result's size.

    With threads, OpenBLAS's symmetric update overruns its buffer and corrupts memory, from between
    11,700 and 22,700 rows depending on the processor.
    """
    if rows <= MOST_THREADED_ROWS:
        yield
        return
    with serial_blas(), threadpool_limits(1, "blas"):  # the former may not know SciPy's BLAS
        yield
