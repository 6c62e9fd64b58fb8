"""The runner in benchmarks/."""

import numpy as np

import gramian as gm
from benchmarks import exact, points


def test_the_checks_tell_right_results_from_wrong_ones():
    x, y, v = points.normal(20, 3, "float64"), points.normal(300, 3, "float64", 1), np.ones(300)
    rbf = gm.RBF(lengthscale=2)
    values, columns = rbf.lazy(x, y).topk(6)
    best = values[:, :5], columns[:, :5]
    for check, right, wrong, *others in [
        (exact.rbf, rbf(x, y), rbf(x, y) + 1e-12, 2),
        (exact.rbf, rbf(x, y), rbf(x, y) * np.nan, 2),
        (exact.linear, x @ y.T, x @ y.T * (1 + 1e-12)),
        (exact.cosine, gm.Cosine()(x, y), x @ y.T),
        (exact.rbf_product, rbf(x, y) @ v, rbf(x, y) @ v * (1 + 1e-10), 2, v),
        (exact.rbf_average, rbf(x, y) @ y[:, 0] / rbf(x, y).sum(1), np.zeros(20), 2, y[:, 0]),
        (exact.rbf_topk, best, (values[:, 1:], columns[:, 1:]), 2),
        (exact.rbf_topk, best, (values[:, :5], columns[:, 1:]), 2),
    ]:
        (error, limit), (worse, _) = (check(result, x, y, *others) for result in (right, wrong))
        assert error <= limit < worse
