"""Threads, memory and interruption."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import gramian as gm
from gramian._core.options import overridden
from gramian._engines.blas import _libraries, serial_blas
from gramian._engines.host.numpy import choice
from gramian._engines.threads import available_threads
from tests import datasets

pytestmark = pytest.mark.threaded_blas

KERNEL = gm.RBF(lengthscale=1)
X, Y = datasets.points("normal", 1500, 1300, 5, np.float64)


@pytest.fixture(autouse=True)
def _on_numpy():
    _libraries.cache_clear()  # an earlier test may have loaded SciPy's own BLAS since
    with overridden(backend="numpy"):
        yield


def spy(on_tile):
    class Spy(gm.Radial):
        def profile(self, r2, xp):
            values = xp.where(r2 >= 0, xp.exp(-r2 / 2), 0.0)  # a mask makes it run on each tile
            if isinstance(r2, np.ndarray):
                on_tile()
            return values

    return Spy()


def blas_threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def test_a_limit_on_blas_limits_the_engine():
    seen = set()
    with threadpool_limits(1):
        spy(lambda: seen.add(threading.get_ident()))(X, Y)
    assert seen == {threading.get_ident()}


def test_sampling_the_data_does_not_wake_blas_threads(monkeypatch):
    seen = []

    class Watched(np.ndarray):
        def __matmul__(self, other):
            seen.extend(blas_threads())
            return np.asarray(self) @ np.asarray(other)

    sample = choice._sample
    monkeypatch.setattr(choice, "_sample", lambda *args: sample(*args).view(Watched))
    x, y = datasets.points("wide", 300, 300, 784, np.float32)
    with threadpool_limits(2):
        assert KERNEL.lazy(x, y).plan.formulation == "expansion"
    assert set(seen) == {1}


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_affinity_limits_the_engine():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        assert available_threads() == 1
    finally:
        os.sched_setaffinity(0, cores)


def test_concurrent_calls_give_the_same_bits_and_restore_blas():
    matrix = KERNEL.lazy(X)
    before, expected = blas_threads(), matrix @ X
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: matrix @ X, range(8)))
    assert all((result == expected).all() for result in results)
    assert blas_threads() == before


def test_blas_is_serial_on_every_thread_whichever_thread_called_before():
    before, seen = blas_threads(), []
    kernel = spy(lambda: seen.extend(blas_threads()))
    KERNEL(X, Y)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(kernel, X, Y, backend="numpy").result()
        kernel(X, Y)
    assert set(seen) == {1}
    assert blas_threads() == before


def test_a_call_leaves_other_threads_free_to_limit_blas():
    def limited():
        with threadpool_limits(1):
            return blas_threads()

    KERNEL(X, Y)
    with ThreadPoolExecutor(1) as pool:
        assert set(pool.submit(limited).result()) == {1}


def test_blas_stays_serial_until_the_last_overlapping_call_ends():
    before, entered, may_leave = blas_threads(), threading.Event(), threading.Event()

    def outlast():
        with serial_blas():
            entered.set()
            assert may_leave.wait(60)
            return blas_threads()

    with ThreadPoolExecutor(1) as pool:
        with serial_blas():
            later = pool.submit(outlast)
            assert entered.wait(60)
        may_leave.set()
        assert set(later.result()) == {1}
        assert blas_threads() == before


def test_the_symmetric_matrix_takes_about_half_the_tiles():
    counts = []
    for other in (None, X):
        calls = []
        with overridden(tile=(100, 100)):
            spy(lambda calls=calls: calls.append(1))(X, other)
        counts.append(len(calls))
    assert counts == [15 * 16 // 2, 15 * 15]


@pytest.mark.parametrize("fault", [KeyboardInterrupt, RuntimeError])
def test_an_interruption_stops_every_thread_and_marks_the_output(fault):
    calls, out, before = [], np.zeros((len(X), len(Y))), blas_threads()

    def fail_once():
        calls.append(1)
        if len(calls) == 3:
            raise fault

    with overridden(tile=(20, 20), threads=2), pytest.raises(fault):
        spy(fail_once)(X, Y, out=out)
    assert len(calls) < 500  # of 4,875
    assert np.isnan(out[-1, -1])
    assert blas_threads() == before
