"""Kernels on some features, constants, quotients, powers and the energy kernel."""

import pickle
import pickletools
import tracemalloc

import dask.array as da
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.sparse import csr_array

import gramian as gm
from gramian._core.formula import Formula
from gramian._core.options import overridden
from gramian.testing import check_kernel
from tests import datasets, oracle
from tests.engine_fixtures import host, require_torch

pytestmark = pytest.mark.one_xla_form

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.random((37, 5)), RANDOM.random((50, 5))
RBF = gm.RBF(lengthscale=0.7)


def on(function, columns, *arguments):
    return lambda x, y: function(x[:, columns], y[:, columns], *arguments)


def space_time(x, y, lengthscale=(0.5, 2), period=0.7):
    space = oracle.rbf(x[:, [3, 0]], y[:, [3, 0]], lengthscale)
    return space * oracle.periodic(x[:, [2]], y[:, [2]], period)


SPACE_TIME = gm.RBF(lengthscale=[0.5, 2]).on([3, 0]) * gm.Periodic(period=0.7).on([2])
CASES = {
    "space-time": (SPACE_TIME, space_time),
    "cosine": (gm.Cosine().on(slice(1, None, 2)), on(oracle.cosine, [1, 3])),
    "backwards": (
        gm.Laplacian(gamma=[1, 2, 3]).on(slice(4, 1, -1)),
        on(oracle.laplacian, [4, 3, 2], [1, 2, 3]),
    ),
    "nested": (
        (RBF.on([-1, 0]) + gm.Linear()).on([4, 1, 2]),
        lambda x, y: on(oracle.rbf, [2, 4], 0.7)(x, y) + on(oracle.dot, [4, 1, 2])(x, y),
    ),
    "constant": (gm.Constant(value=2), lambda x, y: 0 * oracle.dot(x, y) + 2),
    "shifted": (0.5 + RBF / 4, lambda x, y: 0.5 + oracle.rbf(x, y, 0.7) / 4),
    "power": ((RBF + 1) ** 3 / 8, lambda x, y: (oracle.rbf(x, y, 0.7) + 1) ** 3 / 8),
    "energy": (gm.Energy(), lambda x, y: -np.sqrt(oracle.sqdist(x, y))),
    "energy squared": (gm.Energy() ** 2, oracle.sqdist),
}
each_case = pytest.mark.parametrize(("kernel", "exact"), CASES.values(), ids=CASES)


def assert_close(result, expected, tolerance=1e-12):
    np.testing.assert_allclose(host(result), expected.astype(float), tolerance, tolerance)


def test_together_on_every_engine(engine):
    kernel = sum(kernel for kernel, _ in CASES.values())
    expected = sum(exact(X, Y) for _, exact in CASES.values())
    matrix = engine.lazy(kernel, X, Y)
    assert_close(matrix.to_dense(), expected)
    assert_close(matrix @ engine.array(Y[:, 0]), expected @ Y[:, 0])


def test_a_constant_alone_ties_by_index(engine):
    values, columns = engine.lazy(gm.Constant(value=3), X, Y).topk(2)
    assert_close(values, np.full((37, 2), 3))
    assert (host(columns) == [0, 1]).all()


@each_case
def test_alone_on_the_host(kernel, exact, host_backend):
    matrix, expected = kernel.lazy(X, Y), exact(X, Y)
    assert matrix.plan.engine == host_backend
    assert_close(matrix.to_dense(), expected)
    assert_close(matrix.topk(3)[0], -np.sort(-expected)[:, :3])
    assert_close(kernel(X[:3]), exact(X[:3], X[:3]))


@each_case
def test_conformance(kernel, exact):
    check_kernel(kernel, positive_definite="Energy" not in repr(kernel), backends=("numpy",))
    assert eval(repr(kernel), vars(gm)) == kernel
    names = [argument for _, argument, _ in pickletools.genops(pickle.dumps(kernel))]
    assert not [name for name in names if isinstance(name, str) and "gramian._" in name]


@each_case
def test_on_dask(kernel, exact):
    matrix = kernel.lazy(da.from_array(X, (20, 2)), Y, backend="numpy")
    assert_close(matrix.sum(axis=1).compute(scheduler="sync"), exact(X, Y).sum(1))


def test_logs_survive_underflow(host_backend):
    logs = -oracle.sqdist(X[:, :2] + 5, Y[:, :2], 0.1) / 2
    kernel = (gm.RBF(lengthscale=0.1).on([0, 1]) * gm.Constant(value=2) / 4) ** 3
    oracle.assert_logsumexp(kernel.lazy(X + 5, Y).logsumexp(), 3 * (logs - np.log(2)))


def test_a_constant_needs_no_pass_of_its_own():
    assert len(Formula(1 + RBF).statistics) == 1
    assert RBF + 0 is RBF
    assert RBF**1 is RBF


def test_products_stay_linear_in_time_only_where_that_is_right():
    x = RANDOM.standard_normal((2000, 3))
    matrix = (gm.Linear() + 2).lazy(x)
    assert matrix.plan.engine == "factored"
    assert_close(matrix.sum(axis=1), x @ x.sum(0) + 4000, 1e-10)
    assert_close(gm.Linear().on([1]).lazy(x).sum(axis=1), x[:, 1] * x[:, 1].sum(), 1e-10)
    assert_close((gm.Linear() ** 2).lazy(x).sum(axis=1), ((x @ (x.T @ x)) * x).sum(1), 1e-10)


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_skipping_bounds_the_chosen_features(backend):
    x = RANDOM.random((400, 4)) * 30
    with overridden(skipping="always", tile=(16, 16)):
        matrix = (SPACE_TIME**2).lazy(x, backend=backend)
    assert any("skipping" in note for note in matrix.plan.notes)
    assert_close(matrix.sum(axis=1), (space_time(x, x) ** 2).sum(1))


@pytest.mark.parametrize("columns", [[90_000, 5, 7], slice(None, None, -3)])
def test_sparse_points_stay_sparse(columns, host_backend):
    x = datasets.scattered((60, 100_000), 2e-4).tolil()
    x[:, [5, 7, 90_000]] = RANDOM.random((60, 3))
    x = csr_array(x)
    kernel = (gm.RBF(lengthscale=2) + gm.Cosine() * gm.Laplacian(gamma=0.1)).on(columns)
    chosen = x[:, columns]
    chosen = chosen[:, np.unique(chosen.indices)].toarray()
    rough = oracle.cosine(chosen, chosen) * oracle.laplacian(chosen, chosen, 0.1)
    assert_close(kernel(x), oracle.rbf(chosen, chosen, 2) + rough)
    tracemalloc.start()
    kernel(x), kernel.diag(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8e6  # dense, the points would take 48 MB


def test_wide_points_are_not_copied(host_backend):
    x, y = np.asfortranarray(RANDOM.random((500, 8000))), RANDOM.random((9, 8000))
    matrix = SPACE_TIME.on(list(range(7999, 0, -1))).lazy(x, y)
    assert_close(matrix.sum(axis=1), space_time(x[:, ::-1], y[:, ::-1]).sum(1))
    tracemalloc.start()
    matrix.sum()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8e6  # of 32 MB


@pytest.mark.parametrize("backend", [None, "numpy", "jax"])
def test_points_keep_selections_apart(backend):
    points = gm.Points(Y)
    for columns in ([0, 1], [2, 3], [0, 1]):
        with overridden(tile=(64, 64)):
            result = RBF.on(columns)(X, points, backend=backend, formulation="expansion")
        assert_close(result, on(oracle.rbf, columns, 0.7)(X, Y))


@pytest.mark.parametrize("wrap", [np.asarray, csr_array, da.from_array])
def test_chi2_checks_only_its_own_features(wrap):
    x = X.copy()
    x[4, 1] = -1
    expected = np.exp(-on(oracle.chi2_statistic, [0, 2])(x, x))
    assert_close(np.asarray(gm.Chi2().on([0, 2])(wrap(x))), expected)
    with pytest.raises(ValueError, match="row 4 holds -1"):
        np.asarray(gm.Chi2().on([2, 1])(wrap(x)))


def test_mmd2_with_energy_is_the_energy_distance():
    xy, xx, yy = (np.sqrt(oracle.sqdist(a, b)).mean() for a, b in ((X, Y), (X, X), (Y, Y)))
    assert gm.mmd2(gm.Energy(), X, Y, unbiased=False) == pytest.approx(float(2 * xy - xx - yy))


NUMBERS = np.array([0.8, 0.7, 0.3, 2.0])


def total(numbers, x):
    lengthscale, period, constant, divisor = numbers
    kernel = gm.RBF(lengthscale=lengthscale).on([3, 0]) * gm.Periodic(period=period).on([2])
    return ((kernel + constant) ** 2 / divisor + gm.Energy().on([1, 4])).lazy(x).sum()


def slopes():
    """In the numbers and in one point, by differences in long double."""

    def exact(values):
        (lengthscale, period, constant, divisor), x = values[:4], X.astype(oracle.LONG)
        x[0] = values[4:]
        energy = -np.sqrt(on(oracle.sqdist, [1, 4])(x, x))
        return ((space_time(x, x, lengthscale, period) + constant) ** 2 / divisor + energy).sum()

    at = np.concatenate([NUMBERS, X[0]]).astype(oracle.LONG)
    return np.array([exact(at + step) - exact(at - step) for step in 1e-6 * np.eye(9)]) / 2e-6


def test_jax_gradients():
    numbers, points = jax.jit(jax.grad(total, (0, 1)))(jnp.asarray(NUMBERS), jnp.asarray(X))
    assert_close(np.concatenate([numbers, points[0]]), slopes(), 1e-3)


def test_torch_gradients():
    torch = require_torch()
    numbers, points = (torch.tensor(values, requires_grad=True) for values in (NUMBERS, X))
    total(numbers, points).backward()
    assert_close(torch.cat([numbers.grad, points.grad[0]]), slopes(), 1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: RBF.on(2), r"list of positions or a slice.*got 2"),
        (lambda: RBF.on([0.5]), "list of positions"),
        (lambda: RBF.on({0, 1}), "list of positions"),
        (lambda: RBF.on(np.array([True, False])), "flatnonzero"),
        (lambda: RBF.on([]), "at least one position"),
        (lambda: RBF.on([1, 1]), "each once"),
        (lambda: RBF.on(slice(0, 4, 0)), "step cannot be zero"),
        (lambda: RBF.on([4, -1])(X), "twice"),
        (lambda: RBF.on([5])(X), "position 5.*from 0 to 4"),
        (lambda: RBF.on([2]).on([0, 1])(X), "position 2.*from 0 to 1"),
        (lambda: RBF.on(slice(5, 9))(X), "none of 5 features"),
        (lambda: gm.RBF(lengthscale=[1] * 5).on([0, 1])(X), r"on\(\) chooses, shape \(2,\)"),
        (lambda: RBF + -1, "value must be positive"),
        (lambda: RBF + "1", "real number"),
        (lambda: RBF / 0, "divisor must be positive"),
        (lambda: RBF / RBF, "divisor must be a number"),
        (lambda: RBF**0, "whole number of at least 1, got 0"),
        (lambda: RBF**0.5, "whole number"),
        (lambda: gm.Energy().lazy(X).logsumexp(), "positive kernel"),
    ],
)
def test_errors(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
