"""Every use of a pair formula, on every engine."""

import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.special import logsumexp, softmax

import gramian as gm
from gramian._core.options import overridden
from tests.engine_fixtures import Engine, host, require_compiler, require_torch
from tests.formulas.zoo import (
    NUMBERS,
    TURN,
    VECTORS,
    Case,
    Drift,
    Gibbs,
    Gravity,
    Mixture,
    entries,
    off_diagonal,
)

HOSTS = "compiled-tiled", "numpy-tiled", "array_api_strict"


def engine_named(name):
    if name == "torch":
        require_torch()
    if name.startswith("compiled"):
        require_compiler()
    return Engine(name)


def close(actual, expected, rtol=1e-12):
    assert_allclose(host(actual), expected, rtol, rtol * np.abs(expected).max())


@pytest.mark.parametrize(
    ("name", "case"), [*itertools.product(HOSTS, NUMBERS), ("xla", "long"), ("torch", "long")]
)
def test_the_matrix_is_the_formula(name, case):
    engine, (x, y), kernel = engine_named(name), NUMBERS[case].points(), NUMBERS[case].kernel
    close(engine.dense(kernel, x, y), entries(kernel, x, y))


@pytest.mark.parametrize("name", HOSTS)
@pytest.mark.parametrize("case", NUMBERS)
def test_float32_stays_float32(name, case):
    engine, (x, y), kernel = engine_named(name), NUMBERS[case].points(), NUMBERS[case].kernel
    sums = host(engine.lazy(kernel, x.astype(np.float32), y.astype(np.float32)).sum(axis=1))
    assert sums.dtype == np.float32
    close(sums, entries(kernel, x, y).sum(axis=1), 1e-5)


@pytest.mark.parametrize("name", [*HOSTS, "xla"])
def test_every_reduction_with_sides_of_different_widths(name):
    engine, (x, y) = engine_named(name), NUMBERS["mixture"].points()
    K, exact = engine.lazy(Mixture(), x, y), entries(Mixture(), x, y)
    u, v = np.cos(np.arange(len(x))), np.sin(np.arange(2 * len(y))).reshape(-1, 2)
    close(K.rmatvec(engine.array(u)), u @ exact)
    if name != "xla":  # where each is a program to compile, and other tests have them
        close(K @ engine.array(v), exact @ v)
        close(K.logsumexp(axis=0), np.log(exact.sum(axis=0)))
        close(K.average(engine.array(v)), exact @ v / exact.sum(axis=1, keepdims=True))
    close(K.diagonal(), np.diagonal(exact))
    values, columns = K.topk(3)
    assert_array_equal(host(columns), np.argsort(-exact)[:, :3])
    close(values, -np.sort(-exact)[:, :3])


@pytest.mark.parametrize("name", [*HOSTS, "xla"])
def test_nothing_assumes_symmetry(name):
    engine, x, kernel = engine_named(name), NUMBERS["drift"].points(37)[0], Drift(turn=TURN)
    K, exact = engine.lazy(kernel, x), entries(kernel, x)
    close(K.to_dense(), exact)
    close(K.T.to_dense(), exact.T)
    close(K.T.T.sum(axis=1, skip_diagonal=True), off_diagonal(exact).sum(axis=1))
    close(K.sum(axis=0, skip_diagonal=True), off_diagonal(exact).sum(axis=0))
    close(K.T[2:9, 2:9], exact.T[2:9, 2:9])


def test_nor_do_thin_matrices_budgets_operators_or_pickles(host_backend):
    kernel, (x, y) = Drift(turn=TURN), NUMBERS["drift"].points(2100, 2)
    close(kernel(x, y), entries(kernel, x, y))
    K, exact = kernel.lazy(x[:20]), entries(kernel, x[:20])
    close(x[:20, 0] @ K, x[:20, 0] @ exact)
    close(K.as_linear_operator().T @ x[:20, 0], x[:20, 0] @ exact)
    close(pickle.loads(pickle.dumps(K.T)).to_dense(), exact.T)
    assert b"_kernels" not in pickle.dumps(K.T)
    widened = (1e-40 * kernel * 1e40)(x[:20].astype(np.float32))
    close(widened, exact, 1e-6)
    rows = np.arange(2100)[::-1]
    block = kernel.lazy(x, max_memory="1MiB")[rows, rows]
    close(block[:3, -3:], entries(kernel, x[rows[:3]], x[rows[-3:]]))
    close(block[-3:, :3], entries(kernel, x[rows[-3:]], x[rows[:3]]))


def test_nor_does_dask():
    import dask.array as da

    kernel, x = Drift(turn=TURN), NUMBERS["drift"].points(37)[0]
    with overridden(tile=(16, 16)):
        K, exact = kernel.lazy(da.from_array(x, chunks=(20, 2))), entries(kernel, x)
    results = K.to_dense(), K @ x, K.sum(axis=0, skip_diagonal=True)
    for result, expected in zip(
        results, (exact, exact @ x, off_diagonal(exact).sum(0)), strict=True
    ):
        close(pickle.loads(pickle.dumps(result)).compute(scheduler="sync"), expected)
    places = VECTORS["gravity"].points()[1]
    forces = Gravity().lazy(da.from_array(places, chunks=(10, 4))).sum(1, skip_diagonal=True)
    close(forces.compute(scheduler="sync"), off_diagonal(entries(Gravity(), places)).sum(axis=1))


@pytest.mark.parametrize("name", [*HOSTS, "xla", "torch"])
@pytest.mark.parametrize("case", VECTORS)
def test_vectors_are_summed_along_either_axis(name, case):
    engine, (x, y), kernel = engine_named(name), VECTORS[case].points(), VECTORS[case].kernel
    K, exact = engine.lazy(kernel, x, y), entries(kernel, x, y)
    close(K.sum(axis=1), exact.sum(axis=1))
    if name != "xla":
        close(K.sum(axis=0), exact.sum(axis=0))
    assert K.plan.engine == {"torch": "compiled", "array_api_strict": "array-api"}.get(
        name, name.split("-")[0]
    )


@pytest.mark.parametrize("name", [*HOSTS, "xla"])
def test_a_skipped_pair_may_be_0_over_0(name):
    places = VECTORS["gravity"].points()[1]
    forces = engine_named(name).lazy(Gravity(), places).sum(axis=1, skip_diagonal=True)
    close(forces, off_diagonal(entries(Gravity(), places)).sum(axis=1))


@pytest.mark.parametrize("name", HOSTS)
def test_batches(name):
    engine, (x, y) = engine_named(name), VECTORS["gravity"].points(15, 33)
    x, y, kernel = x.reshape(3, 5, 3), y.reshape(3, 11, 4), VECTORS["gravity"].kernel
    exact = np.array([entries(kernel, a, b) for a, b in zip(x, y, strict=True)])
    close(engine.lazy(kernel, x, y).sum(axis=-1), exact.sum(axis=2))
    close(engine.lazy(kernel, x, y).sum(axis=-2), exact.sum(axis=1))
    close(engine.dense(Gibbs(), x), np.array([entries(Gibbs(), a) for a in x]))


@pytest.mark.parametrize("name", HOSTS)
def test_sums_and_products_with_other_kernels(name):
    engine, (x, y) = engine_named(name), NUMBERS["mixture"].points()
    drift = Drift(turn=TURN)
    kernel = 2 * Mixture() * gm.Matern(nu=1.5).on([1]) + drift.on([-1, 0]) ** 2 + 0.5
    r = np.sqrt(3) * abs(x[:, 1, None] - y[:, 1])
    exact = 2 * entries(Mixture(), x, y) * (1 + r) * np.exp(-r)
    exact += entries(drift, x[:, [-1, 0]], y[:, [-1, 0]]) ** 2 + 0.5
    K = engine.lazy(kernel, x, y)
    close(K.T.to_dense(), exact.T)
    close(K.logsumexp(), np.log(exact.sum(axis=1)))


class TwoBumps(gm.Pairwise):
    def pair(self, x, y, xp):
        r2 = xp.sum((x - y[:-1]) ** 2)
        bumps = y[-1] * xp.exp(-r2) + xp.sum(xp.exp(-r2 - x)) - 0.5 * y[-1] * xp.exp(-r2 - 1)
        return bumps * (1 + r2) ** -300 / 2


@pytest.mark.parametrize("name", [*HOSTS, "xla"])
def test_logs_are_right_where_every_entry_underflows(name):
    rng = np.random.default_rng(0)
    x, y = rng.random((5, 14)), np.c_[rng.random((9, 14)) + 20, np.arange(9)]
    r2 = ((x[:, None] - y[:, :-1]) ** 2).sum(axis=2)
    factors = y[:, -1] * (1 - 0.5 / np.e) + np.exp(-x).sum(axis=1, keepdims=True)
    logs = np.log(factors / 2) - r2 - 300 * np.log1p(r2)
    K = engine_named(name).lazy(TwoBumps(), x, y)
    close(K.logsumexp(), logsumexp(logs, axis=1))
    if name != "xla":
        close(K.average(engine_named(name).array(y)), softmax(logs, axis=1) @ y, 1e-10)


def test_topk_ranks_entries_that_underflow(host_backend):
    y = [[90.0, 0, 1], [70, 0, 1], [60, 0, -1], [80, 0, 1], [95, 0, -1]]
    assert Gibbs().lazy([[0.0, 0, 1]], y).topk(5)[1].tolist() == [[1, 3, 0, 4, 2]]


def test_two_negative_factors_have_a_log(host_backend):
    x, y = NUMBERS["gibbs"].points(3, 5)
    x[:, 2] *= -1
    close((Gibbs() * Gibbs()).lazy(x, y).logsumexp(), np.log((entries(Gibbs(), x, y) ** 2).sum(1)))


@pytest.mark.parametrize("name", HOSTS)
def test_a_negative_entry_makes_its_row_nan(name):
    x, y = NUMBERS["gibbs"].points(3, 5)
    x[1, 2] *= -1
    logs = host(engine_named(name).lazy(Gibbs(), x, y).logsumexp())
    assert np.isnan(logs).tolist() == [False, True, False]


def test_sparse_points_and_a_tolerance_give_the_exact_result(host_backend):
    (x, y), kernel = NUMBERS["long"].points(), NUMBERS["long"].kernel
    x[x < 1], y[y < 1] = 0, 0
    exact = entries(kernel, x, y)
    close(kernel.lazy(csr_array(x), csr_array(y)).sum(axis=1), exact.sum(axis=1))
    K = kernel.lazy(x, y, tolerance=1e-2)
    close(K.sum(axis=1), exact.sum(axis=1))
    assert any("exact, since a pair formula" in note for note in K.plan.notes)


def test_a_long_distance_is_guarded(host_backend):
    class Sharp(gm.Pairwise):
        def pair(self, x, y, xp):
            return xp.exp(-1e4 * xp.sum((x - y) ** 2))

    rng = np.random.default_rng(0)
    x = (100 * rng.normal(size=(130, 64))).astype(np.float32)
    y = x + (1e-3 * rng.normal(size=x.shape)).astype(np.float32)
    exact = np.exp(-1e4 * ((x.astype(float) - y) ** 2).sum(axis=1))
    close(Sharp().lazy(x, y).sum(axis=1), exact, 1e-4)


def test_methods_take_a_symmetric_formula():
    (x, new), kernel = NUMBERS["gibbs"].points(), Gibbs()
    K, cross, y = entries(kernel, x), entries(kernel, new, x), np.sin(3 * x[:, 0])
    alpha = np.linalg.solve(K + 0.1 * np.eye(len(x)), y)
    close(gm.solve(kernel.lazy(x), y, ridge=0.1)[0], alpha, 1e-8)
    close(gm.GaussianProcess(kernel, x, y, noise=0.1).predict(new)[0], cross @ alpha, 1e-8)
    features = gm.Nystroem(kernel, x, rank=len(x))(x)
    close(features @ features.T, K, 1e-6)
    expected = K.mean() + entries(kernel, new).mean() - 2 * cross.mean()
    close(gm.mmd2(kernel, x, new, unbiased=False), expected, 1e-9)


def in_place(self, x, y, xp):
    gap = x - y
    before, total = gap, 0
    gap *= 2
    for entry in before:
        total += entry
    return total


@pytest.mark.parametrize(
    "function",
    [
        lambda self, x, y, xp: 2.5,
        lambda self, x, y, xp: x[-1],
        lambda self, x, y, xp: y[::-2],
        lambda self, x, y, xp: x[0] < y[0],
        lambda self, x, y, xp: xp.sum(x < y) + xp.any(x > y + 1) + 2 * xp.all(x > y - 1),
        lambda self, x, y, xp: xp.prod(x - y) + (x - y).max() * x.mean(),
        lambda self, x, y, xp: xp.linalg.cross(x[:3], y[:3]),
        lambda self, x, y, xp: xp.linalg.trace(xp.linalg.outer(x, y).T) + xp.sum(xp.outer(x, y)),
        lambda self, x, y, xp: (x[:6].reshape(2, 3) @ xp.reshape(y[:6], (2, 3)).mT).ravel(),
        lambda self, x, y, xp: xp.asarray([[x[0], 1], [0, y[1]]]) @ (x - y)[:2],
        lambda self, x, y, xp: (x - y) @ np.tri(14) @ (x - y),
        lambda self, x, y, xp: np.tri(14)[:, :3] @ (x - y)[:3],
        lambda self, x, y, xp: xp.sum(
            xp.concat([x, y[:2], xp.ones(14)]) * xp.concat([y, x, x[:2]])
        ),
        lambda self, x, y, xp: xp.sum(xp.abs(x[::-1] - y[::-1]) / 3) - xp.sum(xp.roll(x, 1) * y),
        lambda self, x, y, xp: xp.clip(x - y, -0.2, xp.full_like(x, 0.3)),
        lambda self, x, y, xp: xp.where(np.arange(14) % 2 == 0, x, y) ** -2.5,
        lambda self, x, y, xp: xp.acos(x @ y / xp.linalg.norm(x) / xp.linalg.norm(y)) ** x[0],
        in_place,
    ],
)
def test_what_a_formula_may_use(function, host_backend):
    kernel = type("Mine", (gm.Pairwise,), {"pair": function})()
    x, y = Case(kernel, (14, 14)).points(3, 5)
    close(kernel.lazy(x, y).sum(axis=1), entries(kernel, x, y).sum(axis=1))
