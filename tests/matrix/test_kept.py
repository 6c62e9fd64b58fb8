import gc
import subprocess
import sys
import weakref

import numpy as np
import pytest

import gramian as gm
from gramian._engines import route
from tests import oracle
from tests.engine_fixtures import require_compiler
from tests.spies import spy

KERNEL = gm.RBF(lengthscale=1.0)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def test_a_repeated_use_asks_no_engine(monkeypatch):
    require_compiler()
    x, jobs = normal(40, 3), spy(monkeypatch, route, "prepare")
    matrix = KERNEL.lazy(x)
    for v in normal(3, 40):
        np.testing.assert_allclose(matrix @ v, oracle.rbf(x, x) @ v, rtol=1e-11)
        np.testing.assert_allclose(matrix.sum(axis=1), oracle.rbf(x, x).sum(axis=1), rtol=1e-12)
    assert len(jobs) == 2


@pytest.mark.parametrize("features", [3, 40])
@pytest.mark.parametrize("formulation", ["auto", "expansion"])
def test_points_edited_in_place_give_the_new_answer(host_backend, features, formulation):
    x, y, v = normal(70, features), normal(90, features), normal(90)
    matrix = gm.RBF(lengthscale=4.0).lazy(x, y, formulation=formulation)
    for scale, shift in [(1, 0), (0.5, 1e7), (1e-3, -1e4)]:
        for side in (x, y):
            side *= scale
            side += shift
        expected = oracle.rbf(x, y, 4.0)
        oracle.assert_entries(matrix.to_dense(), expected)
        np.testing.assert_allclose(matrix @ v, expected @ v, atol=1e-11)
        np.testing.assert_allclose(matrix.topk(1)[0][:, 0], expected.max(axis=1), rtol=1e-11)


@pytest.mark.parametrize("kernel", [KERNEL, gm.RationalQuadratic(alpha=1)])
def test_a_kept_call_holds_no_array(kernel):
    x, v = normal(8, 3), normal(40, 2)
    matrix, alive = kernel.lazy(normal(40, 3)), [weakref.ref(x), weakref.ref(v)]
    kernel(x), matrix @ v
    del x, v
    gc.collect()
    assert [reference() for reference in alive] == [None, None]


def test_a_product_imports_no_accelerator_library():
    program = (
        "import sys, numpy, gramian; x = numpy.eye(3); gramian.RBF(gamma=1).lazy(x) @ x;"
        "assert not {'jax', 'torch', 'dask'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
