import pickle
import tracemalloc
from unittest import mock

import array_api_strict
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import gramian as gm
from tests import oracle
from tests.engines.test_host_resources import allocated

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((400, 3))
Y = np.sin(X) + 0.1 * RANDOM.standard_normal(X.shape)
K = gm.RBF(lengthscale=2.0)
DENSE = oracle.rbf(X, X, 2).astype(float)
X32, Y32 = X.astype(np.float32), Y.astype(np.float32)


def residual(solution, y, ridge, dense=DENSE):
    shifted = dense + np.eye(len(dense)) * ridge
    error = shifted @ np.asarray(solution, float) - y
    return np.max(np.linalg.norm(error, axis=0) / np.linalg.norm(y, axis=0))


@pytest.mark.parametrize("rank", [None, 0, 60])
@pytest.mark.parametrize("y", [Y[:, 0], Y], ids=["one", "many"])
@pytest.mark.parametrize("ridge", [0.01, np.linspace(0.01, 1, 400)], ids=["scalar", "per-row"])
def test_solves_to_the_residual_it_reports(rank, y, ridge):
    solution, info = gm.solve(K.lazy(X), y, ridge=ridge, rtol=1e-8, rank=rank)
    assert solution.shape == y.shape
    assert residual(solution, y, ridge) <= 1e-8
    assert info.residual == pytest.approx(residual(solution, y, ridge), abs=1e-11)
    assert (info.iterations == 0) == (rank is None)


def test_the_preconditioner_saves_most_iterations():
    plain, preconditioned = (gm.solve(K.lazy(X), Y, 1e-3, rank=r)[1] for r in (0, 200))
    assert preconditioned.iterations <= 10
    assert plain.iterations > 100


@pytest.mark.parametrize("rank", [None, 100])
def test_dtypes(rank):
    narrow, _ = gm.solve(K.lazy(X32), Y32, 0.1, rank=rank)
    assert narrow.dtype == np.float32
    assert residual(narrow, Y, 0.1) < 1.1e-3
    wide, _ = gm.solve(K.lazy(X32), Y, 0.1, rtol=1e-10, rank=rank)
    assert residual(wide, Y, 0.1, oracle.rbf(X32, X32, 2).astype(float)) < 1e-10


@pytest.mark.parametrize("rank", [None, 50])
def test_columns_of_any_size_converge_each_on_its_own(rank):
    scales = np.array([1e-200, 0, 1e200])
    solution, _ = gm.solve(K.lazy(X), Y * scales, 0.1, rank=rank)
    assert not solution[:, 1].any()
    assert residual(solution[:, ::2] / scales[::2], Y[:, ::2], 0.1) <= 1e-6


@pytest.mark.parametrize("rank", [None, 50])
def test_interpolation_with_duplicate_rows_and_no_ridge(rank):
    x, y = np.tile(X[:60], (2, 1)), np.tile(Y[:60, 0], 2)
    solution, _ = gm.solve(gm.Matern(nu=0.5).lazy(x), y, rank=rank)
    assert residual(solution, y, 0, oracle.matern(x, x, 0.5).astype(float)) <= 1e-6


def test_memory_stays_within_the_budget():
    x = RANDOM.standard_normal((1500, 2))
    matrix = K.lazy(x, max_memory="2MB")
    gm.solve(K.lazy(X), Y, 1.0, rank=10)  # imports
    tracemalloc.start()
    _, info = gm.solve(matrix, x[:, 0], 1e-2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e6
    assert 0 < info.iterations < 10


def test_failure_carries_the_last_iterate():
    with pytest.raises(gm.ConvergenceError, match=r"in 3 iterations.*max_iterations") as caught:
        gm.solve(K.lazy(X), Y, 1e-3, rank=20, max_iterations=3)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.info.residual == pytest.approx(residual(error.solution, Y, 1e-3))
    assert f"{error.info.residual:.2g}" in str(error)


@pytest.mark.parametrize("rank", [None, 100])
def test_a_tolerance_beyond_float32_fails_soon(rank):
    with pytest.raises(gm.ConvergenceError, match="float64") as caught:
        gm.solve(K.lazy(X32), Y32, 1e-2, rtol=1e-8, rank=rank)
    assert caught.value.info.iterations < 60
    assert residual(caught.value.solution, Y, 1e-2) < 1e-2


@pytest.mark.parametrize("rank", [None, 30])
def test_an_indefinite_kernel_is_named_as_the_cause(rank):
    with pytest.raises((np.linalg.LinAlgError, gm.ConvergenceError), match="semidefinite"):
        gm.solve(gm.Sigmoid(gamma=1).lazy(X), Y, 0.01, rank=rank)


@pytest.mark.parametrize("rank", [None, 20])
@pytest.mark.parametrize("hold", [np.asarray, np.float32, scipy.sparse.csr_array])
def test_repeated_rows_are_named_as_the_cause(rank, hold):
    matrix = gm.Matern(nu=0.5).lazy(hold(X[np.r_[:40, :3]]))
    with pytest.raises(gm.ConvergenceError, match=r"3 duplicate row.*raise ridge"):
        gm.solve(matrix, Y32[:43], rank=rank, max_iterations=60)


def test_progress_goes_to_standard_error(capsys):
    gm.solve(K.lazy(X, progress=True), Y, 0.1, rank=40)
    out, err = capsys.readouterr()
    assert out == ""
    assert err.count("100%") == 1


@pytest.mark.parametrize("hold", [scipy.sparse.csr_array, array_api_strict.asarray])
def test_other_containers(hold):
    solution, _ = gm.solve(K.lazy(hold(X)), Y, 0.1, rank=16)
    assert residual(solution, Y, 0.1) <= 1e-6


def test_rows_spread_over_chunks_or_devices(spread):
    solution, _ = gm.solve(K.lazy(spread(X32[:96])), Y32[:96], 1.0, rank=16)
    assert residual(solution, Y[:96], 1.0, DENSE[:96, :96]) < 1.1e-3


@pytest.mark.parametrize("spread", ["sharded"], indirect=True)
def test_sharded_rows_under_jit(spread):
    solve = jax.jit(lambda x, y: gm.solve(K.lazy(x), y, 1.0, rank=8)[0])
    solution = solve(spread(X32[:32]), spread(Y32[:32]))
    assert residual(solution, Y[:32], 1.0, DENSE[:32, :32]) < 1.1e-3


def test_empty_system():
    assert gm.solve(K.lazy(X[:0]), Y[:0], 1.0)[0].shape == (0, 3)


def test_jax_arrays_are_solved_on_their_device():
    solution, info = gm.solve(K.lazy(jnp.asarray(X32)), Y32, 0.1, rank=128)
    assert isinstance(solution, jax.Array)
    assert solution.dtype == jnp.float32
    assert residual(solution, Y, 0.1) < 1.1e-3
    assert 0 < info.iterations <= 6


def test_jax_keeps_float64_with_x64_off():
    with jax.enable_x64(True):
        x = jnp.asarray(X[:30])
    solution, _ = gm.solve(K.lazy(x), Y[:30], 0.1)
    assert residual(solution, Y[:30], 0.1, DENSE[:30, :30]) < 1e-12


@pytest.mark.parametrize("rank", [None, 8])
def test_gradients_are_those_of_the_dense_solve(rank):
    def lazy(lengthscale, x, y, ridge):
        matrix = gm.RBF(lengthscale=lengthscale).lazy(x)
        return jnp.sum(gm.solve(matrix, y, ridge, rtol=1e-11, rank=rank)[0] ** 2)

    def dense(lengthscale, x, y, ridge):
        matrix = jnp.exp(-0.5 * jnp.sum(((x[:, None] - x[None]) / lengthscale) ** 2, axis=-1))
        return jnp.sum(jnp.linalg.solve(matrix + ridge * jnp.eye(len(x)), y) ** 2)

    with jax.enable_x64(True):
        got, wanted = (
            jax.jit(jax.grad(loss, (0, 1, 2, 3)))(2.0, X[:30], Y[:30, 0], 0.1)
            for loss in (lazy, dense)
        )
    for a, b in zip(got, wanted, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-7, atol=1e-7)


def test_failure_under_jax_transformations():
    def solve(y):
        return gm.solve(K.lazy(X32[:30]), y, 1e-3, rtol=1e-12)

    y = jnp.asarray(Y32[:30, 0])
    solution, info = jax.jit(solve)(y)
    assert np.isnan(solution).all()
    assert 1e-12 < info.residual < 1e-2
    with pytest.raises(gm.ConvergenceError):
        jax.grad(lambda y: solve(y)[0].sum())(y)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"K": DENSE}, "k.lazy"),
        ({"K": K.lazy(X, X)}, "no Y"),
        ({"y": Y[1:]}, r"shape \(400,\)"),
        ({"y": Y * np.inf}, "finite"),
        ({"ridge": -1}, "not negative"),
        ({"ridge": np.ones(3)}, "one per row"),
        ({"rtol": 0}, "rtol"),
        ({"x0": Y[:, 0]}, "shape of y"),
        ({"x0": Y * np.nan}, "x0 must be finite"),
        ({"max_memory": "100kB"}, "too small"),
        ({"max_memory": "1MB", "rank": 400}, "leave rank out"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gm.solve(**{"K": K.lazy(X), "y": Y, "ridge": 1.0, **changes})


def test_the_default_tolerance_looks_past_a_large_mean():
    y = Y + np.array([1e5, 0, -1e3])
    solution, _ = gm.solve(K.lazy(X), y, 0.1, rank=20)
    errors = (DENSE + 0.1 * np.eye(400)) @ solution - y
    assert (np.linalg.norm(errors, axis=0) <= 1.1e-6 * np.linalg.norm(Y, axis=0)).all()


@pytest.mark.parametrize("hold", [np.asarray, jnp.asarray])
def test_a_good_start_saves_steps_and_a_bad_one_costs_none(hold):
    def solved(x0):
        return gm.solve(K.lazy(hold(X32)), Y32, 0.1, x0=x0, rank=8)

    solution, cold = solved(None)
    exact = np.linalg.solve(DENSE + 0.1 * np.eye(400), Y)
    assert solved(exact)[1].iterations == 0
    near = np.linalg.solve(DENSE + 0.101 * np.eye(400), Y)
    warm, info = solved(near)
    assert 0 < info.iterations < cold.iterations / 2
    assert warm.dtype == np.float32
    assert residual(warm, Y, 0.1) < 1.1e-3
    np.testing.assert_array_equal(solved(1e20 * exact)[0], solution)


def test_a_start_has_no_say_in_gradients():
    def loss(y, x0):
        return jnp.sum(gm.solve(K.lazy(X32[:30]), y, 1.0, x0=x0, rtol=1e-5, rank=0)[0])

    y, shifted = jnp.asarray(Y32[:30, 0]), DENSE[:30, :30] + np.eye(30)
    by_y, by_start = jax.grad(loss, (0, 1))(y, np.linalg.solve(shifted, y).astype(np.float32))
    np.testing.assert_allclose(by_y, np.linalg.solve(shifted, np.ones(30)), atol=1e-4)
    assert not by_start.any()


class TestChoiceByCost:
    POINTS = RANDOM.standard_normal((5500, 3))
    TARGETS = np.sin(POINTS.sum(axis=1))
    ROUGH = gm.Matern(nu=1.5)

    def solved(self, kernel, ridge, rows, **options):
        x, y = self.POINTS[:rows], self.TARGETS[:rows]
        solution, info = gm.solve(kernel.lazy(x), y, ridge, **options)
        error = kernel.lazy(x) @ solution + ridge * solution - y
        assert np.linalg.norm(error) <= 1e-6 * np.linalg.norm(y)
        return info.iterations

    def test_an_easy_system_is_iterated(self):
        assert 0 < self.solved(K, 0.01, 5500) < 10

    def test_a_rough_one_in_few_features_is_iterated_with_neighbours(self):
        assert 0 < self.solved(self.ROUGH, 1e-6, 5500) < 20

    def test_a_hard_one_is_factorised_after_a_few_products(self, monkeypatch):
        monkeypatch.setattr("gramian._methods.solver.trial._MOST_FEATURES", 2)
        multiply = gm.KernelMatrix.__matmul__
        with mock.patch.object(
            gm.KernelMatrix, "__matmul__", autospec=True, side_effect=multiply
        ) as products:
            assert self.solved(self.ROUGH, 1e-6, 5500) == 0
        assert 1 < products.call_count < 12

    def test_a_factor_needs_room_for_one_matrix(self):
        peak, steps = allocated(lambda: self.solved(self.ROUGH, 1e-6, 1000, max_memory="10MB"))
        assert steps == 0
        assert peak < 10e6

    def test_without_that_room_the_rank_grows(self):
        first_rung = self.solved(self.ROUGH, 1e-6, 2000, rank=358)
        assert 0 < self.solved(self.ROUGH, 1e-6, 2000, max_memory="36MB") < 0.6 * first_rung
