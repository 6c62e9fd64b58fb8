import re

import jax
import numpy as np
import pytest

import gramian as gm
from gramian._core.options import overridden
from gramian._engines.jax import nearest
from tests import datasets, oracle
from tests.engine_fixtures import FORMS


@pytest.mark.parametrize(("engine", "features"), [("xla", 3), ("xla-gpu", 12)])
def test_neighbours_are_exact_and_ties_go_to_the_lowest_column(engine, features):
    for kind in ("normal", "clusters", "duplicates", "outliers", "copies"):
        x = np.concatenate(datasets.points(kind, 50, 50, features, np.float32))
        if kind == "copies":
            x[::3] = x[0]  # more ties than spare candidates
        with overridden(**FORMS[engine], tile=(48, 24)):
            values, columns = gm.RBF(lengthscale=1).lazy(x, backend="jax").topk(4, True)
        distances = oracle.sqdist(x, x) + np.diag(np.full(100, np.inf))
        expected = np.argsort(distances, axis=1, kind="stable")[:, :4]
        near = np.sort(distances)[:, 3] < 1e6  # float32 cannot order an outlier's distances
        np.testing.assert_array_equal(columns[near], expected[near])
        oracle.assert_entries(values, np.take_along_axis(oracle.rbf(x, x), expected, axis=1))


@pytest.mark.parametrize(("width", "count"), [(5000, 1), (3001, 18), (700, 40)])
def test_selecting_by_groups_agrees_with_a_stable_sort(width, count):
    scores = np.random.default_rng(0).integers(-width // 4, 0, (6, width)).astype(np.float32)
    scores[0], scores[1, : -count // 2] = 0, -np.inf
    best, places = jax.jit(nearest.top, static_argnums=(1, 2))(scores, count, True)
    np.testing.assert_array_equal(places, np.argsort(-scores, kind="stable")[:, :count])
    np.testing.assert_array_equal(best, -np.sort(-scores)[:, :count])


def test_a_gpu_never_sorts_a_whole_tile():
    def neighbours(x):
        with overridden(**FORMS["xla-gpu"]):
            return gm.knn(x, k=10)

    text = jax.jit(neighbours).lower(jax.ShapeDtypeStruct((65536, 64), np.float32)).as_text()
    assert max(map(int, re.findall(r"top_k.* : tensor<\d+x(\d+)xf32> ->", text))) <= 512
