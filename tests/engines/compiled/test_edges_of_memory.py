"""A read or write past an array would kill the process, so these arrays end at unreadable pages."""

import ctypes
import functools
import itertools
import mmap
import subprocess
import sys

import numpy as np
import pytest

import gramian as gm
from gramian._core.options import overridden
from gramian._engines.host.compiled import call, frames, packed
from gramian._engines.host.compiled.frames import INTEGER, MATRIX, Frame, located
from gramian._engines.host.compiled.registers import Registers
from tests.engines.compiled.targets import TARGETS

COLUMNS, FEATURES = (1, 3, 17, 64, 67), (1, 3, 5, 49, 67)


@functools.cache
def libc():
    return ctypes.CDLL(None)


def fenced(values, at_end=True):
    """A copy that touches an unreadable page."""
    values, page = np.asarray(values), mmap.PAGESIZE
    inside = -(-values.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * page), np.uint8)
    for start in (0, page + inside):
        fence = ctypes.c_void_p(memory.ctypes.data + start)
        assert libc().mprotect(fence, ctypes.c_size_t(page), 0) == 0
    start = page + (inside - values.nbytes) * at_end
    copy = memory[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


class FencedScratch(frames.Scratch):
    def take(self, numbers):
        super().take(numbers)
        return self.keep(fenced(np.full(numbers * self._itemsize, 255, np.uint8))).ctypes.data


def ragged_shapes():
    """Rows (None for k(X)), columns, features, and which end is fenced. Any two values meet."""
    for (i, m), (j, d) in itertools.product(enumerate(COLUMNS), enumerate(FEATURES)):
        yield 7, m, d, True
        n, at_end = [(1, True), (None, True), (1, False), (None, False), (7, False)][(i + j) % 5]
        yield n, m, d, at_end


def run_ragged_shapes(target):
    if target in TARGETS:
        of = Registers.of
        Registers.of = lambda _, dtype: of(TARGETS[target], dtype)
    call.Scratch = packed.Scratch = FencedScratch
    rng, kernel = np.random.default_rng(0), gm.Matern(nu=0.5)
    for (n, m, d, at_end), dtype in itertools.product(ragged_shapes(), ("f4", "f8")):
        shapes = (n or 1, d), (m, d), (m, 3), m
        x, y, v, w = (fenced(rng.random(shape, dtype), at_end) for shape in shapes)
        y[-1] = x[-1]  # a pair to repair, in the last corner
        with overridden(tile=(5, 64), threads=1):
            matrix = kernel.lazy(*((x, y) if n else (y,)), backend="compiled")
        dense = matrix.to_dense(fenced(np.empty(matrix.shape, dtype), at_end))
        np.testing.assert_array_equal(matrix.to_dense(), dense)
        np.testing.assert_allclose(matrix @ v, dense @ v, rtol=1e-4)
        np.testing.assert_allclose(np.exp(matrix.logsumexp(weights=w)), dense @ w, rtol=1e-4)
        np.testing.assert_allclose(matrix.topk(1)[0][:, 0], dense.max(axis=1), rtol=1e-4)


def run_past_the_end():
    """Shows that the fence works: the code is told of one row more than there is."""
    y = fenced(np.ones((8, 4)))
    longer = np.lib.stride_tricks.as_strided(y, (9, 4))
    gm.RBF(gamma=1).lazy(y, gm.Points._wrap(longer), backend="compiled").sum()


def status_of(statement):
    program = f"from tests.engines.compiled.test_edges_of_memory import *\n{statement}"
    return subprocess.run([sys.executable, "-c", program], timeout=300).returncode


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("target", ["this machine", "AVX-512", "NEON"])
def test_ragged_edges_stay_inside_their_arrays(target, request, monkeypatch):
    monkeypatch.chdir(request.config.rootpath)
    assert status_of(f"run_ragged_shapes({target!r})") == 0


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
def test_the_fence_works(request, monkeypatch):
    monkeypatch.chdir(request.config.rootpath)
    assert status_of("run_past_the_end()") < 0


@pytest.mark.parametrize(
    "array",
    [
        np.ones((3, 4), np.float32),
        np.ones((4, 3)),
        np.ones((3, 4), order="F"),
        np.ones((3, 4), ">f8"),
        np.zeros(97, np.uint8)[1:].view(float).reshape(3, 4),
    ],
)
def test_an_array_that_the_code_would_misread_gets_no_address(array):
    with pytest.raises(AssertionError, match="needs float64 rows of shape"):
        located(array, np.dtype(float), (3, 4))


@pytest.mark.parametrize(
    ("x", "y", "named"), [((3, 2), (4, 2), {}), ((3, 5), (3, 2), {}), ((3, 2), (3, 2), {"n": 4})]
)
def test_a_frame_takes_its_sizes_from_arrays_that_agree(x, y, named):
    frame, dtype = Frame(n=INTEGER, x=MATRIX["n", 2], y=MATRIX["n", "d"]), np.dtype(float)
    points = np.ones((3, 2))
    assert frame.fill(dtype, points, None) == frame.pack(3, points.ctypes.data, 2, 0, 0)
    with pytest.raises(AssertionError, match="needs float64 rows of shape"):
        frame.fill(dtype, np.ones(x), np.ones(y), **named)
