"""Runs tasks on short-lived threads, with BLAS held to one thread underneath.

No thread outlives a call, so there is no pool for `fork` to break.
"""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

# NumPy copies strided rows shorter than its buffer in and out, at the price of a pass each way.
_UFUNC_BUFFER = 512


class _Stopped(Exception):
    """Unwinds a task whose call has failed or was interrupted."""


class _BlasLimit:
    """One limit for all concurrent calls, since BLAS has one setting for the whole process."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._originals: list[tuple[Any, int]] = []
        self._callers_threads = 0

    def callers_threads(self) -> int:
        """What the caller allows BLAS, whether or not the limit is being held."""
        with self._lock:
            return self._callers_threads if self._holders else _blas_threads()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._callers_threads = _blas_threads()
                self._originals = [(blas, blas.num_threads) for blas in _blas().lib_controllers]
                for blas, _ in self._originals:
                    blas.set_num_threads(1)
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._restore()

    def _restore(self) -> None:
        for blas, count in self._originals:
            blas.set_num_threads(count)

    def forget_other_threads(self) -> None:
        self._lock = threading.Lock()
        if self._holders:
            self._holders = 0
            self._restore()


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _blas_threads() -> int:
    counts = [library.num_threads for library in _blas().lib_controllers]
    return min(filter(None, counts), default=sys.maxsize)


_limit = _BlasLimit()
_current = threading.local()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_limit.forget_other_threads)


def available_threads() -> int:
    """The cores this process may use, or the caller's limit on BLAS threads if that is lower."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _limit.callers_threads())


def serial_blas() -> contextlib.AbstractContextManager[None]:
    """For products before a threaded pass: BLAS threads, once woken, spin on for about 0.1 s."""
    return _limit.held()


def raise_if_stopped() -> None:
    """Tasks call this between tiles."""
    for stop in getattr(_current, "stops", ()):
        if stop:
            raise _Stopped


def map_in_threads(function: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """`function` of each item, in order. The calling thread works too, so it sees Ctrl-C."""
    results: list[Any] = [None] * len(items)
    queue = iter(range(len(items)))
    taking = threading.Lock()
    failures: list[BaseException] = []
    outer = getattr(_current, "stops", ())

    def work() -> None:
        _current.stops = (*outer, failures)
        try:
            # Overflow and underflow in a tile are expected, and dealt with where they matter.
            with np.errstate(all="ignore"):
                np.setbufsize(_UFUNC_BUFFER)  # until the errstate ends
                while not failures:
                    with taking:
                        index = next(queue, None)
                    if index is None:
                        return
                    results[index] = function(items[index])
        except BaseException as error:
            failures.append(error)
        finally:
            _current.stops = outer

    with serial_blas():
        helpers = []
        try:
            for _ in range(min(threads, len(items)) - 1):
                helper = threading.Thread(target=work, name="gramian")
                helper.start()
                helpers.append(helper)
            work()
            for helper in helpers:
                helper.join()
        except BaseException as error:
            failures.append(error)
            for helper in helpers:
                helper.join()
    if failures:
        raise failures[0]
    return results
