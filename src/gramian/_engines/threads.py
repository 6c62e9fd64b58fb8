"""Shares tasks between the calling thread and helpers."""

import contextlib
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from gramian._arrays.cgroups import core_quota
from gramian._engines.blas import callers_blas_threads, serial_blas, serial_blas_in_helper
from gramian._engines.pool import delegate

T = TypeVar("T")
R = TypeVar("R")

# NumPy copies strided rows shorter than its buffer in and out, at the price of a pass each way.
_UFUNC_BUFFER = 512


class _Stopped(Exception):
    """Unwinds a task whose call has failed or was interrupted."""


_current = threading.local()


def available_threads() -> int:
    """The cores this process may use, or the caller's limit on BLAS threads if that is lower."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(min(cores or 1, core_quota(), callers_blas_threads()))


def raise_if_stopped() -> None:
    """Tasks call this between tiles."""
    for stop in getattr(_current, "stops", ()):
        if stop:
            raise _Stopped


def map_in_threads(
    function: Callable[[T], R], items: Sequence[T], threads: int, uses_blas: bool = True
) -> list[R]:
    """As `share_out`, for a function that uses NumPy.

    BLAS is held to one thread underneath, unless the function is known not to use it.
    """
    if len(items) == 1 and not uses_blas:
        return [function(items[0])]

    # Overflow and underflow in a tile are expected, and dealt with where they matter.
    @np.errstate(all="ignore")
    def around(work: Callable[[], None], is_helper: bool) -> None:
        np.setbufsize(_UFUNC_BUFFER)  # until the errstate ends
        with serial_blas_in_helper() if uses_blas and is_helper else contextlib.nullcontext():
            work()

    with serial_blas() if uses_blas else contextlib.nullcontext():
        return share_out(function, items, threads, around)


def share_out(
    function: Callable[[T], R],
    items: Sequence[T],
    threads: int,
    around: Callable[[Callable[[], None], bool], None] = lambda work, is_helper: work(),
) -> list[R]:
    """`function` of each item, in order. The calling thread works too, so it sees Ctrl-C."""
    results: list[Any] = [None] * len(items)
    queue, taking = iter(range(len(items))), threading.Lock()
    failures: list[BaseException] = []
    outer = getattr(_current, "stops", ())

    def work() -> None:
        _current.stops = (*outer, failures)
        try:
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

    errands = []
    try:
        for _ in range(min(threads, len(items)) - 1):
            errands.append(delegate(lambda: around(work, True)))
        around(work, False)
        for errand in errands:
            errand.finish()
    except BaseException as error:
        failures.append(error)
        for errand in errands:
            errand.finish()
    if failures:
        raise failures[0]
    return results
