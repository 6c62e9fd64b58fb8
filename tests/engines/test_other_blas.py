"""Stand-ins for the BLAS libraries of a Mac, which add in another order and have other controls."""

import threading

import numpy as np
import pytest

import gramian as gm
from gramian._arrays import summation
from gramian._core.reductions import product
from gramian._engines import accelerate
from gramian._engines.host.numpy.expansion import multiply
from gramian._engines.host.numpy.workspace import Workspace
from gramian._engines.threads import available_threads, map_in_threads
from tests import oracle

pytestmark = pytest.mark.threaded_blas


@pytest.fixture
def use_blas(monkeypatch):
    """Makes `numpy.matmul` add term by term in blocks, and returns each product's length."""

    def use(name, block):
        lengths = []

        def matmul(a, b, out=None):
            lengths.append(len(b))
            total = np.zeros((len(a), b.shape[1]), a.dtype)
            for start in range(0, len(b), block):
                run = np.zeros_like(total)
                for k in range(start, min(start + block, len(b))):
                    run += a[:, k, None] * b[k]
                total += run
            return np.positive(total, out=out)

        monkeypatch.setattr(np, "matmul", matmul)
        config = {"Build Dependencies": {"blas": {"name": name}}}
        monkeypatch.setattr(np, "show_config", lambda mode: config)
        forget()
        return lengths

    def forget():
        summation.adds_in_blocks.cache_clear()
        summation.is_openblas.cache_clear()

    yield use
    forget()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("name", "block", "trusted"),
    [
        ("scipy-openblas", 256, True),
        ("scipy-openblas", 448, True),
        ("scipy-openblas", 512, False),
        ("accelerate", 256, False),
    ],
)
def test_only_short_blocks_of_openblas_are_trusted(use_blas, dtype, name, block, trusted):
    lengths, out = use_blas(name, block), np.empty((64, 64), dtype)
    multiply(np.ones((64, 600), dtype), np.ones((64, 600), dtype), out, Workspace(), 448)
    assert (out == 600).all()
    assert lengths[-1] == (600 if trusted else 300)


@pytest.mark.parametrize("features", [2500, 9000])
def test_the_promise_holds_on_a_blas_that_adds_term_by_term(use_blas, features):
    use_blas("accelerate", 10**6)
    x = np.tile(np.append(1, np.full(features, 1.04e-8)), (64, 1))
    dots = gm.Linear()(x, x.copy(), backend="numpy")
    oracle.assert_within(dots[:1, :1], oracle.dot(x[:1], x[:1]), 1e-13)


def test_a_long_product_with_v_is_cut_for_such_a_blas(use_blas):
    lengths = []

    class Watched(np.ndarray):
        def __matmul__(self, other):
            lengths.append(len(other))
            return np.asarray(self) @ other

    use_blas("accelerate", 10**6)
    assert (
        product.multiply(np.ones((2, 3000)).view(Watched), np.ones((3000, 2)), np) == 3000
    ).all()
    assert max(lengths) == 1024


class Accelerate(threading.local):
    model = 0

    def BLASGetThreading(self):
        return self.model

    def BLASSetThreading(self, model):
        self.model = model


@pytest.fixture
def mac(monkeypatch):
    library = Accelerate()
    monkeypatch.setattr(accelerate, "_ON_A_MAC", True)
    monkeypatch.setattr(accelerate, "_library", lambda: library)
    return library


def test_accelerate_is_serial_under_every_thread_and_then_restored(mac):
    both = threading.Barrier(2)
    assert map_in_threads(lambda _: (both.wait(60), mac.model)[1], [0, 1], 2) == [1, 1]
    assert mac.model == 0


def test_the_callers_limit_on_accelerate_limits_the_engine(mac, monkeypatch):
    with accelerate.serial():
        assert available_threads() == 1
    monkeypatch.setattr(accelerate, "_library", lambda: None)  # before macOS 15
    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", "1")
    assert available_threads() == 1
