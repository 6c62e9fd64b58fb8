import numpy as np
import pytest

import gramian as gm
from gramian._core.options import overridden
from tests import datasets, oracle
from tests.engine_fixtures import FORMS

pytestmark = pytest.mark.usefixtures("quick_compiles")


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
