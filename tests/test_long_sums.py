"""The promise where rounding is at its worst: one large feature, then many equal small ones."""

import numpy as np
import pytest

import gramian as gm
from tests import oracle


@pytest.mark.parametrize(("dtype", "small"), [(np.float32, 2.4e-4), (np.float64, 1.04e-8)])
def test_one_dominant_feature(engine, optimised, dtype, small):
    point = np.append(1, np.full(879, small))
    sizes = np.linspace(0.3, 1.1, 128) * (-1) ** np.arange(128)
    y = (sizes[:, None] * point).astype(dtype)
    x, rows = y * dtype(1.01), np.s_[::9]
    tolerance, distances = oracle.TOLERANCE[y.dtype], oracle.sqdist(x[rows], y)
    lengths = np.outer(oracle.norms(x[rows]), oracle.norms(y))
    dots = engine.dense(gm.Linear(), x, y)[rows]
    oracle.assert_within(dots, oracle.dot(x[rows], y), tolerance * lengths)
    oracle.assert_within(engine.dense(gm.sqdist, x, y)[rows], distances, 10 * tolerance * distances)
    for gamma in (0.1, 0.25, 0.5, 1, 4):
        values = engine.dense(gm.RBF(gamma=gamma), x, y)[rows]
        oracle.assert_entries(values, np.exp(-gamma * distances))
