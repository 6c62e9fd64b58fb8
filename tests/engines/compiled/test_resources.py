"""Threads, fork, interruption and progress."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import gramian as gm
from gramian._core.options import overridden
from gramian._engines.host import execution
from gramian._engines.host.compiled import jit
from tests import datasets, oracle

pytestmark = pytest.mark.threaded_blas

KERNEL = gm.RBF(lengthscale=1)
X, Y = datasets.points("normal", 1400, 1300, 5, np.float64)


@pytest.fixture
def before_each_call(monkeypatch, compilations):
    """A list of functions that run whenever compiled code is about to."""
    hooks, run = [], jit.Routine.run
    monkeypatch.setattr(jit.Routine, "run", lambda *args: ([hook() for hook in hooks], run(*args)))
    return hooks


def test_a_limit_on_blas_limits_the_engine_on_a_repeated_call_too(before_each_call):
    seen = set()
    KERNEL(X, Y)
    before_each_call.append(lambda: seen.add(threading.get_ident()))
    with threadpool_limits(1):
        KERNEL(X, Y), KERNEL.lazy(X, Y).sum(), KERNEL.lazy(X).sum()
    assert seen == {threading.get_ident()}


def test_work_reaches_several_threads(before_each_call):
    both = threading.Barrier(2, timeout=60)
    seen = set()

    def meet():
        if threading.get_ident() not in seen:
            seen.add(threading.get_ident())
            both.wait()

    before_each_call.append(meet)
    with overridden(threads=2):
        KERNEL.lazy(X, Y).sum()
    assert len(seen) == 2


def test_threads_that_compile_and_compute_at_once_get_the_same_bits(compilations):
    def work(number):
        matrix = gm.Matern(nu=0.5 + number % 3).lazy(X)
        return matrix @ X, matrix.logsumexp()

    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(work, range(12)))
    for number, (product, logs) in enumerate(results):
        assert (product == results[number % 3][0]).all()
        assert (logs == results[number % 3][1]).all()
    oracle.assert_product(results[0][0][:9], oracle.matern(X[:9], X, 0.5), X)
    assert len(compilations) == 1 + 3 * 2


@pytest.mark.parametrize("symmetric", [False, True])
def test_an_interruption_stops_every_thread_and_marks_the_output(before_each_call, symmetric):
    calls, out = [], np.zeros((len(X), len(X)))

    def fail_once():
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt

    before_each_call.append(fail_once)
    with overridden(tile=(20, 20), threads=2), pytest.raises(KeyboardInterrupt):
        KERNEL(X, None if symmetric else X.copy(), out=out)
    assert len(calls) < 500  # of at least 2,485
    assert np.isnan(out[-1, -1])


def test_no_call_is_long_enough_to_hold_up_ctrl_c():
    for features in (1, 784):
        points = gm.Points._wrap(np.broadcast_to(np.ones(features), (10**7, features)))
        with overridden(skipping="never"):
            rows, columns = KERNEL.lazy(points, points).plan.tile
        assert rows * columns * (features + 10) < 5e9


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("features", [2, 100])
def test_out_of_any_layout_gets_the_whole_symmetric_matrix(order, features):
    x, _ = datasets.points("normal", 131, 1, features, np.float32)
    out = np.full((131, 131), 7, np.float32, order=order)
    with overridden(tile=(30, 50)):
        KERNEL(x, out=out)
    oracle.assert_entries(out, oracle.rbf(x, x))
    assert (out == out.T).all()


def test_the_symmetric_matrix_takes_about_half_the_pairs(before_each_call):
    x, counts = datasets.points("normal", 600, 1, 100, np.float64)[0], []
    before_each_call.append(lambda: counts.append(counts.pop() + 1))
    for other in (None, x):
        counts.append(0)
        with overridden(tile=(60, 60), threads=1):
            KERNEL.lazy(x, other).to_dense()
    assert counts == [10 * 11 // 2, 10 * 10]


@pytest.mark.parametrize("use", ["to_dense", "sum", "logsumexp"])
@pytest.mark.parametrize("symmetric", [False, True])
def test_progress_adds_up_to_every_pair(monkeypatch, use, symmetric):
    x, amounts = datasets.points("normal", 211, 1, 100, np.float64)[0], []
    monkeypatch.setattr(execution, "progress_bar", lambda *_: nullcontext(amounts.append))
    with overridden(tile=(30, 70)):
        getattr(KERNEL.lazy(x, None if symmetric else x, progress=True), use)()
    assert sum(amounts) == 211**2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_while_another_thread_compiles_can_compile():
    program = """
import os, signal, threading, numpy as np, gramian as gm
x = np.random.rand(900, 3)
gm.RBF(gamma=1)(x)
done = []
compiling = (gm.Polynomial(degree=d)(x).shape for d in range(2, 20))
busy = threading.Thread(target=done.extend, args=(compiling,))
busy.start()
for nu in (0.5, 1.5, 2.5):
    if (child := os.fork()) == 0:
        signal.alarm(30)
        k = gm.Matern(nu=nu)
        os._exit(0 if np.allclose(k(x), k(x, backend="numpy")) else 1)
    assert os.waitpid(child, 0)[1] == 0
busy.join()
assert len(done) == 18  # an error in a thread does not change the exit status
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", program], check=True, timeout=240)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_idle_helpers_are_gone_by_the_time_of_a_fork():
    program = """
import atexit, os, threading, numpy as np, gramian as gm
from gramian._core.options import overridden
with overridden(threads=4):
    K = gm.RBF(gamma=1).lazy(np.ones((2000, 3)))
assert K.sum() == 4e6 and threading.active_count() > 1
if os.fork() == 0:
    os._exit(0)
assert threading.active_count() == 1
atexit.register(lambda: os._exit(0 if K.sum() == 4e6 else 1))
raise SystemExit(2)
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", program], check=True, timeout=120)
