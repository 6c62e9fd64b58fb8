import numpy as np
import pytest

import gramian as gm
from gramian._engines import host
from gramian._engines.drivers import remembering
from tests import datasets, oracle
from tests.engine_fixtures import require_compiler

KERNELS = {
    "rbf": lambda width: gm.RBF(lengthscale=width),
    "by feature": lambda width: gm.RBF(lengthscale=width * np.linspace(1, 2, 40)),
    "variance": lambda width: width * gm.RBF(lengthscale=9),
    "shared at times": lambda width: gm.RBF(lengthscale=width) + gm.RBF(lengthscale=1e7),
    "periodic": lambda width: gm.Periodic(period=width, lengthscale=9),
    "long tail": lambda width: gm.RationalQuadratic(alpha=1, lengthscale=width),
}


@pytest.fixture(autouse=True)
def _compiler():
    require_compiler()


@pytest.mark.parametrize("make", KERNELS.values(), ids=KERNELS)
def test_what_came_before_never_changes_the_bits(make):
    x, y = datasets.points("normal", 100, 100, 40, np.float32)
    y[:5] = x[:5] + 1e-4  # for the expansion's guard, which follows the lengthscale
    widths = 5, 0.7, 100, 1e-3, 1e11, 1e-11, 1e39, 5

    def results(width, forgets):
        if forgets:
            remembering._known.clear()
        return np.c_[make(width).lazy(x, y) @ y[:, 0], make(width).lazy(x, y).to_dense()]

    with np.errstate(all="ignore"):
        remembered, fresh = ([results(w, forgets) for w in widths] for forgets in (False, True))
    np.testing.assert_array_equal(remembered, fresh)


@pytest.mark.parametrize("shape", [(), (3,)])
def test_a_parameter_that_came_unchecked_is_still_converted(shape):
    x, y = datasets.points("normal", 30, 30, 3, np.float64)
    kernel = gm.RBF(lengthscale=np.full(shape, 0.7))
    kernel.lazy(x, y) @ y
    narrow = kernel._map(lambda leaf: np.asarray(leaf, np.float32))  # as `jax.tree.map` may
    exact = oracle.rbf(x, y, float(np.float32(0.7)))
    oracle.assert_product(narrow.lazy(x, y) @ y, exact, y)


def test_only_an_unusual_lengthscale_is_routed_anew(monkeypatch):
    x, y = datasets.points("normal", 30, 30, 3, np.float32)
    asked, prepare = [], host.compiled.prepare
    monkeypatch.setattr(host.compiled, "prepare", lambda job: asked.append(job) or prepare(job))
    for width in (1, 0.3, 17, 1e40):
        matrix = gm.RBF(lengthscale=width).lazy(x, y)
        oracle.assert_entries(matrix @ np.eye(30, dtype=np.float32), oracle.rbf(x, y, width))
    assert [(job.kernel.lengthscale, job.dtype) for job in asked] == [(1, "f4"), (1e40, "f8")]
